"""`recompute`, whose ops get a scope that tells the backward pass to run them again."""

from __future__ import annotations

import itertools

import paddle
from paddle.distributed import fleet

from ...errors import ConversionError, Site
from ...ir import Block, Var
from ...ir.flow import closure
from ...ir.ops import is_random
from .. import tensors
from ..capture.environment import captured
from ..python.calls import callee
from ..state.pytree import tree_map
from ..state.registry import Overrides
from ..state.trace import current
from ..tensors.values import Marked, detach

OVERRIDES = Overrides()

_scopes = itertools.count(1)


@OVERRIDES.call(fleet.utils.recompute, fleet.recompute.recompute)
def _recompute(
    function: object,
    *args: object,
    preserve_rng_state: bool = True,
    use_reentrant: bool = True,
    offload_indices: object = (),
    **kwargs: object,
) -> object:
    recorder = current().recorder
    is_constant = use_reentrant and not _may_have_gradients([*args, *kwargs.values()])
    recorder.flush()
    start = len(recorder.block.ops)
    result = callee(function)(*args, **kwargs)
    recorder.flush()
    ops, scope = recorder.block.ops[start:], next(_scopes)
    for op in Block(ops=ops).walk():
        if is_random(op) and not preserve_rng_state and paddle.is_grad_enabled():
            raise ConversionError(
                "without `preserve_rng_state`, the backward pass would draw other random numbers",
                "Leave it True.",
                [Site(op.location)],
            )
        op.scope = None
    for op in ops:
        op.scope = scope
    if is_constant:  # Eager makes a PyLayer of the arguments alone, so parameters get nothing.
        return tree_map(lambda one: detach(one) if tensors.is_tensor(one) else one, result)
    return result


def _may_have_gradients(args: list[object]) -> bool:
    """False if the tensors among `args`, and in lists there, certainly stop gradients."""
    trace, inputs = current(), captured().inputs
    items = [one for arg in args for one in (arg if isinstance(arg, (list, tuple)) else [arg])]
    given = [trace.recorder.var(one) for one in items if tensors.is_tensor(one)]
    ops = [op for block in trace.recorder.open_blocks() for op in block.ops]
    makers = {var: op for op in ops for var in op.results}

    def operands(var: Var) -> list[Var]:
        op = makers.get(var)
        passes = op and op.differentiable and op.name != "detach"
        used = Block(ops=[op]).captures() if op and passes else []
        return [one for one in used if one.type.is_inexact]

    def is_source(var: Var) -> bool:
        if var in inputs:
            return inputs[var].requires_grad
        return var in trace.side_table(Marked) or var not in makers  # It may be a loop's.

    sources = closure((var for var in given if var.type.is_inexact), operands)
    return any(map(is_source, sources)) or any(op.name == "write" for op in Block(ops=ops).walk())

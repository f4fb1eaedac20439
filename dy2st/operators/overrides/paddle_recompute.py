"""`recompute`, whose ops get a scope that tells the backward pass to run them again."""

from __future__ import annotations

import itertools

import paddle
from paddle.distributed import fleet

from ...errors import ConversionError, Site
from ...ir import Block
from ...ir.ops import is_random
from .. import tensors
from ..capture.histories import may_have_gradients
from ..python.calls import callee
from ..state.pytree import tree_map
from ..state.registry import Overrides
from ..state.trace import current
from ..tensors.values import detach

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
    items = [one for arg in args for one in (arg if isinstance(arg, (list, tuple)) else [arg])]
    return may_have_gradients([current().recorder.var(x) for x in items if tensors.is_tensor(x)])

"""`paddle.static.nn.cond` and its kin, as eager mode runs them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import paddle

from ...errors import user_location
from ..capture.environment import captured
from ..python import control_flow, truthiness
from ..python.calls import callee
from ..staging import while_loop
from ..staging.abstract_values import equivalent
from ..state import caveats
from ..state.access_paths import GraphInput
from ..state.graph_value import Predicate, Value
from ..state.pytree import is_nest, leaves
from ..state.registry import Overrides
from ..state.statement import Statement
from ..state.trace import Retrace
from ..tensors import inplace, is_tensor
from ..tensors.scalars import kind_of
from ..tensors.values import copy, dims, lift, rebind

OVERRIDES = Overrides()


@OVERRIDES.call(paddle.static.nn.cond)
def _cond(
    pred: object, true_fn: object = None, false_fn: object = None, *_: object, **__: object
) -> object:
    return control_flow.choose(pred, callee(true_fn), callee(false_fn))


@OVERRIDES.call(paddle.static.nn.case)
def _case(
    pred_fn_pairs: Sequence[tuple[object, object]], default: object = None, name: str | None = None
) -> object:
    (pred, function), *rest = pred_fn_pairs
    if not rest and default is None:
        return callee(function)()
    return _cond(pred, function, functools.partial(_case, rest, default) if rest else default)


@OVERRIDES.call(paddle.static.nn.switch_case)
def _switch_case(
    branch_index: object, branch_fns: Any, default: object = None, name: str | None = None
) -> object:
    listed = branch_fns.items() if isinstance(branch_fns, dict) else branch_fns
    pairs = sorted(one if isinstance(one, tuple) else (n, one) for n, one in enumerate(listed))
    return _case([(branch_index == key, function) for key, function in pairs], default)


@OVERRIDES.call(paddle.static.nn.while_loop)
def _while_loop(cond: object, body: object, loop_vars: Any, *_: object, **__: object) -> object:
    """The loop's state lives in the tensors that it is given."""

    def run_iteration() -> Predicate:
        given = callee(body)(*loop_vars)
        results = given if isinstance(given, (list, tuple)) else [given]
        if len(results) != len(loop_vars):
            raise ValueError("the body of `while_loop` must return as many values as it takes")
        holds = truthiness.truth_of(callee(cond)(*results))
        holds = holds if isinstance(holds, bool) else copy(holds)  # It may be one of `loop_vars`.
        for new, old in zip(results, loop_vars, strict=True):
            if new is not old:
                _update(old, new)
        return holds

    holds = truthiness.truth_of(callee(cond)(*loop_vars))
    loop = Statement("while", user_location(), [run_iteration])
    while_loop.stage(loop, holds, run_iteration)
    return loop_vars


def _update(old: object, new: object) -> None:
    """Assign to each tensor of a loop's variable. Eager cannot assign to anything else."""
    for target, source in zip(leaves(old, is_nest), leaves(new, is_nest), strict=True):
        if is_tensor(target) and (is_tensor(source) or kind_of(source)):
            _assign(lift(target), lift(source))
        elif not equivalent(source, target):
            caveats.warn(
                user_location(),
                "the body of `while_loop` changes a variable that is no tensor. As in eager mode, "
                "each iteration gets its first value. Make it a tensor",
            )


def _assign(target: Value, source: object) -> None:
    if source is target:
        return
    # A write keeps the known sizes of its target, which an unknown one may turn out not to have.
    sizes = [*zip(dims(target), dims(source), strict=False)] if is_tensor(source) else []
    if graph_input := captured().inputs.of(target):
        _resize(
            graph_input, {axis for axis, (old, new) in enumerate(sizes) if old not in (None, new)}
        )
    elif any(new is None and old is not None for old, new in sizes):
        rebind(target, inplace.assign(source))
        return
    callee(paddle.assign)(source, target)


def _resize(graph_input: GraphInput, axes: set[int]) -> None:
    """Trace again with some sizes of an input unknown, unless they are."""
    known = captured().hints.resized.setdefault(graph_input.path.identity, set())
    if not axes <= known:
        known |= axes
        raise Retrace

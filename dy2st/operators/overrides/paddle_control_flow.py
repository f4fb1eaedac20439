"""`paddle.static.nn.cond` and its kin, as eager mode runs them."""

from __future__ import annotations

import functools
import types
from collections.abc import Sequence
from typing import Any

import paddle

from ..python import control_flow, truthiness
from ..python.calls import callee
from ..staging import while_loop
from ..state.graph_value import Predicate
from ..state.places import Cell
from ..state.registry import Overrides
from ..state.statement import Statement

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
    state = Cell(types.CellType(list(loop_vars)), "the loop's variables")

    def test() -> Predicate:
        return truthiness.truth_of(callee(cond)(*state.get()))

    def run_iteration() -> Predicate:
        given = callee(body)(*state.get())
        state.set(list(given) if isinstance(given, (list, tuple)) else [given])
        return test()

    while_loop.stage(Statement.implicit("while").with_cell(state), test(), run_iteration)
    return type(loop_vars)(state.get())

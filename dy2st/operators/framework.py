"""What converted code gets for the parts of Paddle that take Python code or Python lists."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import paddle

from ..bridge import layers
from ..bridge.recorder import eager_mode
from ..errors import ConversionError
from . import (
    attributes,
    branches,
    comprehensions,
    containers,
    folds,
    foreign,
    forms,
    iteration,
    loops,
    runs,
    truths,
)
from .calls import callee, replaces
from .conversions import NOT_TO_STATIC
from .effects import raise_if
from .places import Cell
from .statements import Statement
from .trace import tracing

Layer = paddle.nn.Layer

replaces(Layer.__getattr__)(attributes.look_up)
replaces(Layer.__setattr__, Layer.__delattr__)(attributes.put)


@replaces(Layer.__call__)
def _call_layer(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    layers.settle(layer)
    for number, hook in _table(layer, layers.PRE_HOOKS):
        if number in dict(_table(layer, layers.PRE_HOOKS_WITH_KWARGS)):
            args, kwargs = callee(hook)(layer, args, kwargs) or (args, kwargs)
        elif (changed := callee(hook)(layer, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    forward = attributes.load(layer, "forward")
    if layers.is_marked_not_to_static(type(layer)) or hasattr(layer, NOT_TO_STATIC):
        result = foreign.run_as_it_is(forward, args, kwargs)
    else:
        result = callee(forward)(*args, **kwargs)
    for number, hook in _table(layer, layers.POST_HOOKS):
        with_kwargs = number in dict(_table(layer, layers.POST_HOOKS_WITH_KWARGS))
        changed = callee(hook)(layer, args, *[kwargs] * with_kwargs, result)
        result = result if changed is None else changed
    return result


def _table(layer: Any, name: str) -> list[tuple[Any, Any]]:
    return list(containers.whole(attributes.load(layer, name)).items())


def _listing(method: Callable[..., Any]) -> Callable[..., Any]:
    """`parameters` and its like walk a Layer's tables, with other code in static mode."""

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        pending = [layer]
        while pending:
            tables = [_table(pending[-1], name) for name in layers.TABLES]
            pending[-1:] = [one for table in tables for _, one in table if isinstance(one, Layer)]
        with eager_mode(), tracing(None):
            found = method(layer, *args, **kwargs)
            return iter(list(found)) if isinstance(found, Iterator) else found

    return call


for _name in ("parameters", "buffers", "sublayers", "children"):
    for _method in (getattr(Layer, _name), getattr(Layer, f"named_{_name}")):
        replaces(_method)(_listing(_method))


def _joining(function: Callable[..., Any], op: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        named = dict(zip(("x", "axis"), args, strict=False), **kwargs)
        items = named.get("x", named.get("tensors"))
        if not runs.is_grown(items):
            return foreign.paddle_call(function)(*args, **kwargs)
        return _join(op, items, named.get("axis", named.get("dim", 0)))

    return call


def _join(op: str, items: Any, axis: int) -> Any:
    run = runs.pack(items)
    error = ValueError(f"cannot {op.removeprefix('list.')} an empty list")
    if run.item is forms.NOTHING:
        raise error
    if not isinstance(run.item, (forms.Tensor, forms.Number)) or type(axis) is not int:
        containers.present(run.at(0), TypeError)
        raise ConversionError(f"only a list of tensors can be joined, not one of {run.item}")
    if (is_empty := run.length == 0) is not False:
        raise_if(is_empty, error)
    return runs.join(op, run, axis)


for _function, _op in ((paddle.stack, "list.stack"), (paddle.concat, "list.concat")):
    replaces(_function)(_joining(_function, _op))


def _stacking(function: Callable[..., Any], least: Any, axis: int) -> Callable[..., Any]:
    def call(x: Any, name: str | None = None) -> Any:
        if not runs.is_grown(x):
            return foreign.paddle_call(function)(x)
        parts = iteration.as_list(comprehensions.each(x, foreign.paddle_call(least)))
        [item] = runs.item_types(runs.item_form(parts))
        return _join("list.concat", parts, min(axis, len(item.shape) - 1))

    return call


replaces(paddle.hstack)(_stacking(paddle.hstack, paddle.atleast_1d, 1))
replaces(paddle.vstack)(_stacking(paddle.vstack, paddle.atleast_2d, 0))


@replaces(paddle.to_tensor)
def _to_tensor(data: Any, *args: Any, **kwargs: Any) -> Any:
    if not runs.is_grown(data):
        return foreign.paddle_call(paddle.to_tensor)(data, *args, **kwargs)
    is_tensor = isinstance(runs.item_form(data), forms.Tensor)
    convert = foreign.paddle_call(paddle.to_tensor)
    rows = iteration.as_list(comprehensions.each(data, lambda item: convert(item, *args, **kwargs)))
    [item] = runs.item_types(runs.item_form(rows))
    if is_tensor or item.shape:
        return _join("list.stack", rows, 0)
    empty = functools.partial(paddle.zeros, [0], item.dtype)
    return branches.choose(rows, lambda: _join("list.stack", rows, 0), empty)


@replaces(paddle.add_n)
def _add_n(inputs: Any, name: str | None = None) -> Any:
    if runs.is_grown(inputs):
        return folds.reduced(paddle.add, inputs)
    return foreign.paddle_call(paddle.add_n)(inputs)


# Paddle's own control flow, as eager mode runs it.


@replaces(paddle.static.nn.cond)
def _cond(pred: Any, true_fn: Any = None, false_fn: Any = None, *_: Any, **__: Any) -> Any:
    return branches.choose(pred, true_fn and callee(true_fn), false_fn and callee(false_fn))


@replaces(paddle.static.nn.case)
def _case(pred_fn_pairs: Any, default: Any = None, name: str | None = None) -> Any:
    (pred, function), *rest = pred_fn_pairs
    if not rest and default is None:
        return callee(function)()
    return _cond(pred, function, functools.partial(_case, rest, default) if rest else default)


@replaces(paddle.static.nn.switch_case)
def _switch_case(
    branch_index: Any, branch_fns: Any, default: Any = None, name: str | None = None
) -> Any:
    listed = branch_fns.items() if isinstance(branch_fns, dict) else branch_fns
    pairs = sorted(one if isinstance(one, tuple) else (n, one) for n, one in enumerate(listed))
    return _case([(branch_index == key, function) for key, function in pairs], default)


@replaces(paddle.static.nn.while_loop)
def _while_loop(cond: Any, body: Any, loop_vars: Any, *_: Any, **__: Any) -> Any:
    state = Cell(types.CellType(list(loop_vars)), "the loop's variables")

    def test() -> Any:
        return truths.truth_of(callee(cond)(*state.get()))

    def turn() -> Any:
        given = callee(body)(*state.get())
        state.set(list(given) if isinstance(given, (list, tuple)) else [given])
        return test()

    loops.stage(Statement.implicit("while").with_cell(state), test(), turn)
    return type(loop_vars)(state.get())

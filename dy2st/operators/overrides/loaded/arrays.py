"""Paddle's ops on tensor arrays, as the graph's ops on lists.

An array holds copies, and grows when an item is written beyond its end.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import paddle

from ....errors import ConversionError
from ....ir import ListType, Op, TensorType, Var
from ....ir.flow import closure, flows
from ...state.graph_value import Value
from ...tensors.values import (
    builder,
    cast,
    constant,
    copy,
    emit,
    raise_if,
    recorder,
    reshape,
    value_of,
)


class Items(NamedTuple):
    """What stands for a tensor array during a replay, as a graph value does for a tensor."""

    var: Var
    stop_gradient: bool


Held: TypeAlias = Value | Items


def join(first: TensorType, second: TensorType) -> TensorType | None:
    """The narrowest type that admits both, if any does."""
    shapes = first.shape, second.shape
    if set(shapes) in ({(), (1,)}, {(), (None,)}):
        shapes = first.shape or (1,), second.shape or (1,)
    if first.dtype != second.dtype or len(shapes[0]) != len(shapes[1]):
        return None
    return TensorType(
        first.dtype, tuple(a if a == b else None for a, b in zip(*shapes, strict=True))
    )


def item_types(ops: Sequence[Op]) -> dict[Var, TensorType]:
    """For each new array, the type of an item that is written to it. Its own type may be unset."""
    links = collections.defaultdict[Var, list[Var]](list)
    for op in ops:
        copies = [(op.results[0], op.uses)] if op.name == "pd_op.assign_array" else []
        for target, sources in (*flows(op), *copies):
            links[target] += sources
            for source in sources:
                links[source].append(target)
    writes = [op.uses for op in ops if op.name == "pd_op.array_write_"]
    found = {}
    for array in (op.results[0] for op in ops if op.name == "pd_op.create_array"):
        family = closure([array], links.__getitem__)
        found[array] = next((uses[1] for uses in writes if uses[0] in family), array).tensor
    return found


def empty(item: TensorType) -> Items:
    return Items(builder().new_list(item), stop_gradient=True)


def apply(op: Op, given: Sequence[Held | None], uses: Mapping[Var, int]) -> list[Held | None]:
    """A value for each result of an op on an array. `uses` counts the readers of each."""
    name = op.name.removeprefix("pd_op.")
    match name, given:
        case "array_length", [Items() as items]:
            return [reshape(_length(items), [1])]
        case "assign_array" | "assign_array_" | "memcpy_d2h_multi_io", [Items() as items]:
            return [items]
        case "array_read", [Items() as items, Value() as index]:
            return [_item(items, _index(index))]
        case "slice_array_dense", [Items() as items, Value() as start]:
            return [_item(items, _bound(items, start))]
        case "slice_array", [Items() as items, Value() as start, Value() as end]:
            first = _bound(items, start)
            count = paddle.minimum(_bound(items, end), _length(items)) - first
            return [_gathered(items, count, lambda position: position + first)]
        case "array_write_", [Items() as items, Value() as item, Value() as index]:
            return [_written(items, copy(item), index)]
        case "array_pop", [Items() as items]:
            return [*_popped(items, op.attrs["index"])]
        case "array_to_tensor", [Items() as items] if not uses[op.results[1]]:
            return [_joined(items, op.attrs["axis"], stack=op.attrs["use_stack"]), None]
    raise ConversionError(f"the loaded program's `{name}` on a tensor array has no graph form")


def _length(items: Items) -> Value:
    return value_of(builder().length(items.var))


def _index(index: Value) -> Value:
    return reshape(cast(index, "int64"), [])


def _bound(items: Items, index: Value) -> Value:
    """The bound of a slice, which counts from the end if it is negative."""
    index = _index(index)
    return emit("where", index < 0, emit("maximum", index + _length(items), constant(0)), index)


def _check_range(items: Items, index: Value) -> None:
    error = IndexError("an index into a tensor array of the loaded program is out of range")
    raise_if(paddle.logical_or(index < 0, index >= _length(items)), error)


def _item(items: Items, index: Value) -> Value:
    _check_range(items, index)
    item = builder().get(items.var, recorder().var(index))
    return copy(value_of(item, stop_gradient=items.stop_gradient))


def _gathered(items: Items, count: Value, source: Callable[[Value], Value]) -> Items:
    """A new list, whose item `i` is the one at `source(i)`."""

    def item(position: Var) -> Var:
        return builder().get(items.var, recorder().var(source(value_of(position))))

    return items._replace(var=builder().tabulate(recorder().var(count), items.var.tensor, item))


def _written(items: Items, item: Value, index: Value) -> Items:
    new, build = recorder().var(item), builder()
    if (wider := join(items.var.tensor, new.tensor)) is None:
        raise ConversionError(
            f"a tensor array of the loaded program holds {items.var.tensor} and {new.type}, "
            "and a list in a graph needs one dtype and rank for its items"
        )
    kind = ListType(wider)

    def append() -> Var:
        return build.op("list.append", [items.var, new], kind)

    def store() -> Var:
        position = _index(index)
        raise_if(position < 0, IndexError("a tensor array of the loaded program has no such item"))
        missing = recorder().var(position + 1 - _length(items))
        # The first item widens the list's type, which the loop keeps.
        start = build.choose(build.flag(True), kind, lambda: items.var, append)
        [filled] = build.repeat(missing, lambda _, some: [build.append(some, new)], start)
        return build.set(filled, recorder().var(position), new)

    changed = append() if _is_length(index, items) else store()
    return Items(changed, items.stop_gradient and item.stop_gradient)


def _is_length(index: Value, items: Items) -> bool:
    """Whether an index was made by asking this very list for its length."""
    var = recorder().var(index)
    for op in reversed(recorder().block.ops):
        if var in op.results:
            if op.name != "pd_op.reshape":
                return op.name == "list.length" and op.uses == [items.var]
            var = op.uses[0]
        elif op.name == "write" or op.blocks:
            break
    return False


def _popped(items: Items, position: int) -> tuple[Items, Value]:
    index = _length(items) + position if position < 0 else constant(position)
    item = _item(items, index)
    if position == -1:
        return items._replace(var=builder().pop(items.var)), item
    return _gathered(items, _length(items) - 1, lambda i: i + cast(i >= index, "int64")), item


def _joined(items: Items, axis: int, *, stack: bool) -> Value:
    raise_if(_length(items) == 0, ValueError("the loaded program joins an empty tensor array"))
    item = items.var.tensor
    axis %= item.rank + stack
    kind = TensorType(item.dtype, (*item.shape[:axis], None, *item.shape[axis + (not stack) :]))
    joined = builder().op("list.stack" if stack else "list.concat", [items.var], kind, axis=axis)
    return value_of(joined, stop_gradient=items.stop_gradient)

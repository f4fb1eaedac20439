"""The gradients of list ops. None of them needs the forward list, only its length or sizes."""

from __future__ import annotations

from collections.abc import Callable

import paddle

from ...ir import FLAG, INDEX, Op, Var
from .cotangents import Cotangent, Cotangents


def _new(found: Cotangents, op: Op, seed: Cotangent) -> None:
    for position, item in enumerate(op.uses):
        _pass_to_item(found, seed, found.algebra.build.index(position), item)


def _append(found: Cotangents, op: Op, seed: Cotangent) -> None:
    build, (items, item) = found.algebra.build, op.uses
    _pass_to_item(found, seed, build.shift(build.length(seed.present or seed.value), -1), item)
    found.add(items, Cotangent(build.pop(seed.value), seed.present and build.pop(seed.present)))


def _pop(found: Cotangents, op: Op, seed: Cotangent) -> None:
    build, [items] = found.algebra.build, op.uses
    flags = build.append(found.algebra.flags(seed, op.results[0]), build.flag(False))
    found.add(items, Cotangent(build.append(seed.value, build.filler(items.tensor)), flags))


def _get(found: Cotangents, op: Op, seed: Cotangent) -> None:
    algebra, (items, index) = found.algebra, op.uses
    found[items] = algebra.add_item(found.get(items) or algebra.missing(items), index, seed)


def _set(found: Cotangents, op: Op, seed: Cotangent) -> None:
    build, (items, index, item) = found.algebra.build, op.uses
    _pass_to_item(found, seed, index, item)
    flags = build.set(found.algebra.flags(seed, op.results[0]), index, build.flag(False))
    found.add(items, Cotangent(seed.value, flags))


def _stack(found: Cotangents, op: Op, seed: Cotangent) -> None:
    build = found.algebra.build
    _pass_to_all(found, op, seed, lambda index: build.row(seed.value, index, op.attrs["axis"]))


def _concat(found: Cotangents, op: Op, seed: Cotangent) -> None:
    build, axis = found.algebra.build, op.attrs["axis"]

    def measure(items: Var) -> Var:
        def step(index: Var, end: Var, ends: Var) -> list[Var]:
            shape = build.call(paddle.shape, build.get(items, index))
            end = build.call(paddle.add, end, build.row(shape, build.index(axis)))
            return [end, build.append(ends, end)]

        zero = build.index(0)
        _, ends = build.repeat(build.length(items), step, zero, build.new_list(INDEX, zero))
        return build.stack(ends)

    ends = found.algebra.residuals.note(op.uses[0], f"ends along {axis}", measure)
    _pass_to_all(found, op, seed, lambda i: build.piece(seed.value, ends, build.shift(i, 1), axis))


def _pass_to_item(found: Cotangents, seed: Cotangent, index: Var, item: Var) -> None:
    if item in found.active:
        found.add(item, found.algebra.item(seed, index, item))


def _pass_to_all(found: Cotangents, op: Op, seed: Cotangent, part: Callable[[Var], Var]) -> None:
    build, [items], present = found.algebra.build, op.uses, seed.present
    length = found.algebra.residuals.length(items)
    flags = present and build.tabulate(length, FLAG, lambda _: present)
    found.add(items, Cotangent(build.tabulate(length, items.tensor, part), flags))


LIST_RULES: dict[str, Callable[[Cotangents, Op, Cotangent], None]] = {
    "list.new": _new,
    "list.append": _append,
    "list.pop": _pop,
    "list.get": _get,
    "list.set": _set,
    "list.stack": _stack,
    "list.concat": _concat,
}

"""The builtins that make or consume sequences: `range`, `zip`, `sum`, `max` and their kin."""

from __future__ import annotations

import functools
import itertools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import paddle

from ...errors import ConversionError, user_location
from .. import tensors
from ..staging import abstract_values, dynamic_lists
from ..state.conversions import is_convertible
from ..state.graph_value import Value
from ..state.places import Cell, class_attribute
from ..state.pytree import is_immutable
from ..state.sentinels import MISSING
from ..state.staged_effects import raise_if
from ..state.statement import Statement
from ..tensors import Boolean, Integer
from ..tensors.scalars import in_range, kind_of
from . import calls, comprehensions, containers, control_flow, iteration, truthiness

_LONGEST_ITERATOR = 1024


def staged_range(*bounds: Any) -> object:
    if not any(map(tensors.is_staged, bounds)):
        return range(*bounds)
    given = [containers.as_index(bound) for bound in bounds]
    start, stop, stride = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
    if isinstance(stride, tensors.Scalar):
        raise_if(stride == 0, ValueError("range() arg 3 must not be zero"))
    elif stride == 0:
        raise ValueError("range() arg 3 must not be zero")
    with in_range():
        span = stop if type(start) is int and start == 0 else stop - start
        count = span if type(stride) is int and stride == 1 else -(-span // stride)
    return iteration.progression(start, stride, tensors.scalar(count))


def _as_indexed(value: object) -> containers.Indexed:
    if (found := iteration.indexed(value)) is not None:
        return found
    if iteration.is_pushed(value):
        return _as_indexed(iteration.as_list(value))
    items = list(itertools.islice(iteration.iterate(value), _LONGEST_ITERATOR + 1))
    if len(items) <= _LONGEST_ITERATOR:
        return _as_indexed(items)
    if type(value) not in (itertools.cycle, itertools.repeat):
        raise ConversionError(
            f"an iterator of over {_LONGEST_ITERATOR} items cannot be paired with a sequence "
            "whose length depends on a tensor",
            "Work each item out from its position.",
        )
    periods = range(1, len(items))
    period = next(n for n in periods if all(map(operator.is_, items, items[n:])))
    return containers.Indexed(lambda: None, lambda n: _as_indexed(items[:period]).at(n % period))


def enumerated(iterable: object, start: object = 0) -> object:
    iterable, start = iteration.resolved(iterable), containers.as_index(start)
    if iteration.is_pushed(iterable):
        iterable = iteration.as_list(iterable)
    if not iteration.has_staged_length(iterable):
        positions = (start + n for n in itertools.count())
        return ((n, item) for item, n in zip(iteration.iterate(iterable), positions))  # noqa: B905
    source, positions_ = _as_indexed(iterable), iteration.progression(start, 1, None)
    return containers.Indexed(
        source.length, lambda n: (positions_.at(n), source.at(n)), is_iterator=True
    )


def zipped(*iterables: object, strict: bool = False) -> object:
    if dynamic_lists.is_dynamic(iterables):  # `zip(*rows)`
        rows = list(iterables)
        width = len(abstract_values.sample(dynamic_lists.abstract_item(rows)))
        columns = (comprehensions.each(rows, operator.itemgetter(n)) for n in range(width))
        return iter([tuple(iteration.as_list(column)) for column in columns])
    given = [iteration.resolved(iterable) for iterable in iterables]
    if not any(map(iteration.has_staged_length, given)):
        return zip(*map(iteration.iterate, given), strict=strict)
    sources = [_as_indexed(iterable) for iterable in given]
    least, *others = [count for source in sources if (count := source.length()) is not None]
    for other in others:
        if strict and (differs := least != other) is not False:
            raise_if(tensors.scalar(differs), ValueError("zip() arguments have different lengths"))
        with in_range():
            least = least + (other - least) * (other < least)
    shortest = tensors.scalar(least)
    return containers.Indexed(
        lambda: shortest, lambda n: tuple(one.at(n) for one in sources), is_iterator=True
    )


def backwards(sequence: Any) -> object:
    if is_convertible(method := calls.special_method(type(sequence), "__reversed__")):
        return calls.callee(method)(sequence)
    if iteration.has_staged_length(sequence):
        source = _as_indexed(sequence)
        count = source.length()
        with in_range():
            last = count - 1

        def at(position: Integer) -> object:
            with in_range():
                index = tensors.Scalar(tensors.scalar(last - position), nonnegative=True)
            return source.at(index)

        return containers.Indexed(lambda: count, at, is_iterator=True)
    if type(sequence) is range:
        return reversed(sequence)
    if tensors.is_staged(sequence) or is_convertible(class_attribute(type(sequence), "__len__")):
        sequence = iteration.as_list(sequence)
    return reversed(containers.prepare_read(sequence))


def repeated(sequence: Sequence[object], count: Integer) -> object:
    """`sequence * count`."""
    copies = comprehensions.each(staged_range(count), lambda _: sequence, flatten=True)
    kind: type = type(sequence)
    return kind(iteration.as_list(copies))


def mapped(function: object, *iterables: object) -> object:
    if len(iterables) == 1:
        return comprehensions.each(iterables[0], calls.callee(function))
    return comprehensions.each(zipped(*iterables), lambda items: calls.callee(function)(*items))


def filtered(function: object, iterable: object) -> object:
    test = truthiness.as_bool if function is None else calls.callee(function)
    return comprehensions.each(iterable, lambda item: item, where=test)


def _fold(name: str, iterable: object, start: object, combine: Callable[[Any, Any], object]) -> Any:
    """Reduce items in a loop that may be staged. With MISSING for `start`, the first item starts.

    `name` is what errors call the running result.
    """
    total = Cell(types.CellType(), name)
    if start is not MISSING:
        total.set(start)

    def step(item: object) -> None:
        so_far = total.get()
        if containers.is_present(so_far) is True:
            total.set(combine(so_far, item))
        elif so_far is MISSING:
            total.set(item)
        else:
            total.set(so_far.apply(lambda one: item if one is MISSING else combine(one, item)))

    iteration.run_for(Statement.implicit("for").with_cell(total), iterable, step)
    return total.get()


def summed(iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(iterable, (list, tuple)) and is_immutable(
        (start, *containers.prepare_read(iterable))
    ):
        return sum(iterable, start)  # Python's own sum of floats is compensated.
    return _fold("the sum", iterable, start, lambda total, item: total + item)


def reduced(function: object, iterable: object, initial: object = MISSING) -> object:
    found = _fold("the result of `reduce`", iterable, initial, calls.callee(function))
    return containers.require(found, lambda: TypeError("reduce() of an empty iterable"))


def _extreme(name: str, *args: Any, key: Any = None, default: object = MISSING) -> object:
    def beats(score: Any, best: Any) -> object:
        return score > best if name == "max" else score < best

    def better(best: Any, item: Any) -> object:
        wins = beats(item, best) if key is None else beats(item[0], best[0])
        return control_flow.choose(wins, lambda: item, lambda: best)

    items = args[0] if len(args) == 1 else args
    if key is not None:
        items = comprehensions.each(items, lambda item: (calls.callee(key)(item), item))
    found = _fold(f"the result of `{name}`", items, MISSING, better)
    if default is MISSING:
        found = containers.require(found, lambda: ValueError(f"{name}() arg is an empty sequence"))
    else:
        found = containers.or_else(found, lambda: default if key is None else (None, default))
    return found if key is None else found[1]


largest, smallest = functools.partial(_extreme, "max"), functools.partial(_extreme, "min")


def some(
    iterable: object, test: Callable[[object], object] = lambda item: truthiness.as_bool(item)
) -> Boolean:
    found = Cell(types.CellType(False), "the answer")
    loop = Statement("for", user_location(), stop=found.key).with_cell(found)
    iteration.run_for(loop, iterable, lambda item: found.set(test(item)))
    answer: Boolean = found.get()
    return answer


def first(items: object) -> object:
    """Find the first of some items. It is absent on the paths where there is none."""
    found = Cell(types.CellType(), "the first match")
    done = Cell(types.CellType(False), "whether there is a match")

    def take(item: object) -> None:
        found.set(item)
        done.set(True)

    loop = Statement("for", user_location(), stop=done.key).with_cell(done).with_cell(found)
    iteration.run_for(loop, items, take)
    return found.get()


def every(iterable: object) -> Boolean:
    return truthiness.not_(some(iterable, truthiness.not_))


def sort(iterable: object, /, *, key: object = None, reverse: bool = False) -> list[Any]:
    """Evaluate `sorted`. Where tensors decide the order, it is an odd-even transposition sort."""
    if dynamic_lists.is_dynamic(given := iteration.as_list(iterable)):
        return _sort_dynamic(given, key, reverse)
    items = list(iteration.iterate(given))
    pairs: list[tuple[Any, object]] = [
        (item if key is None else calls.callee(key)(item), item) for item in items
    ]
    if not any(tensors.is_staged(score) for score, _ in pairs):
        return [item for _, item in sorted(pairs, key=lambda pair: pair[0], reverse=reverse)]
    for sweep in range(len(pairs)):
        for n in range(sweep % 2, len(pairs) - 1, 2):
            pairs[n : n + 2] = _in_order(pairs[n], pairs[n + 1], reverse)
    return [item for _, item in pairs]


def _sort_dynamic(items: Sequence[object], key: object, reverse: bool) -> list[Any]:
    """Sort a list of tensor-dependent length by a stable `argsort` of its keys."""

    def score(item: object) -> Value:
        found = item if key is None else calls.callee(key)(item)
        number = found.value if isinstance(found, tensors.Array) else found
        if (kind := kind_of(number)) is None:
            raise ConversionError(
                "a list whose length depends on a tensor can be sorted only by numbers",
                "Give a `key` that returns one number, and sort once for each further key.",
            )
        return tensors.scalar(number, float if kind is float else int).tensor

    segment = dynamic_lists.pack(items)
    scores = iteration.as_list(comprehensions.each([segment], score))

    def reordered() -> list[object]:
        order = paddle.argsort(calls.callee(paddle.stack)(scores), descending=reverse, stable=True)
        empty = dynamic_lists.pack([], segment.item)
        return [empty.extended(segment.length, lambda n: segment.at(tensors.scalar(order[n])))]

    ordered: list[Any] = control_flow.choose(segment.length > 1, reordered, lambda: [segment])
    return ordered


def _in_order(left: Any, right: Any, reverse: bool) -> Any:
    swap = left[0] < right[0] if reverse else right[0] < left[0]
    return control_flow.choose(swap, lambda: (right, left), lambda: (left, right))

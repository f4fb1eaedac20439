"""`for` and unpacking, over anything whose length or exit may depend on a tensor."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...concurrency import interrupts
from ...errors import ConversionError, Site
from .. import tensors
from ..staging import choice, cond, dynamic_lists, mutation, while_loop
from ..state.conversions import is_convertible
from ..state.graph_value import Predicate
from ..state.places import Cell
from ..state.sentinels import MISSING, PLACEHOLDER
from ..state.staged_effects import raise_if
from ..state.statement import Statement
from ..state.trace import current, running
from ..tensors import Boolean, Integer
from ..tensors.scalars import check, in_range
from . import calls, comprehensions, containers, generators, truthiness

Body = Callable[[Any], object]

_WORTH_STAGING = 8  # iterations left after a tensor could break out; fewer are unrolled
_MOST_GUARDED_ITERATIONS = 2048


def for_loop(
    iterable: object,
    body: Body,
    *,
    carry: Sequence[str] = (),
    stop: str | None = None,
    drop: Sequence[str] = (),
) -> None:
    """Run a `for` statement. `Statement` explains the keywords."""
    run_for(Statement.calling("for", (body,), carry, stop=stop, drop=drop), iterable, body)


def run_for(loop: Statement, iterable: Any, step: Body) -> None:
    """Call `step` on each item: unrolled while Python can decide, and staged from then on."""
    if running() is None:
        for item in iterable:
            step(item)
            if _stopped(loop):
                break
        return
    iterable = resolved(iterable)
    with while_loop.nested(loop):
        if type(iterable) is comprehensions.Each and iterable.is_unused:
            iterable.drive(loop, step)
        elif generators.can_push(iterable):
            generators.push(iterable, loop, step)
        elif (source := indexed(iterable)) is not None:
            _by_position(loop, source, step, not isinstance(iterable, (list, tuple)))
        else:
            _by_iterator(loop, iterable, step)


def _stopped(loop: Statement) -> Boolean:
    flag = loop.stop.get() if loop.stop else False
    return flag is PLACEHOLDER or flag


def _run_iteration(loop: Statement, step: Body, item: object) -> None:
    interrupts.poll()
    current().decision(loop).in_python += 1
    if (stopped := _stopped(loop)) is False:
        step(item)
    else:
        cond.skip_if(loop.as_guard(), stopped, functools.partial(step, item))


def _by_position(loop: Statement, source: containers.Indexed, step: Body, is_cheap: bool) -> None:
    """Loop over an indexable source. `is_cheap` says that a staged index needs no branches."""
    for position in itertools.count():
        stopped, count = _stopped(loop), source.length()
        if stopped is True or (type(count) is int and position >= count):
            return
        if isinstance(count, tensors.Scalar) or (count is None and stopped is not False):
            return _stage(loop, source, step, position)
        wanted = stopped is not False or while_loop.should_stage_at_once(loop, position)
        # Unrolling a nest of such loops would multiply their lengths.
        fewest = _WORTH_STAGING if current().loop_depth <= 2 else 1
        if is_cheap and wanted and (count is None or count - position > fewest):
            if _try_to_stage(loop, source, step, position):
                return
            is_cheap = False
        _run_iteration(loop, step, source.at(position))


def _try_to_stage(loop: Statement, source: containers.Indexed, step: Body, start: int) -> bool:
    """Stage a loop on trial. Return False if its body needs the index as a Python number."""
    trace = current()
    counts = trace.events.counts()
    try:
        with trace.speculating():
            _stage(loop, source, step, start)
    except ConversionError:
        trace.events.rewind(counts)
        return False
    return True


def _stage(loop: Statement, source: containers.Indexed, step: Body, start: int) -> None:
    counter = Cell(types.CellType(start), while_loop.POSITION)
    loop = loop.with_cell(counter)

    def has_more() -> Boolean:
        return True if (count := source.length()) is None else counter.get() < count

    def run_iteration() -> Predicate:
        position = counter.get()
        step(source.at(position))
        counter.set(position + 1)
        if loop.stop is None or (stopped := _stopped(loop)) is False:
            return truthiness.truth_of(has_more())
        return stopped is not True and truthiness.truth_of(truthiness.not_(stopped) & has_more())

    stopped = _stopped(loop)
    holds = has_more() if stopped is False else truthiness.not_(stopped) & has_more()
    while_loop.stage(loop, truthiness.truth_of(holds), run_iteration, after_iterations=start)


@interrupts.gate
def _by_iterator(loop: Statement, iterable: object, step: Body) -> None:
    """Unroll a loop over an iterator, with each iteration after a staged exit under an `if`."""
    trace, iterator, guarded = current(), iterate(iterable), 0
    while (stopped := _stopped(loop)) is not True:
        if stopped is False:
            item = next(iterator, MISSING)
        else:
            # Eager would not ask for this item if the loop had been left.
            trace.seal(iterator, "a tensor decides where a loop left it")
            item, guarded = _next_without_effects(loop, iterator), guarded + 1
        if item is MISSING:
            return
        if guarded > _MOST_GUARDED_ITERATIONS:
            raise ConversionError(
                "a tensor decides when to leave an iterator "
                f"of over {_MOST_GUARDED_ITERATIONS} items",
                "Use `while`, `range` or `itertools.count`, which the graph can run itself.",
                [Site(loop.location)],
            )
        _run_iteration(loop, step, item)


def _next_without_effects(loop: Statement, iterator: Iterator[object]) -> object:
    trace = current()
    with trace.effects() as effects:
        item = next(iterator, MISSING)
    if effects:
        raise ConversionError(
            "a tensor decides when to leave a generator that changes state as it goes",
            "Make the changes in the body of the loop.",
            [Site(loop.location)],
        )
    return item


def resolved(iterable: object) -> Any:
    """Return what a loop really goes through, with the user's own `__iter__` converted."""
    iterable = choice.only_option(iterable, "iterate over")
    kind = type(iterable)
    if kind is containers.PartialView:
        return iterable.each()
    if kind in (dict, collections.OrderedDict) and containers.is_partial(iterable):
        return containers.PartialView(iterable, lambda key, value: key).each()
    if is_convertible(method := calls.special_method(kind, "__iter__")):
        iterable = calls.callee(method)(iterable)
    elif method is MISSING and is_convertible(method := calls.special_method(kind, "__getitem__")):
        fetch, positions = functools.partial(calls.callee(method), iterable), itertools.count()
        return _until(IndexError, lambda: fetch(next(positions)))
    if is_convertible(method := calls.special_method(type(iterable), "__next__")):
        return _until(StopIteration, functools.partial(calls.callee(method), iterable))
    return iterable


def _until(end: type[Exception], fetch: Callable[[], object]) -> Iterator[object]:
    while True:
        try:
            item = fetch()
        except end:
            return
        yield item


def indexed(value: object) -> containers.Indexed | None:
    """View a sequence as a length and a function of position. None if it cannot be so viewed."""
    make = containers.Indexed
    if type(value) is make:
        if value.is_iterator:
            mutation.take_from(value)
            current().seal(value, "a loop has taken it over")
        return value
    if tensors.is_staged(value):
        if isinstance(value, tensors.Scalar):
            raise TypeError(f"'{value.kind.__name__}' object is not iterable")
        count = tensors.length_of(value)
        return make(lambda: count, lambda n: value[n])
    if isinstance(value, (list, tuple)) or dynamic_lists.is_dynamic(value):
        length = functools.partial(containers.builtin_length, value)
        return make(length, functools.partial(containers.sequence_item, value))
    if type(value) is range:
        return progression(value.start, value.step, len(value))
    if type(value) is itertools.count:
        mutation.advance(value)
        current().seal(value, "a loop has taken it over")
        start = next(value)
        return progression(start, next(value) - start, None)
    return None


def progression(start: Integer, stride: Integer, count: Integer | None) -> containers.Indexed:
    """The numbers from `start` in steps of `stride`: `count` of them, or endless for None."""

    def at(position: Integer) -> Integer:
        with contextlib.nullcontext() if count is None else in_range():
            offset = position if type(stride) is int and stride == 1 else position * stride
            return offset if type(start) is int and start == 0 else start + offset

    return containers.Indexed(lambda: count, at)


def is_pushed(value: object) -> bool:
    """True for an iterator whose items a loop of ours can stage, though `next` could not."""
    return type(value) is comprehensions.Each or generators.can_push(value)


def has_staged_length(value: object) -> bool:
    if tensors.is_staged(value):
        return not isinstance(value, tensors.Scalar) and type(tensors.length_of(value)) is not int
    return type(value) is containers.Indexed or dynamic_lists.is_dynamic(value)


def iterate(iterable: Any) -> Iterator[Any]:
    """Evaluate `iter(iterable)` for code that stays in Python, and refuse a staged length."""
    if running() is None:
        return iter(iterable)  # type: ignore[no-any-return]
    iterable = resolved(iterable)
    if has_staged_length(iterable):
        containers.refuse_staged_length()
    if tensors.is_staged(iterable) and (source := indexed(iterable)) is not None:
        return map(source.at, range(source.length()))
    mutation.advance(iterable)
    return iter(containers.prepare_read(iterable))  # type: ignore[no-any-return]


def spread(iterable: object) -> object:
    """Evaluate the operand of `*`. A dynamic list's segment stays one element of the result."""
    return iterable if running() is None else as_list(iterable)


def unpack(value: object, count: int, star: int | None = None) -> Any:
    """Prepare the right side of `a, b = value`. `star` is the position of a starred target."""
    if running() is None:
        return value
    value = resolved(value)
    if not has_staged_length(value):
        return iterate(value)
    if star is not None:
        items, after = as_list(value), count - star - 1
        check(dynamic_lists.length(items) < count - 1, ValueError("not enough values to unpack"))
        ends = [containers.sequence_item(items, n) for n in range(-after, star)]
        return [*ends[after:], containers.sliced(items, slice(star, -after or None)), *ends[:after]]
    source = indexed(value)
    assert source is not None
    raise_if(source.length() != count, ValueError(f"expected {count} values to unpack"))
    return [source.at(position) for position in range(count)]


def as_list(iterable: Any = ()) -> list[Any]:
    """`list(iterable)`."""
    if running() is None:
        return list(iterable)
    iterable = resolved(iterable)
    if isinstance(iterable, (list, tuple, collections.deque)):
        return list(containers.prepare_read(iterable))
    if not is_pushed(iterable) and not has_staged_length(iterable):
        return list(iterate(iterable))
    items: list[object] = []
    run_for(Statement.implicit("for"), iterable, lambda item: containers.append(items, item))
    return items

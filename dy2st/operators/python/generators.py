"""Loops over generators whose control flow depends on a tensor.

A graph cannot be suspended at a `yield`. So the generator is *inverted*: rewritten as a plain
function that calls the loop's body, its *consumer*, with each item.
"""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from ...user_code import is_library
from ..staging import mutation
from ..state import conversions
from ..state.registry import Function
from ..state.sentinels import PLACEHOLDER
from ..state.statement import Statement
from ..state.trace import current
from ..tensors import Boolean


class Start(NamedTuple):
    """The call that made a generator, kept so that the inverted function can be called instead."""

    generator: Generator[object, None, object]
    function: types.FunctionType
    args: tuple[object, ...]
    kwargs: dict[str, object]


class _Starts(dict[int, Start]):
    """The calls that made this trace's generators, by the id of each generator."""


def noting_starts(function: types.FunctionType) -> Function:
    """Wrap one of the user's generator functions to record its calls. Others stay as they are."""
    is_generator = function.__code__.co_flags & inspect.CO_GENERATOR
    if not is_generator or is_library(function.__globals__.get("__name__")):
        return function

    def start(*args: object, **kwargs: object) -> object:
        generator = function(*args, **kwargs)
        current().side_table(_Starts)[id(generator)] = Start(generator, function, args, kwargs)
        return generator

    return start


def can_push(value: Any) -> bool:
    """True for a generator that has not started, and whose function can be inverted."""
    start = current().side_table(_Starts).get(id(value))
    if start is None or inspect.getgeneratorstate(value) != inspect.GEN_CREATED:
        return False
    _, function, _, _ = start
    return conversions.inverted_generator(function) is not None


def push(
    generator: Generator[object, None, object], loop: Statement, step: Callable[[object], object]
) -> None:
    """Run a whole loop over a generator, with `step` in the place of each `yield`."""
    trace = current()
    _, function, args, kwargs = trace.side_table(_Starts)[id(generator)]
    mutation.take_from(generator)
    if loop.stop:
        trace.seal(generator, "a loop may have left it early")
    generator.close()
    for cell in loop.carried:
        cell.set(loop.or_placeholder(cell, cell.get()))
    inverted = conversions.inverted_generator(function)
    assert inverted
    trace.bind(inverted, function, Consumer(loop, step))(*args, **kwargs)


class Consumer:
    """The body of a loop, as an inverted generator calls it. It returns whether to stop."""

    def __init__(self, loop: Statement, step: Callable[[object], object]) -> None:
        self._loop, self._step = loop, step

    def __call__(self, item: object) -> Boolean:
        trace, loop = current(), self._loop
        for cell in loop.carried:  # The generator's own statements know nothing of these.
            trace.journal.note(cell)
        if loop.stop:
            loop.stop.set(False)
        with trace.in_loop(loop):
            self._step(item)
        stopped = loop.stop.get() if loop.stop else False
        return stopped is PLACEHOLDER or stopped

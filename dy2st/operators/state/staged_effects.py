"""`raise` and `print`: ops that call back into Python on the path that is taken."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

import paddle

from ...concurrency.turns import call_back
from ...errors import ConversionError, Location, explicit_raise_in, is_users, user_location
from .graph_value import Value
from .output_builders import OutputBuilder, WriteBack
from .staged_strings import HOLE
from .trace import current


class Raised(Exception):
    """Carries a staged `raise` out of the executable, with the writes that came before it."""

    def __init__(
        self, action: Raise, values: list[paddle.Tensor], updates: list[paddle.Tensor]
    ) -> None:
        super().__init__(f"{action.location}: {action.summary}")  # A backward pass shows only this.
        self.error, self.location = action.error, action.location
        self.writes, self.copies = action.writes, action.copies
        self.values, self.updates = values, updates


@dataclass(eq=False)
class Raise:
    """The action of a `raise` op."""

    summary: str
    error: OutputBuilder
    location: Location | None
    writes: list[WriteBack]
    stored: dict[int, str]  # the labels of the tensors that those write, by their position
    copies: list[str] = field(default_factory=list)  # those that eager may hold as views

    def __call__(self, values: list[paddle.Tensor], updates: list[paddle.Tensor]) -> NoReturn:
        raise Raised(self, values, updates)


class EarlyExits(list[Location | None]):
    """The user's staged `raise`s and `assert`s so far. A tensor decides whether the rest runs."""

    passed = 0  # how many of them this call is known to get past
    refusal: ConversionError | None = None  # of an outside effect that it does not get to


def stage_raise(error: BaseException, location: Location | None) -> None:
    """End the current block by raising `error` at run time."""
    trace = current()
    trace.cross_handlers(error, location)
    raiser = explicit_raise_in(error)
    if isinstance(error, (AssertionError, SystemExit)) or (raiser and is_users(raiser)):
        trace.side_table(EarlyExits).append(location)
    packer = trace.new_packer()
    builder, writes = packer.builder(error, "the exception"), packer.write_backs()
    summary = HOLE.sub("?", f"{type(error).__name__}: {error}")
    stored = {at: packer.labels[var] for at, var in enumerate(packer.vars) if var in packer.labels}
    action = Raise(summary, builder, location, writes, stored)
    trace.recorder.add("raise", [tuple(packer.vars), ()], action=action, text=summary)
    trace.recorder.block.ops[-1].location = location


def raise_if(condition: Value, error: BaseException) -> None:
    """Raise `error` at run time where a one-element bool is true."""
    trace = current()
    with trace.builder.only_if(trace.recorder.var(condition)):
        stage_raise(error, user_location())


def warn_if(condition: Value, message: str) -> None:
    """Warn at run time, with the user's line, where a one-element bool is true."""
    trace = current()
    with trace.builder.only_if(trace.recorder.var(condition)):
        defer(functools.partial(warnings.warn, f"{user_location()}: {message}"))


def defer(function: Callable[..., object], *args: object, **kwargs: object) -> None:
    """Have the program call `function` on each run, with the real values of its arguments."""
    trace = current()
    packer = trace.new_packer()
    call = packer.standalone((args, kwargs), "an argument of this call")

    def action(values: list[paddle.Tensor]) -> None:
        args, kwargs = call(values)
        call_back(function, *args, **kwargs)

    trace.recorder.add("print", [tuple(packer.vars)], action=action)


def raised_at(error: BaseException) -> Location | None:
    """The innermost line of the user's that an exception passed through."""
    found, entry = None, error.__traceback__
    while entry is not None:
        if is_users(entry.tb_frame):
            found = Location(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
        entry = entry.tb_next
    return found or user_location()

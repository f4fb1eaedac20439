"""The `if` or loop that an operator was called for, and the variables that it shares."""

from __future__ import annotations

import copy
import functools
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from ...errors import Location, user_location
from ...transformers import Converted, conversion_of
from .places import Cell, Place
from .sentinels import PLACEHOLDER, Undefined


class Statement:
    """An `if` or a loop, whose arms or body the source passes have made into `functions`.

    `carry` names the variables that those write and that are read afterwards. `stop` names the flag
    that `break` sets, and `drop` the carried variables that are dead once an exit has been taken.
    """

    def __init__(
        self,
        kind: str,
        location: Location | None,
        functions: Sequence[Callable[..., object] | None] = (),
        carry: Sequence[str] = (),
        *,
        stop: str | None = None,
        drop: Sequence[str] = (),
    ) -> None:
        self.kind, self.location, self.is_loop = kind, location, kind in ("while", "for")
        self.functions = [function for function in functions if function is not None]
        self._carry, self._stop, self._drop = carry, stop, drop

    @classmethod
    def calling(cls, kind: str, *args: Any, **kwargs: Any) -> Statement:
        """The statement in generated code that called the operator which is calling this."""
        frame = sys._getframe(2)
        return cls(kind, Location(frame.f_code.co_filename, frame.f_lineno), *args, **kwargs)

    @classmethod
    def implicit(cls, kind: str = "choice") -> Statement:
        """A statement for control flow inside one of our own operators, such as `max`."""
        return cls(kind, user_location())

    def at(self, line: int) -> Statement:
        """The same statement, as seen from another of its lines."""
        assert self.location
        other = copy.copy(self)
        other.location = self.location._replace(line=line)
        return other

    def with_cell(self, cell: Cell) -> Statement:
        """The same statement, carrying one more variable."""
        other = copy.copy(self)
        other.cells, other._carry = {**self.cells, cell.key: cell}, (*self._carry, cell.key)
        return other

    def as_guard(self) -> Statement:
        """The same statement, as the `if` that skips a loop's test or iteration after an exit."""
        other = copy.copy(self)
        other.kind = "exit"
        return other

    @functools.cached_property
    def cells(self) -> dict[str, Cell]:
        """The variables that the functions share, by name. The journal misses writes to them."""
        return {
            name: Cell(cell, name)
            for function in self.functions
            for name, cell in zip(
                function.__code__.co_freevars, function.__closure__ or (), strict=True
            )
        }

    @property
    def carried(self) -> list[Cell]:
        return [self.cells[name] for name in self._carry]

    @property
    def dropped(self) -> list[Cell]:
        return [self.cells[name] for name in self._drop]

    @property
    def stop(self) -> Cell | None:
        """The flag that `break` and `return` set."""
        return self.cells[self._stop] if self._stop else None

    @functools.cached_property
    def conversion(self) -> Converted | None:
        return conversion_of(self.functions[0].__code__) if self.functions else None

    @property
    def code(self) -> types.CodeType | None:
        return self.functions[-1].__code__ if self.functions else None

    @property
    def is_written(self) -> bool:
        """True for an `if` or loop in the user's source, as opposed to one inside an operator."""
        return self.kind in ("if", "while", "for") and bool(self.functions)

    def is_result(self, place: Place) -> bool:
        """True if a place is the generated variable that holds the return value."""
        results = getattr(self.conversion, "results", ())
        return isinstance(place, Cell) and place.key in results and place in self.carried

    def is_generated(self, place: Place) -> bool:
        return isinstance(place, Cell) and place.key in getattr(self.conversion, "generated", ())

    def or_placeholder(self, place: Place, value: object) -> object:
        """Replace an unbound generated variable by PLACEHOLDER: no path reads one unset."""
        return PLACEHOLDER if type(value) is Undefined and self.is_generated(place) else value

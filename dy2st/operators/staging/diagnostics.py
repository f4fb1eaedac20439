"""The errors of a failed merge, which name the variable, the lines, and the value from each."""

from __future__ import annotations

import dis
import enum
import inspect
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...errors import ConversionError, Location, Site, UndefinedVarError
from ...transformers import inner_codes
from ..capture.environment import captured
from ..state.journal import Outcome
from ..state.places import Attribute, Binding, Cell, Item, Place
from ..state.statement import Statement
from ..state.trace import current, running
from . import new_arrays


class Difference(enum.Enum):
    """The respect in which two values do not merge, as it ends "`y` has different ..."."""

    TYPES = "types"
    DTYPES = "dtypes"
    RANKS = "ranks"
    VALUES = "values"
    STRUCTURES = "structures"
    COUNTS = "numbers of values"
    DEPTHS = "nesting without end"


class Mismatch(NamedTuple):
    """What an error says of two values that do not merge."""

    difference: Difference
    sides: tuple[str, str]  # a few words on each value
    dtype: str = ""  # the one to suggest, if dtypes differ


_REMEDIES = {
    Difference.DTYPES: "One graph needs one dtype for {name}. "
    'Cast one side, for example with `.astype("{dtype}")`.',
    Difference.RANKS: "One graph needs one number of dimensions for {name}. Reshape one side.",
    Difference.VALUES: "Only tensors, numbers and callables can depend on a tensor. "
    "Choose a number here, and look the value up after the call.",
    Difference.COUNTS: "One graph has one structure of results. "
    "Return the same number of values everywhere, with a tensor to fill the gaps.",
}
_OTHERWISE = (
    "One graph needs one structure for {name}. Give it the same kind of value on each path."
)


def name_of(statement: Statement, place: Place, suffix: str = "") -> str:
    """A place, or a part of it, in the user's words."""
    if statement.is_result(place) or (isinstance(place, Cell) and place.key is None):
        what = "the returned value" if place.key else "the value of this expression"
        return f"item `{suffix}` of {what}" if suffix else what
    if isinstance(place, Cell) and not place.key.isidentifier():
        return str(place.key)
    if isinstance(place, Cell):
        return "this value" if statement.is_generated(place) else f"`{place.key}{suffix}`"
    environment = captured()
    holders = (name for name, cell in statement.cells.items() if cell.get() is place.owner)
    owner = (
        environment.path(place.owner).label if environment.has(place.owner) else next(holders, None)
    )
    if owner is None and not isinstance(place, (Attribute, Item)):
        return "a tensor" if isinstance(place, Binding) else f"a {type(place.owner).__name__}"
    return f"`{place.label('...' if owner is None else owner)}{suffix}`"


def conflict(
    statement: Statement, name: str, mismatch: Mismatch, lines: Sequence[Location | None]
) -> ConversionError:
    """The error for values that do not merge. `lines` has the origin of each side."""
    difference, sides, dtype = mismatch
    if running() and "a ndarray" in sides:
        new_arrays.retrace_for(statement.location)
    where = (
        "from one iteration of a tensor-dependent loop to the next"
        if statement.is_loop
        else "in the branches of a tensor-dependent `if`"
    )
    rule = f"{name} has different {difference.value} {where}"
    if difference is Difference.COUNTS:
        rule = "the paths of this function return different numbers of values"
    remedy = _REMEDIES.get(difference, _OTHERWISE).format(name=name, dtype=dtype)
    sites = [Site(at or statement.location, side) for at, side in zip(lines, sides)]  # noqa: B905
    return ConversionError(rule, remedy, _under(statement, sites))


def unbound(statement: Statement, name: str, line: Location | None, read: Site) -> ConversionError:
    """The error for a read of a name that only one branch binds."""
    return UndefinedVarError(
        f"{name} is bound in only one branch of a tensor-dependent `if`, and is read afterwards",
        f"Give {name} a value before the `if`, or in its other branch.",
        [*_under(statement, [Site(line, "bound here")]), read],
    )


def untracked(statement: Statement, what: str, line: Location | None) -> ConversionError:
    """The error for a change under a staged test that can be neither undone nor merged."""
    where = "loop" if statement.is_loop else "`if`"
    return ConversionError(
        f"{what} cannot change inside a tensor-dependent {where}",
        "The graph can carry tensors, numbers, and lists and dicts of them. "
        f"Use one of those, or make the change outside the {where}.",
        _under(statement, [Site(line, "changes it")]),
    )


def origin(statement: Statement, place: Place, outcome: Outcome | None) -> Location | None:
    """The line that gave a place its value: in a block, or else before the statement."""
    if outcome is not None and place in outcome.lines:
        return outcome.lines[place]
    if isinstance(place, Cell) and place.key is None:
        return statement.location
    code: Any = outcome and getattr(inspect.unwrap(outcome.function), "__code__", None)
    if not isinstance(place, Cell) or statement.conversion is None or statement.location is None:
        return current().journal.last_line(place)
    lines = list(_stores(code, place.key)) if code in _codes(statement) else []
    if outcome is not None and statement.is_loop:
        lines = [line for code in _codes(statement) for line in _stores(code, place.key)]
    if not lines:
        whole = statement.conversion.code
        inside = {line for code in _codes(statement) for line in _stores(code, place.key)}
        end = min(inside) if inside and statement.is_result(place) else statement.location.line
        lines = [
            max((n for n in _stores(whole, place.key) if n < end), default=whole.co_firstlineno)
        ]
    return Location(statement.location.filename, max(lines))


def _codes(statement: Statement) -> list[types.CodeType]:
    return [function.__code__ for function in statement.functions]


def _stores(code: types.CodeType, name: str) -> Iterator[int]:
    """The lines on which code, or code inside it, assigns a real value to a shared variable."""
    starts, line, filler = dict(dis.findlinestarts(code)), code.co_firstlineno, False
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        if instruction.opname == "STORE_DEREF" and instruction.argval == name and not filler:
            yield line
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            filler = instruction.argval in ("PLACEHOLDER", "Undefined")
        elif instruction.offset in starts:
            filler = False
    for inner in inner_codes(code):
        if name in inner.co_freevars:
            yield from _stores(inner, name)


def _under(statement: Statement, sites: list[Site]) -> list[Site]:
    """Add the statement's own line to some sites, and sort them by line."""
    if all(site.location != statement.location for site in sites):
        sites = [Site(statement.location), *sites]
    return sorted((site for site in sites if site.location), key=lambda site: site.location or ())

"""Trace a hook or a PyLayer's `backward` into the block of a `custom_gradient`.

`state.backward_state` says what becomes of the Python state that it uses.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import NamedTuple

import paddle

from ...errors import ConversionError, Location, Site, user_location
from ...ir import Block, TensorType, Var
from .. import tensors
from ..capture.environment import captured
from ..state.backward_state import Access, BackwardState, is_unchanged
from ..state.graph_value import Value
from ..state.places import Binding, Cell, Contents, Order, Place, Untracked
from ..state.sentinels import MISSING, UNCHANGED
from ..state.statement import Statement
from ..state.trace import current
from . import regions
from .escape import OuterValues

_CODE = (types.ModuleType, type, types.FunctionType, types.BuiltinFunctionType, types.MethodType)


class _Read(NamedTuple):
    value: object
    location: Location | None
    is_comparable: bool  # False in a staged `if`, whose end gives its variables new values.


class _Uses:
    """What all the backward functions of one trace read and store."""

    def __init__(self) -> None:
        self.state = BackwardState({}, [], [])
        self.reads: dict[Place, list[_Read]] = {}
        self.floats: dict[Place, tensors.Scalar] = {}
        self.stores: dict[Place, Location | None] = {}


def trace_backward(
    function: Callable[..., list[Value | None]],
    xs: list[Var],
    ys: list[Var],
    scratch: object = None,
) -> Block:
    """Trace a function from the gradients of `ys` to those of `xs`. It may change `scratch`."""
    trace, environment = current(), captured()
    uses, block = trace.side_table(_Uses), Block([Var(y.type) for y in ys])
    outer, earlier = OuterValues([function]), set(trace.journal.written())
    outer.survey()
    is_comparable = not trace.in_staged_block or trace.loop is not None

    def note_read(place: Place) -> None:
        value = place.get()
        if outer.is_older(place.owner) and place.owner is not scratch:
            if value is not MISSING and not isinstance(value, _CODE):
                read = _Read(value, user_location(), is_comparable)
                uses.reads.setdefault(place, []).append(read)

    # A function that the call itself has defined reads the call's variables directly.
    for cell in OuterValues([function]).find(types.CellType):
        if not environment.has(cell):
            note_read(Cell(cell))

    def run() -> None:
        # Its ops have gradients too, for the sake of `create_graph`.
        with paddle.enable_grad(), trace.journal.watching() as written:
            with environment.watched(note_read):
                given = function(*map(trace.recorder.value, block.args))
        if len(given) != len(xs):
            raise ValueError(f"backward returned {len(given)} gradients for {len(xs)} inputs")
        for place in written:
            if outer.is_older(place.owner) and place.owner is not scratch:
                _store(uses, place, place in earlier)
        block.results = [
            trace.builder.undefined(x.type) if dx is None else trace.recorder.var(dx)
            for x, dx in zip(xs, given, strict=True)
        ]

    outcome = regions.trace_block(
        Statement.implicit(), block, run, regions.result_cell(), "backward"
    )
    if outcome.raises:
        if environment.hints.rereads_floats:  # The next attempt has them as Python floats.
            raise ConversionError("a backward function raises an exception")
        with trace.recorder.inside(block):  # If it gave no gradient, it would never be run.
            zeros = (paddle.zeros_like(trace.recorder.value(x)) for x in xs)
            block.results = [*map(trace.recorder.var, zeros)]
    return block


def reread_float(place: Place) -> tensors.Scalar | None:
    """In a backward function, the input that stands for a float which is older than the call."""
    trace, environment = current(), captured()
    value, uses = place.get(), trace.side_table(_Uses)
    is_older = environment.has(place.owner) and trace.journal.is_pristine(place)
    if type(value) is not float or not is_older or environment.hints.constant_counters:
        return None
    if place not in uses.floats:
        environment.hints.rereads_floats = True
        uses.state.floats[len(environment.inputs)] = _access(place, user_location())
        path, kind = environment.path_to(place, value), TensorType("float64", ())
        uses.floats[place] = tensors.Scalar(environment.inputs.add(path, value, kind))
    return uses.floats[place]


def _access(place: Place, location: Location | None) -> Access:
    path = captured().path(place.owner)
    return Access(type(place), captured().fetch(path), place.key, place.label(path.label), location)


def _store(uses: _Uses, place: Place, is_written_by_call: bool) -> None:
    """Have the backward program make a write that was just traced."""
    if type(place) in (Binding, Order):
        return
    trace, location = current(), current().journal.last_line(place)
    is_append = type(place) is Contents and place.key is not None and not is_written_by_call
    if not captured().has(place.owner) or (type(place) in (Contents, Untracked) and not is_append):
        raise _unstorable(location)
    packer, access = trace.new_packer(), _access(place, location)
    build = packer.standalone(place.get(), f"`{access.label}`")
    uses.stores[place] = location
    uses.state.stored.append(access)
    action = functools.partial(_replay, uses.state, access, build)
    trace.recorder.add("print", [tuple(packer.vars)], action=action)


def _replay(
    state: BackwardState,
    access: Access,
    build: Callable[[list[paddle.Tensor]], object],
    values: list[paddle.Tensor],
) -> None:
    if (value := build(values)) is not UNCHANGED:
        state.call.places[access].replay(value)


def _unstorable(location: Location | None) -> ConversionError:
    return ConversionError(
        "a backward function cannot make this change to Python state inside a graph",
        "It may assign, or append to a list, in an object that is older than the call, if no "
        "backward function reads what it stores.",
        [Site(location)],
    )


def finish() -> BackwardState | None:
    """Check what the backward functions saw against the end of the call."""
    trace, environment = current(), captured()
    uses, state = trace.side_table(_Uses), trace.side_table(_Uses).state
    for place, location in uses.stores.items():
        if place in uses.reads or place in uses.floats:
            raise _unstorable(location)
    for place, access in zip(uses.floats, state.floats.values(), strict=True):
        if not trace.journal.is_pristine(place):
            raise _changed_later(access.location)
    for place, reads in uses.reads.items():
        is_older = environment.has(place.owner)
        for read in reads if not (is_older and trace.journal.is_pristine(place)) else ():
            if read.is_comparable and not is_unchanged(place.get(), read.value):
                raise _changed_later(read.location)
        if is_older:
            state.fixed.append(_access(place, reads[0].location))
    return state if state.floats or state.fixed or state.stored else None


def _changed_later(location: Location | None) -> ConversionError:
    return ConversionError(
        "a backward function reads a variable or an attribute that the call goes on to change",
        "Bind its value: save it on the PyLayer's context, or make it a default argument.",
        [Site(location)],
    )

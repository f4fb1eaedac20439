"""Keeping a trace's writes to older objects from other threads.

Converted code reads and writes through places. So a write need not touch the object: it is kept as
a *draft*, which only this thread's `Place.get` sees. Any other code reads the object itself, and so
the object is *opened* first. From then on its drafts are stored in it, as *loans* that are taken
back when the trace ends.
"""

from __future__ import annotations

import collections
import contextlib
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import paddle

from ...bridge import layers
from ...concurrency import forks, turns
from ...errors import ConversionError
from ...user_code import is_library, module_of
from .. import tensors
from ..state.places import (
    Attribute,
    Contents,
    HeapPlace,
    Order,
    Place,
    class_attribute,
    instance_dict,
    this_thread,
)
from ..state.pytree import CONTAINERS, is_plain_object, leaves, once_each
from ..state.sentinels import MISSING, Opaque
from ..state.trace import Retrace

_LENDERS_TIME = 30.0  # seconds. The other trace may be waiting for this thread.
_UNKNOWN = object()
_NONE: Mapping[HeapPlace, Any] = {}

_live: dict[Drafts, int] = {}  # with the thread of each


@dataclass(slots=True)
class _Loan:
    original: Any  # what to put back
    lent: Any  # what we stored last. Anything else that is found there is another thread's.


class Drafts:
    """The drafts and loans of one trace."""

    def __init__(self, is_older: Callable[[object], bool]) -> None:
        self.before_lending: Callable[[Place], None] = lambda place: None
        self.has_company = False  # whether other threads were alive while it ran
        self._is_older = is_older
        self._drafts: dict[int, dict[HeapPlace, Any]] = {}  # by the id of their holder
        self._loans: dict[HeapPlace, _Loan] = {}
        self._open: set[int | Place] = set()  # the ids of holders, and single places
        self._own: set[int] = set()  # holders that no other thread is known to reach
        self._kept: dict[HeapPlace, Any] = {}  # drafts that are never lent

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Send this thread's writes here for a while, and then take the loans back."""
        outer, this_thread.drafts = this_thread.drafts, self
        _live[self] = threading.get_ident()
        self._look_for_company()
        try:
            yield
        finally:
            self._take_back()
            this_thread.drafts = outer
            del _live[self]

    # Reading and writing

    def get(self, place: HeapPlace) -> object:
        drafts = self._drafts_beside(place)
        if place in drafts:
            return tuple(drafts[place]) if type(place) is Contents else drafts[place]
        if type(place) is Order and self.covers(place):
            self.open(place.owner)
            self._loan(place).lent = _UNKNOWN
        return place.load()

    def set(self, place: HeapPlace, value: object) -> None:
        if place in self._kept:
            self._kept[place] = _editable(place, value)
        elif not self.covers(place):
            self._own.add(id(place.holder))
            place.store(value)
        elif self._is_hidden(place) and not _changes_lookups(place, value):
            drafts = self._drafts.setdefault(id(place.holder), {})
            is_idle = value is MISSING or (type(place) is Contents and place not in drafts)
            if is_idle and place.is_same(value, place.load()):
                drafts.pop(place, None)
            else:
                drafts[place] = _editable(place, value)
        else:
            self.open_place(place)
            self._lend(place, value)

    def insert(self, place: Contents, edit: Callable[[Any], object]) -> None:
        """Have `edit` put items in a list or deque, at a cost that its length does not set."""
        if place in self._kept:
            edit(self._kept[place])
        elif self._is_hidden(place):
            if place not in (drafts := self._drafts.setdefault(id(place.holder), {})):
                drafts[place] = _editable(place, place.load())
            edit(drafts[place])
        else:
            if self.covers(place):
                self.open_place(place)
                loan = self._loans.get(place) or self._loan(place)
                if loan.lent is not _UNKNOWN:
                    edit((loan if len(loan.lent) == len(place.owner) else self._loan(place)).lent)
            edit(place.owner)

    def keep(self, place: HeapPlace, value: object) -> None:
        """Start a draft that is never lent, of a place that nothing reads but `Place.get`."""
        self._kept.setdefault(place, _editable(place, value))

    def is_kept(self, place: Place) -> bool:
        return place in self._kept

    def _drafts_beside(self, place: HeapPlace) -> Mapping[HeapPlace, Any]:
        is_kept = self._kept and place in self._kept
        return self._kept if is_kept else self._drafts.get(id(place.holder), _NONE)

    def covers(self, place: Place) -> bool:
        """True if writes to a place need no other undoing."""
        is_shared = isinstance(place, HeapPlace) and id(place.holder) not in self._own
        return (is_shared and self._is_older(place.owner)) or place in self._kept

    def _is_hidden(self, place: HeapPlace) -> bool:
        """True if a write to this place would be a draft."""
        if id(place.holder) in self._open or place in self._open or not self.covers(place):
            return False
        if type(place) is not Attribute:
            return type(place) is not Order
        owner = place.owner  # A library's own code reads its objects' attributes.
        if isinstance(owner, type):
            return not is_library(module_of(owner))
        return isinstance(owner, paddle.nn.Layer) or is_plain_object(owner)

    def adopt(self, copy: object) -> None:
        """Write straight to an object that has a path, but that only this trace can reach."""
        self._own.update(map(id, holders(copy)))

    def before_edit(self, place: Contents) -> None:
        """Prepare for a change that one of Python's own methods makes to an open container."""
        if self.covers(place):
            self._loan(place).lent = _UNKNOWN

    def after_write(self, place: Place) -> None:
        """Take what a place holds now for this trace's own, which unconverted code has stored."""
        if isinstance(place, HeapPlace) and place in self._loans:
            self._loans[place].lent = _editable(place, place.load())

    # Opening

    def open(self, owner: object) -> None:
        """Let any code see this trace's writes to an object."""
        for holder in holders(owner) if id(owner) not in self._open else ():
            self._open.add(id(holder))
            for place, value in self._drafts.pop(id(holder), {}).items():
                self._lend(place, value)

    def open_place(self, place: Place) -> None:
        self._open.add(place)
        if isinstance(place, HeapPlace) and place in self._drafts.get(id(place.holder), ()):
            self._lend(place, self._drafts[id(place.holder)].pop(place))

    def open_if_dynamic(self, sequence: object) -> None:
        """Open a sequence whose draft has a segment in it, since the object would show none."""
        for items in list(self._drafts.get(id(sequence), _NONE).values()):
            if any(isinstance(item, Opaque) for item in items):
                self.open(sequence)

    def open_all(self) -> None:
        """Open each place that has a draft, for code whose reach is not searched."""
        for place in [place for drafts in self._drafts.values() for place in drafts]:
            self.open_place(place)

    def show(self, value: object) -> None:
        """Prepare for such code to be given a value, as `format` and Paddle's functions are."""
        if any(self._drafts.values()):
            parts = shown_parts(value)
            if any(isinstance(one, paddle.nn.Layer) or is_plain_object(one) for one in parts):
                self.open_all()

    # Loans

    def _lend(self, place: HeapPlace, value: object) -> None:
        if place in self._loans or not place.is_same(value, place.load()):
            loan = self._loan(place)
            place.store(value)
            loan.lent = _UNKNOWN if type(place) is Order else _editable(place, place.load())

    def _loan(self, place: HeapPlace) -> _Loan:
        """The loan of a place, with what other threads have written there since its last use."""
        if place not in self._loans:
            if not isinstance(place.owner, threading.Event):  # It is set for others to see.
                self.before_lending(place)
            self._loans[place] = _Loan(now := place.load(), _editable(place, now))
        loan = self._loans[place]
        if loan.lent is not _UNKNOWN and not place.is_same(now := place.load(), loan.lent):
            if self._look_for_company():
                loan.original = _with_others_write(place, loan, now)
            loan.lent = _editable(place, now)
        return loan

    def is_only_lender(self) -> bool:
        """True if no other thread's trace has values of its own in the user's objects."""
        return not any(one._loans for one, thread in [*_live.items()] if thread != _live[self])

    def start_after_lenders(self, label: str) -> NoReturn:
        """Trace again once they have ended. An op on one of their values would end the process."""
        if turns.wait_until(self.is_only_lender, _LENDERS_TIME):
            raise Retrace
        raise ConversionError(
            f"`{label}` is in use by another thread's trace, which does not end",
            "Make one of the two first calls before the other.",
        )

    def _look_for_company(self) -> bool:
        self.has_company = self.has_company or threading.active_count() > 1
        return self.has_company

    def _take_back(self) -> None:
        self._look_for_company()
        for place in sorted(self._loans, key=lambda place: type(place) is Order):
            place.store(self._loan(place).original)
        self._loans.clear()


def shown_parts(value: object) -> Iterator[object]:
    """The objects whose special methods Python calls when it formats a value."""
    return leaves(value, once_each(lambda part: isinstance(part, (*CONTAINERS, BaseException))))


def holders(owner: object) -> list[object]:
    """An object, and the dicts that hold its attributes."""
    if isinstance(owner, type) or not type(owner).__dictoffset__:
        return [owner]
    own = instance_dict(owner)
    tables = layers.TABLES if isinstance(owner, paddle.nn.Layer) else ()
    return [owner, own, *(own[name] for name in tables if name in own)]


def _editable(place: HeapPlace, value: Any) -> Any:
    """A place's value, with contents in a container that takes the same edits as their owner."""
    if type(place) is not Contents:
        return value
    is_deque = isinstance(place.owner, collections.deque)
    return collections.deque(value, place.owner.maxlen) if is_deque else list(value)


def _changes_lookups(place: HeapPlace, value: object) -> bool:
    """True for a write that Python's own lookups must see, as one of a method is."""
    if type(place) is not Attribute:
        return False
    if not isinstance(place.owner, type):
        return _is_method(class_attribute(type(place.owner), place.key))
    is_deleted = value is MISSING and place.load() is not MISSING
    return is_deleted or _is_method(value) or _is_method(class_attribute(place.owner, place.key))


def _is_method(member: object) -> bool:
    return hasattr(type(member), "__get__") and type(member) is not types.MemberDescriptorType


def _with_others_write(place: HeapPlace, loan: _Loan, now: Any) -> object:
    """What a place would hold without its loan, given that it has changed to `now`."""
    if type(place) is Contents:
        kept, added = now[: len(loan.lent)], now[len(loan.lent) :]
        if not place.is_same(kept, loan.lent):
            return loan.original
        return (*loan.original, *(one for one in added if not _is_traced(one)))
    return loan.original if _is_traced(now) else now


def _is_traced(value: object) -> bool:
    parts = leaves(value, once_each(lambda part: isinstance(part, CONTAINERS)))
    return any(tensors.is_staged(part) or isinstance(part, Opaque) for part in parts)


def _take_back_others() -> None:
    for drafts, thread in list(_live.items()):
        if thread != threading.get_ident():
            drafts._take_back()
            del _live[drafts]


forks.in_child(_take_back_others)

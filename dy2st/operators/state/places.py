"""The places that Python code can write to, each with a way to read and restore it.

A *place* is a variable, an attribute, a dict's item, a list's contents or the like. The journal
logs writes by place, and a staged `if` or loop merges values by place. A place that does not exist
reads as MISSING, and setting it to MISSING deletes it.
"""

from __future__ import annotations

import collections
import operator
import threading
import types
from collections.abc import Hashable, Iterable
from typing import Any, Protocol

import paddle

from ...bridge import layers, recorder
from .graph_value import Value
from .sentinels import MISSING


class Place:
    """One changeable part of `owner`. `get` and `set` run none of the user's special methods."""

    __slots__ = ("_identity", "key", "owner")

    def __init__(self, owner: Any, key: Any = None) -> None:
        self.owner, self.key = owner, key
        self._identity = (type(self), id(owner), key)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self._identity == other._identity

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def replay(self, value: Any) -> None:
        """Write a real value after a run, the way eager code would have."""
        self.set(value)

    def is_same(self, first: Any, second: Any) -> bool:
        """Compare two of this place's values by identity, or their items if it has several."""
        if type(self) is Contents or type(self) is Order:
            return len(first) == len(second) and all(map(operator.is_, first, second))
        return first is second

    def label(self, owner: str) -> str:
        """The place as the user would spell it, given the spelling of its owner."""
        return owner


class HeapPlace(Place):
    """A place in Python's own objects. `load` and `store` reach past a trace's drafts."""

    __slots__ = ()

    @property
    def holder(self) -> object:
        """The object that has the value in it: the owner, or the dict of its attributes."""
        return self.owner

    def get(self) -> Any:
        return drafts.get(self) if (drafts := this_thread.drafts) else self.load()

    def set(self, value: Any) -> None:
        drafts.set(self, value) if (drafts := this_thread.drafts) else self.store(value)

    def replay(self, value: Any) -> None:
        self.store(value)

    def load(self) -> Any:
        raise NotImplementedError

    def store(self, value: Any) -> None:
        raise NotImplementedError


class DraftTable(Protocol):
    """Where a trace keeps its writes from other threads. `capture` implements it."""

    def get(self, place: HeapPlace) -> object: ...

    def set(self, place: HeapPlace, value: object) -> None: ...


class _ThisThread(threading.local):
    drafts: DraftTable | None = None


this_thread = _ThisThread()


class Cell(HeapPlace):
    """A closure cell, which holds a variable that functions share. The key is its name."""

    __slots__ = ()

    def load(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return MISSING

    def store(self, value: object) -> None:
        if value is MISSING:
            del self.owner.cell_contents
        else:
            self.owner.cell_contents = value

    def label(self, owner: str) -> str:
        return str(self.key)


class Item(HeapPlace):
    """One key of a dict. A global is an item of its module's dict."""

    __slots__ = ()

    def load(self) -> object:
        return dict.get(self.owner, self.key, MISSING)

    def store(self, value: object) -> None:
        base = dict_base(self.owner)
        if value is not MISSING:
            base.__setitem__(self.owner, self.key, value)
        elif dict.__contains__(self.owner, self.key):
            base.__delitem__(self.owner, self.key)

    def label(self, owner: str) -> str:
        return f"{owner}[{self.key!r}]" if owner else str(self.key)


class Order(HeapPlace):
    """The order of a dict's keys, which putting a deleted one back would change."""

    __slots__ = ()

    def load(self) -> tuple[Hashable, ...]:
        return tuple(dict_base(self.owner).keys(self.owner))

    def store(self, value: Iterable[Hashable]) -> None:
        keys = tuple(key for key in value if dict.__contains__(self.owner, key))
        for key in keys if self.load()[-len(keys) :] != keys else ():
            item = Item(self.owner, key)
            kept = item.load()
            item.store(MISSING)
            item.store(kept)


class Attribute(HeapPlace):
    """An attribute that an object itself holds: in its dict, in a slot, or in a Layer's tables."""

    __slots__ = ("table",)

    def __init__(self, owner: object, key: str) -> None:
        super().__init__(owner, key)
        self.table: dict[str, object] | None = None
        is_slot = type(class_attribute(type(owner), key)) is types.MemberDescriptorType
        if not is_slot and not isinstance(owner, type):
            own, name = instance_dict(owner), layers.table_holding(owner, key)
            self.table = own[name] if name else own
            self._identity = (Item, id(self.table), key)  # `vars(owner)[key]` is the same place

    @property
    def holder(self) -> object:
        return self.owner if self.table is None else self.table

    def load(self) -> object:
        if self.table is not None:
            return self.table.get(self.key, MISSING)
        if isinstance(self.owner, type):
            return self.owner.__dict__.get(self.key, MISSING)
        try:
            return object.__getattribute__(self.owner, self.key)
        except AttributeError:
            return MISSING

    def store(self, value: object) -> None:
        base: Any = type if isinstance(self.owner, type) else object
        if self.table is not None:
            Item(self.table, self.key).store(value)
        elif value is not MISSING:
            base.__setattr__(self.owner, self.key, value)
        elif self.load() is not MISSING:
            base.__delattr__(self.owner, self.key)

    def replay(self, value: object) -> None:
        if self.key == "_flag" and isinstance(self.owner, threading.Event):
            self.owner.set() if value else self.owner.clear()  # That wakes those who wait.
        elif value is MISSING or not isinstance(self.owner, paddle.nn.Layer):
            self.store(value)
        else:
            paddle.nn.Layer.__setattr__(self.owner, self.key, value)

    def label(self, owner: str) -> str:
        return f"{owner}.{self.key}"


class Contents(HeapPlace):
    """All of a list, deque or set, as a tuple; or a list's items from position `key` on."""

    __slots__ = ()

    def load(self) -> tuple[object, ...]:
        items = tuple(_sequence_base(self.owner).__iter__(self.owner))
        return items[self.key :]

    def store(self, value: Iterable[object]) -> None:
        base = _sequence_base(self.owner)
        if base is list:
            list.__setitem__(self.owner, slice(self.key, None), value)
        else:
            base.clear(self.owner)
            (base.update if base is set else base.extend)(self.owner, value)

    def replay(self, value: Iterable[object]) -> None:
        if self.key is None:
            self.store(value)
        else:
            list.extend(self.owner, value)


class Binding(Place):
    """The variable that a graph value stands for, which `reshape_` and the like change."""

    __slots__ = ()

    def get(self) -> Value:
        active = recorder.active()
        assert active
        value: Value = active.value(active.var(self.owner), stop_gradient=self.owner.stop_gradient)
        return value

    def set(self, value: Value) -> None:
        active = recorder.active()
        assert active
        active.rebind(self.owner, active.var(value), quietly=True)
        self.owner.stop_gradient = value.stop_gradient


class Untracked(Place):
    """State that can be neither read nor put back, such as an iterator's. The key says what."""

    __slots__ = ()

    def get(self) -> object:
        return None

    def set(self, value: object) -> None:
        pass


def class_attribute(cls: type, name: str) -> Any:
    """What a class or one of its bases holds under a name, with no descriptor run."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def is_data_descriptor(value: object) -> bool:
    """True for a class's member, other than a slot, that takes over writes to its name."""
    kind = type(value)
    can_change = hasattr(kind, "__set__") or hasattr(kind, "__delete__")
    return can_change and kind is not types.MemberDescriptorType


def instance_dict(owner: object) -> dict[str, Any]:
    """An object's own `__dict__`, found without running its code. It is empty if there is none."""
    if isinstance(owner, threading.local):
        return owner.__dict__
    try:
        table: dict[str, object] = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return {}
    return table


def dict_base(owner: object) -> Any:
    """The built-in class whose methods reach a dict's items without running a subclass's."""
    return collections.OrderedDict if isinstance(owner, collections.OrderedDict) else dict


def _sequence_base(owner: object) -> Any:
    return next(base for base in (list, set, collections.deque) if isinstance(owner, base))

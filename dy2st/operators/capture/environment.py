"""The captured environment: the objects older than the call, and what a trace read of them.

To *capture* a value is to record the access path that led to it, with an assumption that the
program's guard will check on later calls. An immutable value must be equal, and a tensor becomes an
input of the graph. A container or plain object need only have the same type and the parts that were
read, so replacing it by a like one causes no new trace.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import enum
import functools
import gc
import types
import weakref
from collections.abc import Callable, Hashable, ItemsView, Iterator, KeysView, ValuesView
from typing import Any, TypeGuard

import numpy as np
import paddle

from ...bridge import layers
from ...bridge.recorder import Recorder
from ...ir import TensorType
from ...ir.dtypes import NUMBER_DTYPES
from ...user_code import is_library
from .. import tensors
from ..state.access_paths import AccessPath, Assumption, RetraceHints, Step, Test
from ..state.graph_value import Value
from ..state.journal import Journal, restore
from ..state.places import (
    Attribute,
    Cell,
    Contents,
    HeapPlace,
    Item,
    Place,
    class_attribute,
    dict_base,
    instance_dict,
    is_data_descriptor,
)
from ..state.pytree import (
    CONTAINERS,
    flatten_one_level,
    is_immutable,
    is_plain_object,
    same,
)
from ..state.sentinels import (
    BINARY_OPERATORS,
    MISSING,
    ORDERINGS,
    UNARY_OPERATORS,
    UNCHANGED,
    Opaque,
)
from ..state.trace import Retrace, current
from .buffers import bytes_of, is_image
from .copies import ArgumentCopies
from .counters import LARGEST_COUNTER, is_countable
from .drafts import Drafts, shown_parts
from .inputs import Inputs
from .reachability import Search, reads_its_frame, unrouted_reads

# Python calls these itself, unconverted, so what they read of an object goes unseen.
_IMPLICIT = [f"__{name}__" for name in (*BINARY_OPERATORS, *ORDERINGS, *UNARY_OPERATORS)]
_IMPLICIT += ["__radd__", "__rmul__", "__float__", "__int__", "__index__", "__array__", "keys"]
# It may call these too, as when it iterates by index.
_OF_COLLECTIONS = ("__getitem__", "__iter__", "__next__", "__len__", "__contains__")
_WINDOWS = (types.MappingProxyType, KeysView, ValuesView, ItemsView)
_BY_TYPE = (paddle.Tensor, paddle.nn.Layer, np.ndarray, *CONTAINERS)


class Environment:
    """The captured objects of one trace, with its assumptions and its graph's inputs."""

    def __init__(self, recorder: Recorder, journal: Journal, hints: RetraceHints) -> None:
        self.assumptions: list[Assumption] = []
        # For each `paddle.grad`, the inputs that it reaches and those that it is asked about.
        self.unrelated: list[tuple[list[AccessPath], list[AccessPath]]] = []
        self.inputs = Inputs(self, recorder, journal)
        # The objects that the guard hands on, for results and write-backs.
        self.fetched: dict[AccessPath, int] = {}
        self.library_names: dict[tuple[Any, str], None] = {}  # each with its module or class
        self.hints = hints
        self.watcher: Callable[[Place], None] | None = None
        self.drafts = Drafts(self.has)
        self.copies = ArgumentCopies(hints, self.drafts)
        self._journal = journal
        self._paths: dict[int, tuple[object, AccessPath]] = {}
        self._read: dict[Place, object] = {}
        self._guarded: set[int] = set()
        self._compared: set[int] = set()  # those whose raw memory is guarded
        self._originals: dict[int, dict[Hashable, object]] = {}
        self._tails: dict[int, int] = {}
        self._replaced: dict[Place, object] = {}
        self._opened: dict[int, object] = {}  # by `open_contents`
        self._is_only_guarding = False

    def has(self, value: object) -> bool:
        """True if `value` existed before the call, and the trace has found a path to it."""
        return id(value) in self._paths

    def path(self, value: object) -> AccessPath:
        return self._paths[id(value)][1]

    def objects(self) -> Iterator[tuple[object, AccessPath]]:
        return iter(self._paths.values())

    def assume(self, path: AccessPath, test: Test, expected: object = None) -> None:
        self.assumptions.append(Assumption(path, test, expected))

    def register(self, value: object, path: AccessPath) -> None:
        """Record the path to an object, unless it has one, and assume nothing."""
        self.copies.check_not_copied(value)
        self._paths.setdefault(id(value), (value, path))

    def add_root(self, value: object, label: str) -> None:
        """Register an object that the guard holds directly, such as a class or a module's dict."""
        self.register(value, AccessPath(Step.OBJECT, value, label))

    # Reading

    def read(self, place: Place, *, shadowing: bool = False) -> Any:
        """Read a place, and capture its value if that dates from before the call.

        `shadowing` says that the owner's class has this attribute too. If the owner lacks it, the
        guard then only has to check that it still does.
        """
        if self.watcher:
            self.watcher(place)
        if not self.has(place.owner) or not self._journal.is_pristine(place):
            return place.get()
        return self.original(place, place.get(), shadowing)

    @contextlib.contextmanager
    def watched(self, watcher: Callable[[Place], None] | None) -> Iterator[None]:
        """Tell `watcher` of each place that the enclosed code reads."""
        outer, self.watcher = self.watcher, watcher
        try:
            yield
        finally:
            self.watcher = outer

    def original(self, place: Place, value: object, shadowing: bool = False) -> Any:
        """Capture, once, the value that a place had before the call."""
        if place not in self._read:
            if value is MISSING and shadowing:
                if getattr(place, "table", None) is not None and hasattr(place.owner, "__dict__"):
                    self.assume(self.path(place.owner).attribute("__dict__"), Test.LACKS, place.key)
                self._read[place] = value
            else:
                self._read[place] = self.capture(self.path_to(place, value), value)
        return self._read[place]

    def unchanged(self, place: Place) -> object:
        """The value at a place, or UNCHANGED where reading it would add an assumption."""
        if self.has(place.owner) and self._journal.is_pristine(place):
            if isinstance(place, (Attribute, Item, Cell)):
                return self._read.get(place, UNCHANGED)
        return place.get()

    def has_read(self, place: Place) -> bool:
        return place in self._read

    def is_as_read(self, place: Place) -> bool:
        """True if a place holds what the guard will have found there, so needs no write-back."""
        if place not in self._read or isinstance(place, Contents):
            return False
        now, read = place.get(), self._read[place]
        return now is read or (is_immutable(read) and same(now, read))

    def path_to(self, place: Place, value: object = MISSING) -> AccessPath:
        """The cheapest path to a place that holds `value`."""
        owner = self.path(place.owner)
        label = place.label(owner.label)
        if isinstance(place, Cell):
            if value is MISSING:
                return AccessPath(Step.CELL, None, label, owner)
            return AccessPath(Step.ATTRIBUTE, "cell_contents", label, owner)
        if isinstance(place, Item):
            exact = value is not MISSING and type(place.owner) is dict
            return AccessPath(Step.INDEX if exact else Step.ITEM, place.key, label, owner)
        if table := layers.table_holding(place.owner, place.key):
            if value is not MISSING:
                return AccessPath(Step.INDEX, place.key, label, owner.attribute(table))
        if isinstance(place.owner, type):
            found = Step.CLASS_MEMBER if value is MISSING else Step.INDEX
            parent = owner if value is MISSING else owner.attribute("__dict__")
            return AccessPath(found, place.key, label, parent)
        direct = value is not MISSING and place.key.isidentifier() and table is None
        direct &= not is_data_descriptor(class_attribute(type(place.owner), place.key))
        return AccessPath(Step.ATTRIBUTE if direct else Step.ANY_ATTRIBUTE, place.key, label, owner)

    def capture(self, path: AccessPath, value: object) -> Any:
        """Guard the value at the end of a path, and return what the trace should use for it."""
        if type(value) in weakref.ProxyTypes:
            referent = value.__repr__.__self__  # type: ignore[attr-defined]
            return self.capture(path.attribute("__repr__").attribute("__self__"), referent)
        if is_immutable(value):
            if is_countable(value) and path.identity in self.hints.counters:
                kind = TensorType(NUMBER_DTYPES[type(value)], ())
                counter = tensors.Scalar(self.inputs.add(path, value, kind))
                if type(value) is int:
                    self.assume(path, Test.SMALL, LARGEST_COUNTER)
                return counter
            self.assume(path, Test.EQUAL, value)
        elif isinstance(value, (Value, Opaque)):
            # Unconverted code made its owner during this trace, or another trace has lent it.
            if isinstance(value, Value) and not self.drafts.is_only_lender():
                if not current().recorder.has_made(value):
                    self.drafts.start_after_lenders(path.label)
        elif self.has(value) and not isinstance(value, tuple):
            self.assume(path, Test.ALIAS, self.path(value))
        elif isinstance(value, _BY_TYPE) or is_plain_object(value):
            self.register(value, path)
            self.assume(path, Test.TYPE, type(value))
            if isinstance(value, collections.deque):
                self.assume(path.attribute("maxlen"), Test.EQUAL, value.maxlen)
            if self.hints.eval_mode and isinstance(value, paddle.nn.Layer):
                for layer in value.sublayers(include_self=True):
                    if (mode := Attribute(layer, "training")) not in self._replaced:
                        self.replace(mode, False)
            if isinstance(value, tuple):
                self._guarded.discard(id(value))
                self._guard_contents(value, path)
            elif is_plain_object(value) and self._may_be_read_unseen(value):
                with self.watched(None), self.only_guarding(_is_only_read_by_operators(value)):
                    Search(self, spares_large=not _has_implicit_methods(value)).explore([value])
            elif is_plain_object(value) and not _is_only_read_by_operators(value):
                self.drafts.open(value)
        else:
            return self._capture_by_parts(path, value)
        return value

    def _may_be_read_unseen(self, value: object) -> bool:
        """Any plain object is taken to be, unless `in_python` needs some left unguarded."""
        return not self.hints.calls_python or _has_implicit_methods(value)

    def _capture_by_parts(self, path: AccessPath, value: Any) -> object:
        """Guard methods, partials, slices and closure arguments by their fields.

        A caller may make those afresh for each call. Other objects are guarded by identity.
        """
        if isinstance(value, types.MethodType):
            parts = ["__func__", "__self__"]
        elif isinstance(value, functools.partial):
            parts = ["func", "args", "keywords"]
        elif type(value) is slice:
            parts = ["start", "stop", "step"]
        elif type(value) is types.FunctionType and path.is_argument and "<" in value.__qualname__:
            parts = ["__code__", "__defaults__", "__kwdefaults__"]
        else:
            return self._capture_by_identity(path, value)
        self.register(value, path)
        self.assume(path, Test.TYPE, type(value))
        for name in parts:
            self.guard_contents(self.capture(path.attribute(name), getattr(value, name)))
        if "__code__" in parts:
            for position, cell in enumerate(value.__closure__ or ()):
                self.register(cell, path.attribute("__closure__").index(position))
        return value

    def _capture_by_identity(self, path: AccessPath, value: object) -> object:
        self.assume(path, Test.IS, value)
        if value is MISSING:
            return value
        self.add_root(value, path.label)
        if isinstance(value, _WINDOWS):
            for mapping in gc.get_referents(value):
                self.add_root(mapping, path.label)
                self.guard_contents(mapping)
        elif _is_method_in_c(value):
            self.capture(path.attribute("__self__"), value.__self__)
        elif isinstance(value, enum.Enum) and not is_immutable(value._value_):
            self.capture(path.attribute("_value_"), value._value_)
        return value

    def guard_contents(self, value: object) -> None:
        """Guard all the items of a captured container or buffer, before code uses it unseen."""
        if not self._is_only_guarding and self.has(value):
            self.open_contents(value)
        if self.watcher and isinstance(value, CONTAINERS) and not isinstance(value, tuple):
            is_dict = isinstance(value, dict)
            for place in [Item(value, key) for key in value] if is_dict else [Contents(value)]:
                self.watcher(place)
        if id(value) in self._paths and isinstance(value, (np.ndarray, *CONTAINERS)):
            self._guard_contents(value, self.path(value))
        elif id(value) in self._paths and not is_image(value):
            self.guard_memory(value)

    def open_contents(self, value: object) -> None:
        """Open a container, and those in it. Anything else stays as it is."""
        if isinstance(value, CONTAINERS) and id(value) not in self._opened:
            self._opened[id(value)] = value
            self.drafts.open(value)
            pieces = flatten_one_level(value)
            for item in pieces[1] if pieces else ():
                self.open_contents(item)

    def open(self, value: object) -> None:
        """Let code that is about to read an object, or a place, see the trace's writes to it."""
        if self._is_only_guarding:
            return
        if isinstance(value, Place):
            self.drafts.open_place(value)
        else:
            self.drafts.open(value)

    @contextlib.contextmanager
    def only_guarding(self, is_so: bool = True) -> Iterator[None]:
        """Guard without opening, where no code is about to read what is guarded."""
        outer, self._is_only_guarding = self._is_only_guarding, is_so
        try:
            yield
        finally:
            self._is_only_guarding = outer

    def guard_memory(self, value: object) -> None:
        """Guard the bytes of a captured buffer or image. Any other object has none."""
        if not self.has(value) or id(value) in self._compared:
            return
        if not isinstance(value, _BY_TYPE) and (contents := bytes_of(value)) is not None:
            self._compared.add(id(value))
            path = self.path(value)
            self.assume(AccessPath(Step.LOOKUP, bytes_of, path.label, path), Test.EQUAL, contents)

    def is_unread(self, container: object) -> bool:
        """True for a captured container that the trace has neither changed nor guarded whole."""
        known = (self._guarded, self._compared, self._tails, self._originals)
        is_known = any(id(container) in ids for ids in known)
        return self.has(container) and not is_known and self.watcher is None

    def _guard_contents(self, value: Any, path: AccessPath) -> None:
        if id(value) in self._guarded:
            return
        if id(value) in self._tails:
            self.hints.whole_lists.add(path.identity)
            raise Retrace
        self._guarded.add(id(value))
        if isinstance(value, dict):
            self._guard_dict(value, path)
        elif isinstance(value, (set, np.ndarray)):
            self.assume(path, Test.EQUAL, copy.copy(value))
            if isinstance(value, np.ndarray) and value.dtype == object:
                for n, item in enumerate(value.flat):
                    if not is_immutable(item):
                        self.guard_contents(self.capture(path.attribute("flat").index(n), item))
        elif type(value) is list and self._are_constants(path, dict(enumerate(value))):
            self.assume(path, Test.EQUAL, list(value))
        else:
            self.assume(path, Test.LENGTH, len(value))
            items = [self.capture(path.index(n), item) for n, item in enumerate(value)]
            if not isinstance(value, tuple):
                self.replace(Contents(value), tuple(items))
            for item in items:
                self.guard_contents(item)

    def _guard_dict(self, value: dict[Any, object], path: AccessPath) -> None:
        items = self._originals.get(id(value), dict(dict_base(value).items(value)))
        if not items:
            self.assume(path, Test.EMPTY)
        elif (
            type(value) is dict and is_immutable(tuple(items)) and self._are_constants(path, items)
        ):
            self.assume(path, Test.EQUAL, items)
        else:
            self.assume(path, Test.KEYS, list(items))
            for key, item in items.items():
                met = self.original(place := Item(value, key), item)
                if met is not item and self._journal.is_pristine(place):
                    self.replace(place, met)
                self.guard_contents(met)

    def _are_constants(self, path: AccessPath, items: dict[Any, object]) -> bool:
        counters = self.hints.counters
        if counters and any((*path.identity, key) in counters for key in items):
            return False
        return all(map(is_immutable, items.values()))

    def guard_reachable(self, *values: object) -> list[Place]:
        """Guard all that unconverted code could read from `values`, and list those places."""
        return Search(self).explore(values)

    def show(self, value: object) -> None:
        """Prepare for `format` or one of Paddle's functions to call a value's special methods."""
        self.drafts.show(value)
        parts = shown_parts(value)
        if objects := [one for one in parts if self.has(one) and is_plain_object(one)]:
            with self.only_guarding():
                self.guard_reachable(*objects)

    def hand_over(self, *values: object) -> None:
        """Prepare for code that may keep what it reaches from `values`, or ask for its `id`."""
        if self.copies.ids and Search(self).reaches(values, self.copies.ids):
            self.copies.give_up()

    def expose(self, place: Place) -> object:
        """Read a place on behalf of unconverted code, and put a counter's graph value there."""
        self.open(place)
        found = self.read(place)
        if isinstance(found, tensors.Scalar) and self._journal.is_pristine(place):
            self.replace(place, found)
        return found

    def guard_identity(self, value: object) -> None:
        """Assume the very same object on later calls, as a use as a dict's key requires."""
        if isinstance(value, tuple):
            for item in value:
                self.guard_identity(item)
        elif self.copies.as_given(value) is not value:
            self.copies.give_up()
        elif self.has(value):
            self.assume(self.path(value), Test.IS, value)
            self.guard_reachable(value)

    def compare_identity(self, first: object, second: object) -> bool:
        """Evaluate `first is second`, and guard the answer if both are captured."""
        if first is not second and self.has(first) and self.has(second):
            if type(first) is type(second):
                self.assume(self.path(first), Test.DISTINCT, self.path(second))
        return first is second

    def note_library_name(self, namespace: object, name: str) -> None:
        """Have the guard see a patch to a function or constant of a library.

        The guard takes the value after the trace, when the patches made during it are off again.
        """
        self.library_names[namespace, name] = None

    def capture_function(self, function: types.FunctionType) -> None:
        """Capture the globals, cells, code and defaults of a function defined before the call."""
        self.add_root(function.__globals__, "")
        for cell in function.__closure__ or ():
            self.add_root(cell, "")
        if is_library(function.__globals__.get("__name__")) or id(function) in self._guarded:
            return
        self._guarded.add(id(function))
        self.add_root(function, function.__qualname__)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            self.guard_contents(
                self.capture(self.path(function).attribute(name), getattr(function, name))
            )
        if reads_its_frame(function):
            for cell in function.__closure__ or ():
                self.drafts.open(cell)
        for place in unrouted_reads(function):
            self.add_root(place.owner, place.owner.get("__name__", ""))
            self.guard_reachable(self.expose(place))

    # Writing

    def fetch(self, path: AccessPath) -> int:
        """Have the guard hand on the object at a path, and return its position among those."""
        return self.fetched.setdefault(path, len(self.fetched))

    def before_write(self, place: Place) -> None:
        """Keep a captured dict's items as they were, since those are what a guard will see."""
        table = place.table if isinstance(place, Attribute) else place.owner
        if isinstance(table, dict) and self.has(place.owner) and id(table) not in self._originals:
            self._originals[id(table)] = dict(dict_base(table).items(table))

    def before_call(self, place: Place) -> object:
        """The value that a place had before the call, now counted as read."""
        return self.original(place, self._journal.first_value(place))

    def appendable(self, items: list[object]) -> Contents:
        """The place to log an append under. A list that is never read needs no assumption."""
        if self.has(items) and id(items) not in self._guarded:
            if self.path(items).identity not in self.hints.whole_lists:
                tail = Contents(items, self._tails.setdefault(id(items), len(items)))
                self.drafts.keep(tail, ())
                return tail
            with self.only_guarding():
                self.guard_contents(items)
        return Contents(items)

    def replace(self, place: Place, value: object) -> None:
        """Store what the trace uses for a value in that value's place, until `put_back`."""
        self._replaced.setdefault(place, place.get())
        self._read[place] = value
        place.set(value)

    def originals(self, owner: object) -> dict[Place, object]:
        """What `replace` has taken out of an object."""
        return {place: old for place, old in self._replaced.items() if place.owner is owner}

    def was_written(self, mapping: dict[Any, object]) -> bool:
        return id(mapping) in self._originals

    def has_guarded(self, value: object) -> bool:
        return id(value) in self._guarded

    def mark_guarded(self, value: object) -> None:
        self._guarded.add(id(value))

    def put_back(self) -> None:
        """Undo the writes to the user's objects that are neither drafts nor loans."""
        written = self._journal.outermost.before.items()
        older = {place: old for place, old in written if self.has(place.owner)}
        for values in (older, self._replaced):
            restore({place: old for place, old in values.items() if not self.drafts.covers(place)})

    def is_overwritten(self) -> bool:
        """True if a place that the trace wrote to has changed since. Appends never clash."""
        for place, before in self._journal.outermost.before.items():
            if isinstance(place, HeapPlace) and self.has(place.owner):
                if type(place) is not Contents or place.key is None:
                    now = type(place)(self.copies.as_given(place.owner), place.key).load()
                    if not place.is_same(now, self._replaced.get(place, before)):
                        return True
        return False

    def own_dict(self, owner: object) -> dict[str, object]:
        """Evaluate `vars(owner)`, and give the dict a path if its owner has one."""
        table: dict[str, object] = instance_dict(owner)
        self.drafts.open(owner)
        if self.has(owner):
            self.register(table, self.path(owner).attribute("__dict__"))
        return table


def captured() -> Environment:
    """The captured environment of the running trace."""
    environment = current().environment
    assert isinstance(environment, Environment)
    return environment


def _has_implicit_methods(value: object) -> bool:
    bases = [base for base in type(value).__mro__[:-1] if base is not types.SimpleNamespace]
    return any(name in _IMPLICIT for base in bases for name in vars(base))


def _is_only_read_by_operators(value: object) -> bool:
    """True if Python calls none of a plain object's special methods behind the operators' back."""
    return not _has_implicit_methods(value) and not any(
        hasattr(type(value), name) for name in _OF_COLLECTIONS
    )


def _is_method_in_c(value: object) -> TypeGuard[types.BuiltinMethodType]:
    """True for `table.get`. A function in C has a `__self__` too, of which it is no method."""
    is_bound = isinstance(value, (types.BuiltinMethodType, types.MethodWrapperType))
    return is_bound and hasattr(type(value.__self__), value.__name__)  # type: ignore[attr-defined]

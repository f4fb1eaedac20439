"""The captured environment: the objects older than the call, and what a trace read of them.

To *capture* a value is to record the access path that led to it, with an assumption that the
program's guard will check on later calls. `kinds` says what is assumed of each kind of value, and
`contents` what is assumed of a container that is used whole.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...bridge import layers
from ...bridge.recorder import Recorder
from ..state.access_paths import AccessPath, Assumption, RetraceHints, Step, Test
from ..state.journal import Journal, restore
from ..state.places import (
    Attribute,
    Cell,
    Contents,
    HeapPlace,
    Item,
    Place,
    class_attribute,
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
    MISSING,
    UNCHANGED,
)
from ..state.trace import current
from . import kinds
from .buffers import is_image
from .contents import ContentGuards
from .copies import ArgumentCopies
from .counters import is_counter
from .drafts import Drafts, shown_parts
from .inputs import Inputs
from .reachability import Search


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
        self.contents = ContentGuards(self, journal)
        self._journal = journal
        self._paths: dict[int, tuple[object, AccessPath]] = {}
        self._read: dict[Place, object] = {}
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

    def capture_function(self, function: types.FunctionType) -> None:
        """Capture the globals, cells, code and defaults of a function defined before the call."""
        kinds.capture_function(self, function)

    def capture(self, path: AccessPath, value: object) -> Any:
        """Guard the value at the end of a path, and return what the trace should use for it."""
        return kinds.capture(self, path, value)

    def guard_contents(self, value: object) -> None:
        """Guard all the items of a captured container or buffer, before code uses it unseen."""
        if not self._is_only_guarding and self.has(value):
            self.open_contents(value)
        if self.watcher and isinstance(value, CONTAINERS) and not isinstance(value, tuple):
            is_dict = isinstance(value, dict)
            for place in [Item(value, key) for key in value] if is_dict else [Contents(value)]:
                self.watcher(place)
        if id(value) in self._paths and isinstance(value, (np.ndarray, *CONTAINERS)):
            self.contents.guard(value, self.path(value))
        elif id(value) in self._paths and not is_image(value):
            self.contents.guard_memory(value)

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
        if is_counter(found) and self._journal.is_pristine(place):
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

    def id_of(self, value: object) -> int:
        """Evaluate `id(value)`, and assume the very same object if it is captured."""
        self.hand_over(value)
        if self.has(value):
            self.assume(self.path(value), Test.IS, value)
        return id(value)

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

    # Writing

    def fetch(self, path: AccessPath) -> int:
        """Have the guard hand on the object at a path, and return its position among those."""
        return self.fetched.setdefault(path, len(self.fetched))

    def before_call(self, place: Place) -> object:
        """The value that a place had before the call, now counted as read."""
        return self.original(place, self._journal.first_value(place))

    def replace(self, place: Place, value: object) -> None:
        """Store what the trace uses for a value in that value's place, until `put_back`."""
        self._replaced.setdefault(place, place.get())
        self._read[place] = value
        place.set(value)

    def has_replaced(self, place: Place) -> bool:
        return place in self._replaced

    def originals(self, owner: object) -> dict[Place, object]:
        """What `replace` has taken out of an object."""
        return {place: old for place, old in self._replaced.items() if place.owner is owner}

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

"""How a call reaches the objects around it, and what a trace assumed of them.

An *access path* leads from an argument or a fixed object to a value, as in `self.layers[0].bias`.
An *assumption* is a test of the value at the end of a path. A program's guard is its assumptions,
compiled to Python from the templates in `Step` and `Test`.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import paddle

from ...errors import Location
from ...ir import Input, TensorType, Var


class Step(enum.Enum):
    """The kinds of step along a path, each with the Python expression that takes it."""

    ARGUMENT = "args[{key}]"
    KEYWORD = "kwargs[{key}]"
    OBJECT = "{key}"
    ATTRIBUTE = "{parent}.{name}"
    ANY_ATTRIBUTE = "Attribute({parent}, {key}).get()"
    CLASS_MEMBER = "{parent}.__dict__.get({key}, MISSING)"
    INDEX = "{parent}[{key}]"
    ITEM = "dict_get({parent}, {key}, MISSING)"
    CALL = "call_again({parent}, {key})"
    APPLY = "{key}({parent})"
    LOOKUP = "call_again({key}, [{parent}])"
    CELL = "Cell({parent}).get()"


@dataclass(frozen=True, eq=False)
class AccessPath:
    """One step from a parent path, or a root. `label` spells the whole path as the user would."""

    step: Step
    key: Any
    label: str
    parent: AccessPath | None = None

    @property
    def identity(self) -> tuple[Hashable, ...]:
        """A key that is equal for the same path in another trace."""
        key = id(self.key) if self.step is Step.OBJECT else self.key
        return (*(self.parent.identity if self.parent else ()), key)

    @property
    def is_argument(self) -> bool:
        return self.parent.is_argument if self.parent else self.step is not Step.OBJECT

    @property
    def is_computed(self) -> bool:
        """True if a function gives the value anew for each call, as it does a gradient."""
        is_call = self.step in (Step.APPLY, Step.LOOKUP)
        return is_call or bool(self.parent and self.parent.is_computed)

    def containers(self) -> Iterator[AccessPath]:
        """The paths to the lists and dicts that this path indexes, innermost first."""
        if self.parent:
            if self.step in (Step.INDEX, Step.ITEM):
                yield self.parent
            yield from self.parent.containers()

    def attribute(self, name: str) -> AccessPath:
        return AccessPath(Step.ATTRIBUTE, name, f"{self.label}.{name}", self)

    def index(self, key: Hashable) -> AccessPath:
        return AccessPath(Step.INDEX, key, f"{self.label}[{key!r}]", self)


class Test(enum.Enum):
    """The kinds of assumption, each with the Python expression that is true once it fails."""

    IS = "{value} is not {expected}"
    TYPE = "type({value}) is not {expected}"
    EQUAL = "{value} is not {expected} and not same({value}, {expected})"
    LENGTH = "len({value}) != {expected}"
    KEYS = "not same(list({value}), {expected})"
    EMPTY = "{value}"
    SMALL = "abs({value}) >= {expected}"
    LACKS = "{expected} in {value}"
    ALIAS = "{value} is not {other}"
    DISTINCT = "{value} is {other}"


class Assumption(NamedTuple):
    path: AccessPath
    test: Test
    expected: Any = None  # another path, for ALIAS and DISTINCT


@dataclass(eq=False)
class GraphInput:
    """One input of the graph, fetched by its path on each call."""

    path: AccessPath
    example: Any  # a tensor, an array or a number
    var: Var
    is_passed: bool
    requires_grad: bool = False
    stop_gradient: bool | None = None  # what the traced code sets that flag to
    is_assigned: bool = False  # by `paddle.assign`, which alone gives a leaf a history
    spec: Any = None  # its `TensorSpec`, if it is passed

    @property
    def type(self) -> TensorType:
        return self.var.tensor

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.example, paddle.Tensor)

    def as_input(self) -> Input:
        return Input(self.path.label, self.requires_grad)


@dataclass
class RetraceHints:
    """What a trace learnt too late, and the next attempt knows from its start.

    The sets hold the `identity` of access paths.
    """

    counters: set[tuple[Hashable, ...]] = field(
        default_factory=set
    )  # numbers that a call reads and changes
    whole_lists: set[tuple[Hashable, ...]] = field(
        default_factory=set
    )  # lists that a call appends to and reads
    appended: set[tuple[Hashable, ...]] = field(default_factory=set)  # lists of plain objects
    # The tensors from before the call whose size `while_loop` changes, with those axes.
    resized: dict[tuple[Hashable, ...], set[int]] = field(default_factory=dict)
    arguments_in_place: bool = False  # lists, dicts and dataclasses are not traced as copies
    shared_arguments: bool = False  # a tensor has two names, and a write or a gradient shows it
    # The inputs of `paddle.grad`, by its line and their position, that some path leaves unused.
    maybe_unused: set[tuple[Location | None, int]] = field(default_factory=set)
    # An export traces under `no_grad` until it meets `paddle.grad`. A call has its caller's mode.
    gradients: Literal["as called", "unneeded", "needed"] = "as called"
    eval_mode: bool = False  # every Layer is traced as after `eval()`
    rereads_floats: bool = False  # a backward function has floats as inputs, like counters
    calls_python: bool = False  # a function in `in_python` may change what is not read
    unread: dict[int, bool] = field(default_factory=dict)  # by id; see `capture.unread`
    is_part: bool = False  # Python can stand in, so nothing may happen only while tracing
    # Whether the call gets to the running line, or None if that is unknown. An export has no call.
    gets_here: Callable[[], bool | None] = lambda: True
    widened: Callable[[AccessPath, object, TensorType], TensorType] | None = None  # see `sizes`
    # The only lines where a number may become a tensor, if not all. None is for the result.
    approximations: set[Location | None] | None = None
    constant_counters: bool = False  # the code needs those numbers as Python numbers
    # The lines where NumPy makes a float of run-time numbers, and whether the code needs Python's.
    numpy_floats: dict[Location | None, None] = field(default_factory=dict)
    needs_plain_floats: bool = False
    has_arrays: bool = False  # among the arguments, so that arrays come back as tensors
    arrays: Literal["staged", "constant", "tensors"] = "staged"  # how NumPy arguments are given
    staged_array_files: set[str] = field(default_factory=set)  # see `staging.new_arrays`

    @property
    def has_plain_floats(self) -> bool:
        return self.needs_plain_floats or self.has_arrays

    def may_approximate(self, line: Location | None) -> bool:
        return self.approximations is None or line in self.approximations

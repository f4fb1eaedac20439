"""What a static function converts, and the programs made for it, as the rest of dy2st sees them.

`StaticFunction` is public, so it cannot have these as members. `subject_of` gives them instead.
"""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import paddle
from paddle.static import InputSpec

from .arguments import Arguments, normalise
from .cache import Cache
from .program import Program
from .sizes import GeneralCheck
from .specs import Specs, map_tensors
from .tracer import Tracer


class Description(NamedTuple):
    """The call that a program was traced for, with nothing that keeps a tensor alive."""

    inputs: list[InputSpec]  # one for each tensor that is passed
    captured: list[weakref.ref[paddle.Tensor]]
    call: Arguments  # with the InputSpecs in the place of the tensors


class State:
    """The programs of one function, or of one method on one object."""

    def __init__(self, name: str) -> None:
        self.cache = Cache(name)
        self.descriptions = weakref.WeakKeyDictionary[Program, Description]()
        self.has_warned = False

    @property
    def programs(self) -> list[Program]:
        """The compiled programs, most recently used first."""
        return [entry for entry in self.cache.entries if isinstance(entry, Program)]


@dataclass(frozen=True)
class Subject:
    """A function to trace, with what `to_static` was told of its inputs."""

    function: Callable[..., object]
    instance: tuple[object, ...]  # holds the `self` of a bound method
    input_spec: object
    dynamic_shapes: object
    state: State

    @property
    def name(self) -> str:
        return name_of(self.function)

    @property
    def bound(self) -> Callable[..., object]:
        """The function as its user calls it."""
        return types.MethodType(self.function, *self.instance) if self.instance else self.function

    def specs(self) -> Specs:
        return Specs(self.bound, self.input_spec, self.dynamic_shapes)

    def tracer(self, specs: Specs | None = None) -> Tracer:
        return Tracer(self.function, specs or self.specs(), len(self.instance))

    def arguments(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Arguments:
        """Normalise a call of `bound`, as the tracer and the guards take it."""
        return normalise(self.function, self.instance + args, kwargs)

    def known_inputs(self) -> tuple[object, object]:
        """An `input_spec` and `dynamic_shapes`: as they were given, or else from the last call."""
        if self.input_spec is not None or not (programs := self.state.programs):
            return self.input_spec, self.dynamic_shapes
        call, check = self.state.descriptions[programs[0]].call, programs[0].check
        if isinstance(check, GeneralCheck):  # Nobody asked for its unknown dimensions.
            call = map_tensors(functools.partial(_with_sizes, iter(check.last)), call)
        return self.specs().by_label(*call), self.dynamic_shapes


def _with_sizes(sizes: Iterator[int], spec: object) -> object:
    if not isinstance(spec, InputSpec):
        return spec
    return InputSpec([next(sizes) if n < 0 else n for n in spec.shape], spec.dtype, spec.name)


class Wrapper:
    """The base of `StaticFunction`, by which the layers below it know one."""

    def _subject(self) -> Subject:
        raise NotImplementedError


def subject_of(static: Wrapper) -> Subject:
    return static._subject()


def name_of(function: object) -> str:
    return getattr(function, "__qualname__", type(function).__name__)

"""What a static function tells of itself and of its programs, under the names of `paddle.jit`."""

from __future__ import annotations

import copy
import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import paddle
from paddle.static import InputSpec

from .backends.base import DEFAULT, backend_named
from .bridge import stand_ins
from .bridge.recorder import Value, type_of
from .compilation import Options
from .concurrency import turns
from .errors import ConversionError
from .tracing import races
from .tracing.arguments import Arguments
from .tracing.cache import CacheEntry
from .tracing.program import Program
from .tracing.snapshot import snapshot
from .tracing.specs import map_tensors, tensors_in
from .tracing.subject import Description, Wrapper
from .tracing.tracer import Traced

Runner = Callable[[Sequence[object]], object]  # takes a call's arguments as one list


@dataclass(frozen=True)
class ConcreteProgram:
    """One program of a static function."""

    main_program: paddle.static.Program | None  # the PIR program; None on other backends
    inputs: list[InputSpec]  # an InputSpec for each tensor that is passed
    parameters: list[paddle.Tensor]  # the tensors that it captured when it was traced
    function: Callable[..., Any]
    _static: Described = field(repr=False, compare=False)
    _call: Arguments = field(repr=False, compare=False)

    @functools.cached_property
    def outputs(self) -> list[Value]:
        """A stand-in for each output that a file of this program has."""
        spec = self._static._subject().specs().by_label(*self._call)
        results = snapshot(self._static, spec, warns=False).graph.body.results
        return [stand_ins.output(position, var.tensor) for position, var in enumerate(results)]

    @property
    def startup_program(self) -> paddle.static.Program:
        """An empty program: the parameters have their values already."""
        return paddle.static.Program()

    def __getitem__(self, position: int) -> ConcreteProgram | Runner:
        """Paddle's `get_concrete_program` gives a pair: the program, and what runs it."""
        return (self, self._run)[position]

    def _run(self, args: Sequence[object]) -> object:
        return self._static(*args)


@dataclass(frozen=True)
class FunctionSpec:
    """A function's parameters, and what `to_static` was told of them."""

    dygraph_function: Callable[..., Any]
    args_name: list[str]
    input_spec: object

    @property
    def flat_input_spec(self) -> list[object] | None:
        return None if self.input_spec is None else paddle.utils.flatten(self.input_spec)


class ProgramCache:
    """A view of a static function's programs. A program's key is the call that it is for."""

    def __init__(self, static: Described) -> None:
        self._static, self._state = static, static._subject().state

    def __len__(self) -> int:
        return len(self._state.programs)

    def concrete_programs(self) -> list[ConcreteProgram]:
        """The programs, with the most recently used last."""
        return [self._static._describe(program) for program in reversed(self._state.programs)]

    def last(self) -> tuple[Arguments, ConcreteProgram]:
        """The key and the program of the last call."""
        if not (programs := self.concrete_programs()):
            raise ValueError("the cache is empty: call the function first")
        return programs[-1]._call, programs[-1]

    def clear(self) -> None:
        self._state.cache.entries = ()


class Described(Wrapper):
    """The members of `StaticFunction` that describe it. No call goes through them."""

    _options: Options
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., object], options: Options) -> None:
        raise NotImplementedError

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        raise NotImplementedError

    def _find(self, args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[CacheEntry, Any]:
        raise NotImplementedError

    # The function

    @property
    def class_instance(self) -> object:
        """The object that this is bound to, or None."""
        return next(iter(self._subject().instance), None)

    @property
    def is_property(self) -> bool:
        return self._options.property

    @property
    def function_spec(self) -> FunctionSpec:
        names = self._subject().specs().names
        return FunctionSpec(self.__wrapped__, names, self._options.input_spec)

    def train(self) -> None:
        """Only a Layer has a mode. This is an error if the method's Layer is in eval mode."""
        self._check_mode("train")

    def eval(self) -> None:
        """Only a Layer has a mode. This is an error if the method's Layer is in train mode."""
        self._check_mode("eval")

    def _check_mode(self, mode: str) -> None:
        layer = self.class_instance
        if isinstance(layer, paddle.nn.Layer) and layer.training != (mode == "train"):
            name = self._subject().name
            raise RuntimeError(f"`{name}` has its Layer's mode: call `{mode}()` on the Layer")

    # Its programs

    @property
    def program_cache(self) -> ProgramCache:
        return ProgramCache(self)

    def get_traced_count(self) -> int:
        """The number of programs in the cache."""
        return len(self.program_cache)

    @property
    def main_program(self) -> paddle.static.Program | None:
        """The PIR program of the last call or, before any, the one for `input_spec`."""
        return self._last_or_paddles().main_program

    @property
    def inputs(self) -> list[Value]:
        """A stand-in for each tensor that `concrete_program` is passed."""
        return [stand_ins.input(one.name, type_of(one)) for one in self._last_or_paddles().inputs]

    @property
    def outputs(self) -> list[Value]:
        """A stand-in for each tensor that `concrete_program` gives, as `output_spec` takes it."""
        return self._last_or_paddles().outputs

    def _last_or_paddles(self) -> ConcreteProgram:
        """An export script reads the PIR of a function that it never calls, on any backend."""
        subject = self._subject()
        if subject.state.programs or backend_named(self._options.backend) is backend_named(DEFAULT):
            return self.concrete_program
        options = dataclasses.replace(self._options, backend=DEFAULT, freeze_params=False)
        return type(self)(subject.bound, options).concrete_program

    @property
    def concrete_program(self) -> ConcreteProgram:
        """The program of the last call or, before any, the one for `input_spec`."""
        self._check_not_property()
        subject = self._subject()
        if programs := subject.state.programs:
            return self._describe(programs[0])
        if (specs := subject.specs()).missing:
            raise ValueError(
                f"`{subject.name}` has no program yet: call it, or give `to_static` an `input_spec`"
            )
        return self._program_for(*specs.arranged())

    def concrete_program_specify_input_spec(
        self, input_spec: object = None, with_hook: bool = False, is_prim_infer: bool = False
    ) -> ConcreteProgram:
        """The program for an `input_spec`. With `with_hook`, a `forward` includes its hooks."""
        if input_spec is None:
            return self._program_for(*self.concrete_program._call, with_hook=with_hook)
        subject = dataclasses.replace(self._subject(), input_spec=stand_ins.as_specs(input_spec))
        return self._program_for(*subject.specs().arranged(), with_hook=with_hook)

    def get_concrete_program(self, /, *args: object, **kwargs: object) -> ConcreteProgram:
        """The program for these arguments, which may be InputSpecs. It is not run."""
        parameters = self._subject().specs().parameters
        paddles = {
            name: kwargs.pop(name, False)
            for name in ("with_hook", "is_train", "is_prim_infer")
            if name not in parameters
        }
        return self._program_for(args, kwargs, with_hook=bool(paddles.get("with_hook")))

    def get_concrete_program_with_cache_key(self, cached_key: Arguments) -> ConcreteProgram:
        """The program for a key of `program_cache`."""
        return self._program_for(*cached_key)

    def _program_for(
        self, args: tuple[object, ...], kwargs: dict[str, object], *, with_hook: bool = False
    ) -> ConcreteProgram:
        self._check_not_property()
        static, layer = self, self.class_instance
        if with_hook and isinstance(layer, paddle.nn.Layer) and layer.forward == self:
            whole = type(self)(layer, Options(backend=self._options.backend))
            return whole._program_for(args, kwargs)
        if any(isinstance(one, InputSpec) for one in tensors_in((args, kwargs))):
            spec = self._subject().specs().by_label(args, kwargs)
            static = copy.copy(self)
            static._options = dataclasses.replace(self._options, input_spec=spec)
            args, kwargs = static._subject().specs().examples()
        call = self._subject().arguments(args, kwargs)

        def find() -> CacheEntry:
            with turns.taking(*static._subject().state.cache.claims):
                return static._find(*call)[0]

        entry = races.retrying(find)
        if not isinstance(entry, Program):
            name = self._subject().name
            raise ConversionError(f"`{name}` runs eagerly, and so has no program", sites=[])
        return self._describe(entry)

    def _check_not_property(self) -> None:
        if self.is_property:
            raise RuntimeError(f"`{self._subject().name}` is a property, and so has no program")

    def _describe(self, program: Program) -> ConcreteProgram:
        input_specs, captured, call = self._subject().state.descriptions[program]
        alive = [tensor for reference in captured if (tensor := reference()) is not None]
        pir = program.executable.program
        return ConcreteProgram(pir, list(input_specs), alive, self.__wrapped__, self, call)


def describe(traced: Traced, args: tuple[object, ...], kwargs: dict[str, object]) -> Description:
    """What to remember of a traced call. `args` are those that the user passed."""
    input_specs = [
        InputSpec([*one.type.shape], one.type.dtype, one.spec.name or one.path.label)
        for one in traced.inputs
        if one.is_passed
    ]
    captured = [
        weakref.ref(one.example) for one in traced.inputs if one.is_tensor and not one.is_passed
    ]
    remaining = iter(input_specs)
    call = map_tensors(lambda tensor: next(remaining, tensor), (args, kwargs))
    return Description(input_specs, captured, call)

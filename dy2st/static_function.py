"""`StaticFunction`, which `to_static` returns: it finds or traces the program for each call."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import paddle

from . import transformers
from .bridge import layers
from .compilation import Options
from .concurrency import turns
from .description import Described
from .entries import MissedCall
from .errors import ConversionError, is_users
from .operators.python import calls
from .operators.state import conversions, logs
from .operators.state.staged_effects import Raised
from .operators.state.trace import this_thread
from .tracing import arguments, races, switch
from .tracing.cache import CacheEntry, Miss
from .tracing.parts import Parts
from .tracing.program import Program
from .tracing.subject import State, Subject, name_of


class StaticFunction(Described):
    """A function or method that runs as one static program for each kind of call."""

    def __init__(
        self, function: Callable[..., object], options: Options, instance: tuple[object, ...] = ()
    ) -> None:
        """`instance` holds the `self` of a bound method."""
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._arity = arguments.arity(function)
        self._state = State(name_of(function))
        self._states: dict[int, State] = {}  # for the objects that it is a method of
        self._instance = instance
        self._owner: Parts | None = None  # those of a refused function, if this is one of them
        self._parts = Parts(functools.partial(_part, options))
        self.__wrapped__ = types.MethodType(function, *instance) if instance else function
        if instance:
            self.__func__, self.__self__ = function, instance[0]

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if this_thread.trace or not (switch.state.is_on and layers.TRANSLATOR.enable_to_static):
            return calls.callee(self.__wrapped__)(*args, **kwargs)
        # Every call comes this way, so a hit on a program that only computes adds no frame.
        given, named = self._instance + args, kwargs
        if kwargs or len(given) != self._arity:
            given, named = arguments.normalise(self._function, given, kwargs)
        for entry in (entries := self._state.cache.entries):
            if entry.is_stateful and entry is entries[0]:
                break  # Its guard runs below, when it is this call's turn.
            found = entry.check(given, named)
            if type(found) is not tuple:
                continue
            if entry is not entries[0]:
                self._state.cache.promote(entry)
            if entry.pick is not None:
                try:
                    return entry.pick(entry.execute(found[0]))
                except Raised as raised:
                    caught = raised
                entry.raise_error(caught, *found)
            if entry.is_stateful:
                break
            if type(entry) is Program:
                return entry.run(found[0], found[1])
            return self._run_refused(entry, args, kwargs)
        # In static mode, the call is part of a program that is being built by hand.
        if self._options.property or not paddle.in_dynamic_mode():
            return self.__wrapped__(*args, **kwargs)
        cache, grace, attempts_left = self._state.cache, 0.0, races.ATTEMPTS
        while True:
            attempts_left -= 1
            with (turn := turns.Turn(claims := cache.claims, grace)).held:
                turn.wait()
                try:
                    entry, found = self._find(given, named)
                except races.LostRace:
                    if not attempts_left:
                        raise
                else:
                    if type(entry) is not Program or not entry.is_stateful:
                        break
                    # A new program may write where no other did, or where another call now does.
                    if not attempts_left or (claims is cache.claims and not turn.is_overtaken):
                        result = entry.run(*found)
                        if turn.is_overtaken:
                            races.warn_of_overlap(self._name, entry.replaced)
                        return result
            grace = 2 * grace or turns.LONG  # A trace that has ended was slow, and not stuck.
        return (
            entry.run(*found) if type(entry) is Program else self._run_refused(entry, args, kwargs)
        )

    def _run_refused(self, entry: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        if self._owner or self._state.has_warned:
            return (self._owner or self._parts).run(self.__wrapped__, args, kwargs)
        self._state.has_warned = True
        try:
            return self._parts.run(self.__wrapped__, args, kwargs)
        finally:  # Only now is it known which parts are programs.
            self._parts.warn(self._name, entry.reason)

    def _find(self, args: tuple[object, ...], kwargs: dict[str, object]) -> tuple[CacheEntry, Any]:
        """The program for a call, traced now if need be, and what its guard fetches."""
        cache = self._state.cache
        for entry in cache.entries:
            if type(found := entry.check(args, kwargs)) is tuple:
                if entry is not cache.entries[0]:
                    cache.promote(entry)
                return entry, found
        miss = cache.why_missed(args, kwargs)
        with turns.taking():
            entry, is_reusable = self._trace(args, kwargs, miss)
        try:
            found = entry.fetch(args, kwargs) if type(entry) is Program else None
        except races.LostRace:
            cache.claims |= entry.claims  # The next attempt keeps other calls from those places.
            raise
        if is_reusable:
            cache.add(entry)
            if miss:
                logs.note("traced %s again: %s", self._name, miss.change)
                cache.note_retrace(miss)
        return entry, found

    def _trace(
        self, args: tuple[object, ...], kwargs: dict[str, object], miss: Miss | None
    ) -> tuple[CacheEntry, bool]:
        try:
            return MissedCall(
                self._subject(), self._options, args, kwargs, miss, self._owner
            ).entry()
        except ConversionError as refusal:
            raise _trimmed(refusal) from refusal.__cause__

    def _subject(self) -> Subject:
        spec, shapes = self._options.input_spec, self._options.dynamic_shapes
        return Subject(self._function, self._instance, spec, shapes, self._state)

    @property
    def _name(self) -> str:
        return name_of(self._function)

    @property
    def _dy2st_inlined(self) -> Callable[..., object]:
        return self.__wrapped__

    @property
    def dygraph_function(self) -> Callable[..., Any]:
        """The Python function, bound if this is."""
        return self.__wrapped__

    @property
    def code(self) -> str:
        """The transformed code."""
        function = source_function(self._function)
        try:
            return conversions.convert(function).text
        except transformers.SourceUnavailable as error:
            raise ConversionError(
                f"`{self._name}` has no code to show: {error.reason}", sites=[]
            ) from None

    def rollback(self) -> Callable[..., Any]:
        """Make the method, and those of a Layer's sublayers, plain Python again, and return it."""
        for instance in self._instance:
            name = getattr(self, "__name__", "forward")
            held = getattr(instance, "__dict__", {})
            _restore_method(instance, next((k for k, v in held.items() if v is self), name))
            if isinstance(instance, paddle.nn.Layer):
                for sublayer in instance.sublayers():
                    _restore_method(sublayer, "forward")
        return self.__wrapped__

    def __get__(self, instance: object, owner: type | None = None) -> StaticFunction:
        function = self._function
        if instance is None or self._instance or type(function) is not types.FunctionType:
            return self
        bound = object.__new__(StaticFunction)
        bound.__dict__ = members = self.__dict__.copy()
        members["_state"] = self._states.get(id(instance)) or self._state_for(instance)
        members["_instance"], members["__wrapped__"] = (
            (instance,),
            types.MethodType(function, instance),
        )
        members["__func__"], members["__self__"] = function, instance
        return bound

    def _state_for(self, instance: object) -> State:
        try:
            weakref.finalize(instance, self._states.pop, id(instance), None).atexit = False
        except TypeError:  # Objects that allow no weak references share their programs.
            return self._state
        return self._states.setdefault(id(instance), State(self._name))

    # Bound, it passes for a method: `paddle.Model` counts a Layer's inputs with `inspect`.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.MethodType if self.__dict__.get("_instance") else StaticFunction

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        """Bound twice to one object, it is equal, as a method is."""
        return type(other) is StaticFunction and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[int, ...]:
        return id(self._state), *map(id, self._instance)

    def __repr__(self) -> str:
        return f"<static function {self._name}>"

    def __copy__(self) -> StaticFunction:
        duplicate = object.__new__(StaticFunction)
        duplicate.__dict__.update(self.__dict__)
        return duplicate

    def __deepcopy__(self, memo: dict[int, object]) -> StaticFunction:
        function, instance = copy.deepcopy((self._function, self._instance), memo)
        return StaticFunction(function, self._options, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        """Programs are not pickled. A decorated function goes by its name, as any does."""
        named: object = sys.modules.get(self.__module__)
        for part in self._name.split("."):
            named = getattr(named, part, None)
        if named is self:
            return self._name
        is_decorated = isinstance(named, StaticFunction) and named._function is self._function
        return _unpickle, (
            named if is_decorated else self._function,
            vars(self._options),
            self._instance,
        )


def _part(options: Options, function: types.FunctionType, owner: Parts) -> StaticFunction:
    part = StaticFunction(
        function, Options(None, None, options.backend, options.freeze_params, False)
    )
    part._owner = owner
    return part


def _unpickle(
    function: Callable[..., object], options: dict[str, Any], instance: tuple[object, ...]
) -> StaticFunction:
    """Pickles name this function, so it keeps its name, place and arguments."""
    plain = function._function if isinstance(function, StaticFunction) else function
    return StaticFunction(plain, Options(**options), instance)


def run_converted(static: StaticFunction, *args: object) -> object:
    """Call a static function that has no Python to fall back on, even if conversion is off."""
    entry, found = races.retrying(lambda: static._find(args, {}))
    assert type(entry) is Program
    return entry.run(*found)


def options_of(static: StaticFunction, backend: str | None = None) -> Options:
    """The options that `to_static` was given, moved to another backend if one is named."""
    if backend in (None, static._options.backend):
        return static._options
    return dataclasses.replace(static._options, backend=backend, freeze_params=False)


def converted_parts(static: StaticFunction) -> Parts | None:
    """The parts of a function that has been refused, and has run in Python."""
    return static._parts if static._state.has_warned else None


def source_function(subject: object) -> types.FunctionType:
    """The function whose text a user thinks of as the subject's."""
    while True:
        if isinstance(subject, paddle.nn.Layer):
            subject = subject.forward
        elif isinstance(subject, functools.partial):
            subject = subject.func
        elif isinstance(subject, types.MethodType):
            subject = subject.__func__
        elif hasattr(subject, "__wrapped__"):
            subject = subject.__wrapped__
        elif isinstance(subject, types.FunctionType):
            return subject
        elif isinstance(call := type(subject).__call__, types.FunctionType):
            subject = call
        else:
            raise ConversionError(f"{subject!r} is not written in Python", sites=[])


def _restore_method(instance: object, name: str) -> None:
    static = getattr(instance, name, None)
    if isinstance(static, StaticFunction) and hasattr(instance, "__dict__"):
        vars(instance).pop(name, None)
        if getattr(instance, name, None) != static.dygraph_function:
            vars(instance)[name] = static.dygraph_function


def _trimmed(refusal: ConversionError) -> ConversionError:
    """Drop dy2st's frames from a refusal's traceback, where they would bury the user's."""
    if logs.VERBOSITY.setting >= 2:
        return refusal
    kept, entry = [], refusal.__traceback__
    while entry is not None:
        if is_users(entry.tb_frame):
            kept.append(entry)
        entry = entry.tb_next
    trace = None
    for one in reversed(kept):
        trace = types.TracebackType(trace, one.tb_frame, one.tb_lasti, one.tb_lineno)
    return refusal.with_traceback(trace)

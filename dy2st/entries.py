"""What goes into the cache for a call that has missed: which program, or a refusal."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from .compilation import Options, compile_call, guard_for, trace_call
from .description import describe
from .errors import ConversionError
from .operators.state import logs
from .operators.state.caveats import refusing_caveats
from .tracing import coverage
from .tracing.cache import CacheEntry, Miss, Refused
from .tracing.parts import Parts
from .tracing.program import Program
from .tracing.races import operands_as_read
from .tracing.sizes import GeneralCheck
from .tracing.subject import Subject
from .tracing.tracer import Traced, Tracer

_PATIENCE = 4  # new traces for one cause, after which a function that may run in Python does


@dataclass(frozen=True)
class MissedCall:
    subject: Subject
    options: Options
    args: tuple[object, ...]
    kwargs: dict[str, object]
    miss: Miss | None
    owner: Parts | None  # those of a refused function, if this is one of them

    def entry(self) -> tuple[CacheEntry, bool]:
        """The entry, and whether later calls may use it."""
        cache, miss = self.subject.state.cache, self.miss
        if miss and (self.owner or type(miss.nearest) is Refused):
            if cache.count_of(miss.subject) >= _PATIENCE:
                return self._leave_to_python(f"{miss.subject} keeps changing"), True
        if self.owner and len(cache.entries) >= _PATIENCE and not self.subject.state.programs:
            return self._leave_to_python("each of its traces is refused"), True
        is_general = self._wants_general()
        if is_general and (general := self._general()):
            return general, True
        tracer = self._tracer()
        try:
            with refusing_caveats(self.owner is not None):
                traced = trace_call(tracer, self.args, self.kwargs, self.options)
            if self.owner and traced.error:
                raise traced.error
            program = self._compile(tracer, traced, self._give_up)
        except Exception as error:
            if self.options.full_graph or not (self.owner or isinstance(error, ConversionError)):
                raise
            return self._refused(tracer, error), True
        if traced.error is None:
            cache.sizes.note_sized(traced.inputs, tracer.events.approximations)
            cache.sizes.is_refused |= is_general
        return program, traced.error is None

    def _tracer(self) -> Tracer:
        logs.note("tracing %s", self.subject.name)
        tracer = self.subject.tracer()
        tracer.hints.is_part = self.owner is not None
        return tracer

    def _compile(
        self, tracer: Tracer, traced: Traced, on_wrong: Callable[[], None] | None
    ) -> Program:
        subject, args, kwargs = self.subject, self.args, self.kwargs
        program = compile_call(tracer, traced, args, kwargs, self.options, on_wrong=on_wrong)
        if tracer.environment.drafts.has_company:
            program.as_read = functools.partial(operands_as_read, tracer.environment)
        else:
            program.fetch(args, kwargs)  # It refuses a trace that has changed what it read.
        subject.state.descriptions[program] = describe(
            traced, args[len(subject.instance) :], kwargs
        )
        if self.owner:
            self.owner.programs[subject.name] = None
        return program

    # General programs

    def _wants_general(self) -> bool:
        """Whoever has described the inputs has said which sizes vary."""
        if self.subject.input_spec is not None or self.subject.dynamic_shapes is not None:
            return False
        miss = None if coverage.marker() else self.miss  # It would count the tests of sizes.
        return bool(
            miss and self.subject.state.cache.sizes.keeps_changing(miss.subject, miss.found)
        )

    def _general(self) -> Program | None:
        """The general program, unless it could differ from the sized ones."""
        cache, tracer = self.subject.state.cache, self._tracer()
        tracer.hints.widened = cache.sizes.widened
        tracer.hints.approximations = cache.sizes.approximations
        try:
            with refusing_caveats():
                traced = trace_call(tracer, self.args, self.kwargs, self.options)
            if traced.error:
                raise traced.error
            if new := tracer.events.approximations - cache.sizes.approximations:
                raise ConversionError(f"a size would decide a number's type at {new.pop()}", "", [])
            program = self._compile(tracer, traced, cache.drop_general)
        except Exception as error:  # It may be that the user's code needs a real `int`.
            logs.note("%s is traced by size, after %r", self.subject.name, error)
            return None
        if any(not one.type.is_static for one in traced.inputs):
            program.check = GeneralCheck(program.check, traced.inputs, cache.sizes)
        return program

    # Refusals

    def _refused(self, tracer: Tracer, error: Exception) -> Refused:
        if self.owner:
            self.owner.note_refusal(self.subject.name, error)
        for one in tracer.environment.inputs.values():  # Another size would be refused too.
            one.var.type = replace(one.type, shape=(None,) * one.type.rank)
        guard = guard_for(tracer, self.args, self.kwargs)
        holds = type(guard.check(self.args, self.kwargs)) is tuple
        return Refused(guard if holds else None, str(error))

    def _leave_to_python(self, reason: str) -> Refused:
        if self.owner:
            self.owner.refusals.setdefault(self.subject.name, reason)
        return Refused(None, reason)

    @property
    def _give_up(self) -> Callable[[], None] | None:
        """What to do once a part has failed where Python does not. It keeps no argument alive."""
        owner, name, cache = self.owner, self.subject.name, self.subject.state.cache
        if owner is None:
            return None

        def give_up() -> None:
            owner.refusals.setdefault(name, reason := "its program failed where Python does not")
            cache.clear(Refused(None, reason))

        return give_up

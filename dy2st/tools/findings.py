"""Trace one call without touching the subject's cache, and gather what `explain` reports."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import paddle
from paddle.static import InputSpec

from ..backends.base import Backend, Fallback, backend_named, name_in_effect
from ..bridge import layers
from ..compilation import Options, compile_call, guard_for, trace_call
from ..concurrency import turns
from ..decorator import to_static
from ..errors import ConversionError, Location, user_location
from ..graph.simplify.pipeline import optimize
from ..ir import Graph
from ..operators.state.events import Callee
from ..static_function import StaticFunction, converted_parts, options_of, source_function
from ..testing import reach
from ..testing.checkpoint import restoring
from ..tracing.arguments import Arguments
from ..tracing.dimensions import dimension_check
from ..tracing.guards import describe
from ..tracing.program import Program
from ..tracing.specs import Specs, tensors_in
from ..tracing.subject import Subject, subject_of
from ..tracing.tracer import Tracer, workspace
from .kernels import Kernel, merged
from .listings import Evidence, Fate, Listing, counted, listing
from .outline import Region, outline, short_name
from .timing import Output, Timing, time_call

if TYPE_CHECKING:
    from ..backends.native.inspection import Inspector

_NATIVE = "native"


class FallbackLine(NamedTuple):
    """A source line with ops that the backend has no code for, and runs with Paddle's kernels."""

    location: Location | None
    ops: str  # such as "2 conv2d, 1 pool2d"

    @property
    def where(self) -> str:
        return str(self.location or "no line")

    @property
    def source(self) -> str:
        return self.location.text.strip() if self.location else ""


@dataclass
class Findings:
    """All that a report says. It is plain data, and keeps no tensor or program alive."""

    name: str
    arguments: list[str] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)  # the subject's own comes first
    callees: list[Callee] = field(default_factory=list)
    graph: Region | None = None
    op_counts: dict[str, int] = field(default_factory=dict)  # most frequent first
    fallbacks: list[FallbackLine] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)  # LLVM IR
    timing: Timing | None = None
    main_guards: list[str] = field(default_factory=list)
    other_guards: list[str] = field(default_factory=list)
    retraces: list[str] = field(default_factory=list)
    miss: str | None = None  # why this call would be traced again
    refusal: ConversionError | None = None
    notes: list[str] = field(default_factory=list)

    def tally(self) -> list[tuple[Fate | None, str]]:
        """The headline figures."""
        marks = (mark for one in self.listings for line in one.marks.values() for mark in line)
        fates = Counter(mark.fate for mark in marks)
        figures: list[tuple[Fate | None, str]] = [
            (Fate.STAGED, f"{fates[Fate.STAGED]} staged"),
            (Fate.PYTHON, f"{fates[Fate.PYTHON]} left in Python"),
        ]
        if self.graph:
            figures.append((None, counted(sum(self.op_counts.values()), "op")))
        guards = len(self.main_guards) + len(self.other_guards)
        return [*figures, (None, counted(guards, "guard"))]


def investigate(
    subject: Any, args: tuple[object, ...], kwargs: dict[str, object], *, timed: bool = False
) -> Findings:
    """With `timed`, the call is compiled to native code whatever its backend, and is run."""
    is_layer = isinstance(subject, paddle.nn.Layer)
    static: StaticFunction = to_static(subject.forward if is_layer else subject)
    inner, options = subject_of(static), options_of(static)
    findings = Findings(type(subject).__name__ if is_layer else _short(inner.name))
    findings.retraces = list(inner.state.cache.retraces)
    specs, (args, kwargs), is_real = _call(inner, args, kwargs, timed)
    if timed and (own := name_in_effect(options.backend)) != _NATIVE:
        findings.notes.append(
            f"These are the times of native code, and its own backend is `{own}`."
        )
        options = replace(options, backend=_NATIVE)
    with turns.taking(*inner.state.cache.claims):
        # Pre-hooks decide what `forward` is given, and all hooks are part of a call's time.
        hooks = [layers.PRE_HOOKS, layers.POST_HOOKS] if timed else [layers.PRE_HOOKS]
        if is_layer and any(getattr(subject, table) for table in hooks):
            tracer, call = Tracer(subject, specs), (args, kwargs)
        else:
            tracer, call = inner.tracer(specs), inner.arguments(args, kwargs)
            if is_real and (change := inner.state.cache.why_missed(*call)):
                findings.miss = change[1]
        with _on_trial(subject, call):
            graph = _trace(findings, options, tracer, call, timed)

    passed = {
        graph_input.path.label: str(graph_input.type)
        for graph_input in tracer.environment.inputs.values()
    }
    findings.arguments = [
        f"{name}: {passed[name]}" if name in passed else f"{name}={describe(value)}"
        for name, value in specs.by_label(args, kwargs).items()
    ]
    ops = list(graph.body.walk()) if graph else []
    loops = frozenset(op.location for op in ops if op.name == "while")
    _add_functions(findings, _definition(subject), Evidence(tracer.events, loops, findings.refusal))
    if graph:
        with workspace():
            optimize(graph, training=True)  # which keeps every staged `if` a branch
            findings.graph = outline(graph)
        findings.op_counts = dict(
            Counter(short_name(op.name) for op in graph.body.walk()).most_common()
        )
    if findings.refusal and not options.full_graph:
        findings.notes.append("With full_graph=False, such a call runs eagerly.")
        uncalled = ["Its callees and sublayers become programs. Call it once to have them listed."]
        findings.notes += (
            parts.summary(full=True) if (parts := converted_parts(static)) else uncalled
        )
    if findings.refusal:
        findings.refusal.__traceback__ = None  # Its frames hold graph values.
    return findings


def _short(qualified: str) -> str:
    return qualified.rpartition("<locals>.")[2]


@contextlib.contextmanager
def _on_trial(*roots: object) -> Iterator[None]:
    """`restoring`, but the tensors start with their gradients, which an optimizer step reads."""
    tensors = {id(x): x for _, x in reach.walk(roots, "") if isinstance(x, paddle.Tensor)}
    leaves = [x for x in tensors.values() if x.is_leaf and x.grad is not None]
    gradients = [(x, x.grad.clone()) for x in leaves if not x.grad.is_selected_rows()]
    with restoring(*roots):
        for tensor, gradient in gradients:
            tensor.grad = gradient
        yield


def _call(
    subject: Subject, args: tuple[object, ...], kwargs: dict[str, object], timed: bool
) -> tuple[Specs, Arguments, bool]:
    """The call to trace, and whether it is the user's own or was made up from specs."""
    specs = subject.specs()
    has_specs = any(isinstance(one, InputSpec) for one in tensors_in((args, kwargs)))
    if not has_specs and (args or kwargs or not specs.required):
        return specs, (args, kwargs), True
    if timed:
        raise TypeError(
            "time depends on the values of the arguments: "
            "pass the tensors of a call, as in `profile(subject, x)`"
        )
    if has_specs:
        specs = Specs(subject.bound, specs.by_label(args, kwargs), subject.dynamic_shapes)
    else:
        specs = Specs(subject.bound, *subject.known_inputs())
        if missing := specs.missing:
            raise TypeError(
                f"nothing is known of the argument `{missing[0]}`: "
                "pass the arguments of a call, as in `explain(subject, x)`"
            )
    return specs, specs.examples(), False


def _trace(
    findings: Findings, options: Options, tracer: Tracer, call: Arguments, timed: bool
) -> Graph | None:
    graph = None
    try:
        traced = trace_call(tracer, *call, options)
        with workspace():
            output = Output(traced.graph)
            graph = traced.graph.copy()
        backend, inspector = _inspected(options.backend, timed, _caller(tracer))
        program = compile_call(tracer, traced, *call, options, backend)  # It may refuse too.
        guard = program.guard
        if inspector and not inspector.modules:
            findings.notes.append("It runs on the default backend, so no kernels are listed.")
        if inspector and timed:
            if check := dimension_check(traced.inputs):
                check(program.fetch(*call)[0])
            again = replace(traced, graph=graph.copy())
            untimed = functools.partial(compile_call, tracer, again, *call, options)
            findings.timing = time_call(program, call, inspector, output, untimed)
            findings.notes += findings.timing.caveats()
        elif inspector:
            _add_kernels(findings, program, inspector)
        if traced.error:
            findings.notes.append(f"Every path raises {traced.error!r}.")
    except ConversionError as refusal:
        findings.refusal, guard = refusal, guard_for(tracer, *call)
    inputs = tracer.environment.inputs.values()
    weights = {one.path for one in inputs if not one.is_passed}
    # Those on the user's own variables come first.
    for condition in sorted(guard.conditions, key=lambda one: one.path is None):
        # A Layer has thousands of guards on weights, classes and hooks, which would bury the rest.
        is_minor = condition.path in weights or condition.is_structural
        (findings.other_guards if is_minor else findings.main_guards).append(str(condition))
    return graph


def _caller(tracer: Tracer) -> Location | None:
    """The line that asked for the report, unless it is also traced, as a lambda's may be."""
    if (at := user_location()) is None:
        return None
    for callee in tracer.events.callees.values():
        if (own := callee.conversion) and own.code.co_filename == at.filename:
            if 0 <= at.line - own.first_line < len(own.source.splitlines()):
                return None
    return at


def _inspected(
    name: str | None, timed: bool, caller: Location | None
) -> tuple[Backend, Inspector | None]:
    """The backend of that name, with an inspector if it is the native one."""
    if name_in_effect(name) != _NATIVE:
        return backend_named(name), None
    from ..backends.native import backend_for, inspection  # LLVM is slow to import.

    inspector = inspection.Inspector(timed=timed, caller=caller)
    return backend_for(inspector=inspector), inspector


def _add_kernels(findings: Findings, program: Program, inspector: Inspector) -> None:
    forward = len(inspector.launches)
    fallbacks = program.executable.left_to_paddle  # It compiles all passes.
    findings.fallbacks = _by_line(fallbacks, inspector.caller)
    findings.kernels = merged(
        Kernel.of(launch, is_backward=number >= forward)
        for number, launch in enumerate(inspector.launches)
        if not launch.is_left_to_paddle
    )
    findings.modules = [*map(str, inspector.modules)]


def _by_line(fallbacks: Iterable[Fallback], caller: Location | None) -> list[FallbackLine]:
    counts = defaultdict[Location | None, Counter[str]](Counter)
    for name, location in fallbacks:
        counts[None if location == caller else location][short_name(name)] += 1
    return [
        FallbackLine(at, ", ".join(f"{count} {name}" for name, count in counts[at].items()))
        for at in sorted(counts, key=lambda at: (at is None, at or ()))
    ]


def _definition(subject: object) -> Location | None:
    try:
        code = source_function(subject).__code__
    except ConversionError:
        return None
    return Location(code.co_filename, code.co_firstlineno)


def _add_functions(findings: Findings, own: Location | None, evidence: Evidence) -> None:
    for callee in sorted(evidence.events.callees.values(), key=lambda one: one.location != own):
        if callee.location != own and callee.is_library:
            continue
        name = _short(callee.name)
        if callee.location != own or callee.skipped:
            findings.callees.append(Callee(name, callee.location, callee.skipped))
        if callee.conversion:
            findings.listings.append(listing(name, callee.conversion, evidence))

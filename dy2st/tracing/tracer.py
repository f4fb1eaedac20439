"""The tracer: run a converted function on graph values, and keep the pure graph that it makes.

The first attempt is the most general, with counters and NumPy arguments as inputs of the graph. If
the function cannot bear that, it is traced again with them as constants.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import multiprocessing.util
import traceback
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import paddle

from .. import transformers
from ..bridge import layers, leaves
from ..bridge.memory import is_parameter
from ..bridge.modes import default_dtype
from ..bridge.recorder import eager_mode, recording
from ..bridge.versions import warn_if_untested
from ..concurrency import turns
from ..concurrency.changes import SharedChange
from ..errors import ConversionError, Location, Site, parts_of
from ..graph.functionalize import functionalize
from ..graph.functionalize.trails import Trails
from ..graph.integers import check_overflow
from ..graph.integers.division import round_quotients
from ..graph.marks import Mark, marked
from ..graph.tuning import PORTABLE
from ..ir import Block, Graph, Op, Var
from ..ir.passes import after_pass
from ..operators import api, overrides, tensors
from ..operators.capture.counters import find_counters
from ..operators.capture.environment import Environment, captured
from ..operators.in_python.sharing import Shared, check_sharing
from ..operators.python import calls, paddle_code
from ..operators.python.exceptions import Awaited
from ..operators.staging import backward_functions, regions
from ..operators.staging.outputs import Packer
from ..operators.state import conversions, logs, places
from ..operators.state.access_paths import AccessPath, GraphInput, RetraceHints, Step
from ..operators.state.backward_state import BackwardState
from ..operators.state.caveats import Caveats, warn
from ..operators.state.events import Events
from ..operators.state.journal import Journal
from ..operators.state.output_builders import OutputBuilder, WriteBack
from ..operators.state.places import Binding
from ..operators.state.staged_effects import EarlyExits, Raise, raised_at, stage_raise
from ..operators.state.staged_strings import StagedString, text
from ..operators.state.trace import PathEnded, Retrace, Trace, running, tracing
from ..operators.tensors import modes
from ..operators.tensors.scalars import PythonInts, Quotients
from . import coverage
from .arguments import ArgumentBinder
from .caveats import warn_of_caveats
from .result_views import ResultViews
from .specs import Specs

overrides.install()

_FRAMES_A_BLOCK = 40  # ours and the user's, for each level of staged control flow
_OBJECTS_A_COLLECTION = 50_000


@dataclass
class Traced:
    """A traced call: its pure graph, and the builders of its result and its writes."""

    graph: Graph  # its results are what the output builders need, then the overwritten inputs
    inputs: list[GraphInput]
    overwritten: list[int]
    result: OutputBuilder
    writes: list[WriteBack]
    preludes: list[Callable[[], object]]
    error: Exception | None  # what the function raised on every path, while being traced
    spent: list[int]  # the results whose history a `backward()` in the function has used up
    backward_state: BackwardState | None
    views: ResultViews | None
    records_gradients: bool  # whether they were enabled for any of its ops
    python_lines: list[Location | None]  # of its `in_python` calls
    awaited: dict[Op, Location | None]  # the ops whose failure a `try` waits for, with its line
    function: Callable[..., object]


class _FunctionRaised(Exception):
    """The traced function raised, perhaps because a number or an array that it needs is staged.

    Only this and a refusal start a less general attempt. Any other error is a fault of dy2st's.
    """

    def __init__(self, error: Exception) -> None:
        self.error = error


class Tracer:
    """Traces one call. `environment` and `events` are the last attempt's, even if it failed."""

    def __init__(self, function: Callable[..., object], specs: Specs, bound: int = 0) -> None:
        self._function, self._specs, self._bound = function, specs, bound
        self.hints = RetraceHints()
        self.pack: Callable[[Packer, object], OutputBuilder] = lambda packer, result: (
            packer.builder(result, "the result")
        )
        self.may_share = True  # whether two arguments may become one input
        self.tuning = PORTABLE  # how `paddle.grad` is expanded
        self.environment: Environment
        self.events = Events()
        self._body = Block()

    def trace(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Traced:
        """Trace the call, in the most general way that the function can bear."""
        warn_if_untested()
        is_enabled = paddle.is_grad_enabled()
        refusals: list[ConversionError] = []
        with workspace():
            while True:
                try:
                    with paddle.set_grad_enabled(is_enabled or self.hints.gradients == "needed"):
                        traced = self._attempt(args, kwargs)
                except Retrace:
                    continue
                except ConversionError as refusal:
                    refusals.append(refusal)
                    error: Exception = refusals[0]  # The most general attempt says what is wrong.
                except _FunctionRaised as raised:
                    error = raised.error
                else:
                    if traced.error is None or not self.hints.counters:
                        return traced
                    error = traced.error
                if not self._retreat():
                    raise error from error.__cause__
                logs.note("tracing again with more taken for constants, after %r", error)

    def _retreat(self) -> bool:
        """Give up one thing that made the program more general. False if there is none."""
        hints = self.hints
        hints.needs_plain_floats = bool(hints.numpy_floats and not hints.has_plain_floats)
        if hints.needs_plain_floats:
            return True
        hints.numpy_floats.clear()
        if hints.counters or hints.rereads_floats:
            hints.counters, hints.constant_counters = set(), True
            hints.rereads_floats = False
        elif hints.has_arrays and hints.arrays != "tensors":
            # Code that NumPy cannot run either was written for Paddle's converter.
            hints.arrays = "constant" if hints.arrays == "staged" else "tensors"
        else:
            return False
        hints.staged_array_files.clear()  # What they were to hold may now be constant.
        return True

    def _attempt(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Traced:
        body = self._body = Block()
        journal, dtype = Journal(), default_dtype()
        with turns.taking(Tracer) as turn, recording(body, runs_users_code=True) as recorder:
            environment = self.environment = Environment(recorder, journal, self.hints)
            trace = Trace(
                recorder,
                journal,
                environment,
                operators=api,
                new_packer=Packer,
                on_block=coverage.marker(),
            )
            self.events = trace.events
            recorder.lift = environment.inputs.lift
            recorder.before_rebind = lambda value: journal.note(Binding(value))
            environment.drafts.before_lending = lambda place: turn.reserve(hash(place))
            with (
                tracing(trace),
                tensors.eager_behaviour(),
                turns.in_users_code(turns.SHORT),
                environment.drafts.in_use(),
            ):
                try:
                    packer, result, writes, error = self._run(trace, args, kwargs)
                    backward_state = backward_functions.finish()
                except ConversionError as refusal:
                    raise _with_reason_unconverted(trace, refusal) from refusal.__cause__
                finally:
                    environment.put_back()
        if default_dtype() != dtype:  # Another thread has set it.
            raise Retrace
        inputs = list(environment.inputs.values())
        body.args, body.results = list(environment.inputs), packer.vars
        graph = Graph(body, [graph_input.as_input() for graph_input in inputs])
        _check_scopes(body, set())
        after_pass("record", graph)
        for label in dict.fromkeys(packer.retyped):
            warn(
                _definition(self._function),
                f"the NumPy arrays in {label} come back as tensors, as they do under Paddle's "
                "converter when an argument is an array",
            )
        for line in self.hints.numpy_floats if self.hints.has_plain_floats else ():
            warn(
                line,
                "the program has a Python float here, and not NumPy's, whose dtype would spread to "
                "arrays and to `to_tensor`. Use `math` or `float` to say that this is meant",
            )
        awaited = trace.side_table(Awaited).that_may_fail(body)
        warn_of_caveats(graph, trace.side_table(Caveats), awaited)
        records_gradients = any(op.differentiable for op in body.walk())  # before passes add theirs
        views = self._find_views(body, inputs, packer) if self.may_share else None
        overwritten = functionalize(graph)
        if quotients := trace.side_table(Quotients):
            round_quotients(graph, quotients, environment.inputs.counters())
        if ints := trace.side_table(PythonInts):
            check_overflow(graph, ints, environment.inputs.counters())
        names = collections.Counter(id(graph_input.example) for graph_input in inputs)
        if any(names[id(inputs[position].example)] > 1 for position in overwritten):
            self._share_arguments()
        _check_overwritten(inputs, overwritten, _definition(self._function))
        shared = trace.side_table(Shared)
        check_sharing(shared, environment, journal.outermost, [inputs[at] for at in overwritten])
        if any(op.name == "grad" for op in body.walk()):
            self._check_targets(graph, inputs)
        spent = self._differentiate(graph, inputs, overwritten)
        return Traced(
            graph,
            inputs,
            overwritten,
            result,
            writes,
            trace.preludes,
            error,
            spent,
            backward_state,
            views,
            records_gradients,
            list(shared.by_line),
            awaited,
            self._function,
        )

    def graph_so_far(self, trace: Trace) -> Graph | None:
        """A pure graph of a running trace's ops, less its prints, unless it would call Python."""
        trace.recorder.flush()
        if trace.recorder.block is not self._body or trace.side_table(Shared).by_line:
            return None
        inputs = list(self.environment.inputs.values())
        body = Block(list(self.environment.inputs), self._body.ops).copy({})
        for block in body.all_blocks():
            block.ops = [op for op in block.ops if op.name != "print"]
        graph = Graph(body, [graph_input.as_input() for graph_input in inputs])
        self._differentiate(graph, inputs, functionalize(graph))
        return graph

    def _differentiate(
        self, graph: Graph, inputs: list[GraphInput], overwritten: list[int]
    ) -> list[int]:
        """Turn `backward()` and `paddle.grad` into ops, and return the results that are spent."""
        if marked(graph.body, Mark.HOOK):
            from ..graph.autodiff.hooks import place_hooks  # It is slow to import.

            place_hooks(graph)
        spent = _resolve_backward(graph, inputs, overwritten)
        if any(op.name == "grad" for op in graph.body.walk()):
            from ..graph.autodiff import expand_gradients  # It is slow to import.

            if doubtful := expand_gradients(graph, self.tuning) - self.hints.maybe_unused:
                self.hints.maybe_unused |= doubtful
                raise Retrace
        return spent

    def _find_views(
        self, body: Block, inputs: list[GraphInput], packer: Packer
    ) -> ResultViews | None:
        """Find the results that share memory with an input or each other, if any may."""
        held = [at for at, one in enumerate(inputs) if one.is_tensor and not one.path.is_computed]
        found = Trails(body, held, packer.tensor_positions)
        for label in {label: None for var, label in packer.labels.items() if found.is_lost(var)}:
            warn(
                _definition(self._function),
                f"{label} has a copy of what may be an argument, state or a view of one, since "
                "that passes through `unfold` or a list whose length a tensor decides. Take a "
                "`.clone()` to say that a copy is meant",
            )
        for label in {label: None for var, label in packer.labels.items() if var in found.parted}:
            warn(
                _definition(self._function),
                f"{label} has a copy of what may overlap another result or stored tensor, "
                "since a staged branch or loop makes both. Take the view after that, or a "
                "`.clone()` to say that a copy is meant",
            )
        for op in body.walk():
            if type(action := op.attrs.get("action")) is Raise and action.stored:
                shared = found.sharing([op.uses[position] for position in action.stored])
                action.copies = [one for at, one in action.stored.items() if op.uses[at] in shared]
        return ResultViews(found) if found.trails else None

    def _share_arguments(self) -> None:
        """Trace again with one input for a tensor that has several names, if that is new."""
        if self.may_share and not self.hints.shared_arguments:
            self.hints.shared_arguments = True
            raise Retrace

    def _check_targets(self, graph: Graph, inputs: list[GraphInput]) -> None:
        """Make sure that no gradient would come to an input of `paddle.grad` by another input."""
        from ..graph.autodiff.targets import check_targets  # It is slow to import.

        passes = check_targets(graph)
        for op, groups in passes.items() if self.may_share else ():  # A file's are unrelated.
            reached, ends = ([inputs[at] for at in one if inputs[at].is_tensor] for one in groups)
            sources, targets = ([one.example for one in group] for group in (reached, ends))
            if leaves.is_repeated(sources, targets):
                self._share_arguments()
            if leaves.are_related(sources, targets):
                raise ConversionError(
                    "`paddle.grad` would have to go back into ops that ran before the call: it "
                    "reaches a tensor that was computed from one of its inputs",
                    "Compute that tensor inside the function, or take the gradient outside.",
                    [Site(op.location)],
                )
            if ends and len(reached) > 1:
                paths = [one.path for one in reached], [one.path for one in ends]
                self.environment.unrelated.append(paths)

    def _run(
        self, trace: Trace, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[Packer, OutputBuilder, list[WriteBack], Exception | None]:
        binder, packer = ArgumentBinder(captured(), self._specs, self._bound), Packer()
        args, kwargs = binder.bind(args, kwargs)
        self.hints.has_arrays = packer.gives_tensors = binder.has_arrays
        name = getattr(self._function, "__name__", "self")
        captured().capture(AccessPath(Step.OBJECT, self._function, name), self._function)
        trace.set_subject(_converted_code(self._function))
        exits, result = trace.side_table(EarlyExits), None
        error: Exception | None = None
        try:
            with modes.unchanged(_definition(self._function), but_for_dtype=True):
                result = calls.callee(self._function)(*args, **kwargs)
        except PathEnded:
            if error := exits.refusal:  # The call raises sooner, and its program is not kept.
                captured().add_root(error, "the exception")
                stage_raise(error, None)
        except ConversionError:
            if trace.caught_refusal is None:  # Or else that is the cause, and is raised below.
                raise
        except RecursionError as overflow:
            raise ConversionError(
                "the calls nest too deeply to be traced",
                regions.RECURSION_REMEDY,
                [Site(raised_at(overflow))],
            ) from None
        except Exception as raised:
            captured().copies.give_up()  # The exception may hold one.
            if trace.caught_refusal is None and not (
                trace.has_effects() or _holds_graph_values(raised)
            ):
                raise _FunctionRaised(raised) from None
            if not _holds_graph_values(raised):
                captured().add_root(raised, "the exception")  # so that the same object comes out
            stage_raise(error := raised, raised_at(raised))
        if trace.caught_refusal:
            raise trace.caught_refusal
        if exits.refusal and error is not exits.refusal:  # A bare `except` has gone on from there.
            raise exits.refusal
        if not self.hints.constant_counters and (found := find_counters(captured(), trace.journal)):
            self.hints.counters |= found
            raise Retrace
        _check_rebindings(trace)
        with _blaming(self._function):
            return packer, self.pack(packer, result), packer.write_backs(), error


@contextlib.contextmanager
def workspace() -> Iterator[None]:
    """Defer interrupts and forks, give room to recurse, and collect cycles less often."""
    frames = regions.DEEPEST * _FRAMES_A_BLOCK
    with turns.taking(), _RARE_COLLECTIONS, transformers.extra_frames(frames):
        yield


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Most of a compiler's objects live on, so looking for garbage among them is time lost."""
    usual = gc.get_threshold()
    rare = (usual[0] and max(usual[0], _OBJECTS_A_COLLECTION), *usual[1:])
    gc.set_threshold(*rare)
    try:
        yield
    finally:
        if gc.get_threshold() == rare:
            gc.set_threshold(*usual)


_RARE_COLLECTIONS = SharedChange(_rare_collections)


def _leave_trace(for_good: contextlib.ExitStack) -> None:
    """A process that the traced function starts runs its target, and never returns to the trace."""
    if running():
        for_good.enter_context(eager_mode())
        for_good.enter_context(tracing(None))
        places.this_thread.drafts = None


_FOR_GOOD = contextlib.ExitStack()
multiprocessing.util.register_after_fork(_FOR_GOOD, _leave_trace)


def _converted_code(function: object) -> types.CodeType | None:
    function = getattr(function, "forward", function)
    function = getattr(function, calls.INLINED, function)
    function = getattr(function, "__func__", function)
    if conversions.is_convertible(function):
        with contextlib.suppress(transformers.SourceUnavailable):
            return conversions.convert(function).code
    return None


def _holds_graph_values(error: BaseException) -> bool:
    parts = (*error.args, *vars(error).values())
    return any(tensors.is_staged(part) or type(text(part)) is StagedString for part in parts)


def _check_rebindings(trace: Trace) -> None:
    """Refuse `reshape_` and its like on a tensor that outlives the call."""
    page = trace.journal.outermost
    for place, before in page.before.items():
        if type(place) is Binding and (graph_input := captured().inputs.of(before)):
            var = trace.recorder.var(place.owner)
            is_detached = graph_input.stop_gradient and var.type == graph_input.type
            if not is_detached and var is not graph_input.var:
                raise ConversionError(
                    f"the layout or dtype of `{graph_input.path.label}` cannot change in place, "
                    "because that tensor outlives the call",
                    "Change a `.clone()` of it, or use the method without the `_`.",
                    [Site(page.lines[place])],
                )


def _resolve_backward(graph: Graph, inputs: list[GraphInput], overwritten: list[int]) -> list[int]:
    """Finish the graph of a training step. Its results seldom have gradients of their own."""
    first = len(graph.body.results) - len(overwritten)
    written = enumerate((inputs[position] for position in overwritten), first)
    weights = [at for at, one in written if one.requires_grad and is_parameter(one.example)]
    if not weights and not any(op.name == "backward" for op in graph.body.walk()):
        return []
    from ..graph.autodiff.backward import resolve_backward  # It is slow to import.

    return [at for at in resolve_backward(graph, weights) if at < first]


def _check_overwritten(
    inputs: list[GraphInput], overwritten: list[int], where: Location | None
) -> None:
    for graph_input in (inputs[position] for position in overwritten):
        if not graph_input.is_tensor:
            raise ConversionError(
                f"the NumPy array `{graph_input.path.label}` cannot change in place",
                "Return a new array.",
                [Site(where)],
            )
    distinct = [*{id(one.example): one for one in inputs[::-1] if one.is_tensor}.values()][::-1]
    targets = {id(inputs[position].example) for position in overwritten}
    written = {at for at, one in enumerate(distinct) if id(one.example) in targets}
    if written and (pair := layers.first_overlap([one.example for one in distinct], written)):
        raise overlap(distinct[pair[0]].path.label, distinct[pair[1]].path.label, [Site(where)])


def overlap(written: str, other: str, sites: list[Site] | None = None) -> ConversionError:
    return ConversionError(
        f"`{written}` is changed in place, and shares its memory with `{other}`",
        "Use a `.clone()` for one of them.",
        sites,
    )


def _check_scopes(block: Block, visible: set[Var]) -> None:
    """Refuse a use of a variable outside its block, which unconverted code can bring about."""
    defined = list(block.args)
    visible.update(defined)
    for op in block.ops:
        _check_visible(op.uses, visible, op.location)
        for inner in op.blocks:
            _check_scopes(inner, visible)
        defined += op.results
        visible.update(op.results)
    _check_visible(block.results, visible, block.ops[-1].location if block.ops else None)
    visible.difference_update(defined)


def _check_visible(used: list[Var], visible: set[Var], location: Location | None) -> None:
    if not visible.issuperset(used):
        raise ConversionError(
            "a tensor that was computed under a tensor-dependent `if` or loop is used after it, "
            "by a way that cannot be followed",
            "Hand it on in a variable, attribute, list or dict, from code that is converted.",
            [Site(location)],
        )


@contextlib.contextmanager
def _blaming(function: object) -> Iterator[None]:
    """Point a refusal at the function's definition, since its frame is gone by now."""
    try:
        yield
    except ConversionError as error:
        parts = parts_of(error)
        if (location := _definition(function)) is None or not parts.is_at_caller:
            raise
        raise type(error)(parts.rule, parts.remedy, [Site(location)]) from None


def _definition(function: object) -> Location | None:
    code = getattr(getattr(function, "forward", function), "__code__", None)
    return code and Location(code.co_filename, code.co_firstlineno)


def _with_reason_unconverted(trace: Trace, error: ConversionError) -> ConversionError:
    """Add to a refusal that came from inside an unconverted function why it was not converted."""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    for code in reversed(codes):
        if skipped := trace.why_skipped(code):
            parts = parts_of(error)
            rule = f"`{code.co_name}` is not converted ({skipped.reason}), and so {parts.rule}"
            return ConversionError(rule, skipped.remedy, parts.sites)
    return paddle_code.attributed(error)

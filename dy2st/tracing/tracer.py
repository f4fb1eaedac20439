"""Run a function once on graph values, and keep the pure graph that it makes."""

from __future__ import annotations

import contextlib
import gc
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .. import transformers
from ..bridge import layers
from ..bridge.recorder import recording
from ..bridge.versions import warn_if_untested
from ..errors import ConversionError, Location, Site
from ..graph.functionalize import purify
from ..ir import Block, Graph, Var
from ..operators import api, tensors
from ..operators.capture.environment import Outside
from ..operators.python import calls
from ..operators.staging import regions
from ..operators.staging.outputs import Packer, Recipe, WriteBack
from ..operators.state import conversions
from ..operators.state.events import Events
from ..operators.state.journal import Journal
from ..operators.state.places import Binding
from ..operators.state.sources import Feed, Lessons, Path, Step
from ..operators.state.staged_effects import raised_at, stage_raise
from ..operators.state.staged_strings import Text, text
from ..operators.state.trace import PathEnded, Retrace, Trace, tracing
from ..operators.tensors import modes
from . import coverage
from .arguments import Entry
from .specs import Specs

_FRAMES_A_BLOCK = 40  # ours and the user's, for each level of staged control flow


@dataclass
class Traced:
    graph: Graph  # its results are what the recipes need, then the overwritten inputs
    feeds: list[Feed]
    overwritten: list[int]
    result: Recipe
    writes: list[WriteBack]
    preludes: list[Callable[[], Any]]
    error: Exception | None  # what the function raised on every path, while being traced


class Tracer:
    """Traces one call. `outside` and `events` tell of the last attempt, even one that failed."""

    def __init__(self, function: Any, specs: Specs, bound: int = 0) -> None:
        self._function, self._specs, self._bound = function, specs, bound
        self.lessons = Lessons()
        self.pack: Callable[[Packer, Any], Recipe] = lambda packer, result: packer.recipe(
            result, "the result"
        )
        self.may_share = True  # whether two arguments may become one input
        self.outside: Outside
        self.events = Events()
        self._has_arrays = False

    def trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        warn_if_untested()
        first: Exception | None = None
        with workspace():
            while True:
                try:
                    traced = self._attempt(args, kwargs)
                    if traced.error is None or not self.lessons.counters:
                        return traced
                    self._retreat()
                except Retrace:
                    continue
                except Exception as error:
                    first = first if isinstance(first, ConversionError) else error
                    if not self._retreat():
                        raise (first if isinstance(error, ConversionError) else error) from (
                            error.__cause__
                        )

    def _retreat(self) -> bool:
        """Give up one thing that made the program more general. False if there is none."""
        if self.lessons.counters:
            self.lessons.counters, self.lessons.constant_counters = set(), True
        elif self._has_arrays and self.lessons.arrays != "tensors":
            # Code that NumPy cannot run either was written for Paddle's converter.
            self.lessons.arrays = "constant" if self.lessons.arrays == "staged" else "tensors"
        else:
            return False
        return True

    def _attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
        body, journal = Block(), Journal()
        with recording(body) as recorder:
            outside = self.outside = Outside(recorder, journal, self.lessons)
            trace = Trace(recorder, journal, outside, api, Packer)
            self.events, trace.on_block = trace.events, coverage.marker()
            recorder.lift = outside.lift
            recorder.before_rebind = lambda value: journal.note(Binding(value))
            with tracing(trace), tensors.eager_behaviour():
                try:
                    packer, result, writes, error = self._run(trace, args, kwargs)
                except ConversionError as refusal:
                    raise _with_reason_unconverted(trace, refusal) from refusal.__cause__
                finally:
                    outside.put_back()
        feeds = list(outside.feeds.values())
        body.args, body.results = list(outside.feeds), packer.vars
        graph = Graph(body, [feed.as_input() for feed in feeds])
        _check_scopes(body, set())
        overwritten = purify(graph)
        identities = [id(feed.example) for feed in feeds]
        if any(identities.count(identities[position]) > 1 for position in overwritten):
            if self.may_share and not self.lessons.shared_arguments:
                self.lessons.shared_arguments = True
                raise Retrace
        _check_overwritten(feeds, overwritten, _definition(self._function))
        if any(op.name == "grad" for op in body.walk()):
            from ..graph.autodiff import expand_gradients  # It is slow to import.

            expand_gradients(graph)
        return Traced(graph, feeds, overwritten, result, writes, trace.preludes, error)

    def _run(
        self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Packer, Recipe, list[WriteBack], Exception | None]:
        entry, packer = Entry(trace.outside, self._specs, self._bound), Packer()
        args, kwargs = entry.enter(args, kwargs)
        self._has_arrays = packer.gives_tensors = entry.has_arrays
        name = getattr(self._function, "__name__", "self")
        trace.outside.meet(Path(Step.OBJECT, self._function, name), self._function)
        trace.subject = _converted_code(self._function)
        result, error = None, None
        try:
            with modes.kept(_definition(self._function)):
                result = calls.callee(self._function)(*args, **kwargs)
        except PathEnded:
            pass
        except ConversionError:
            raise
        except RecursionError as overflow:
            raise ConversionError(
                "the calls nest too deeply to be traced",
                regions.RECURSION_REMEDY,
                [Site(raised_at(overflow))],
            ) from None
        except Exception as raised:
            if trace.caught_refusal is None and not _has_effects(trace, raised):
                raise
            if not _mentions_graph_values(raised):
                trace.outside.anchor(raised, "the exception")  # so that the same object comes out
            stage_raise(error := raised, raised_at(raised))
        if trace.caught_refusal:
            raise trace.caught_refusal
        if not self.lessons.constant_counters and (found := trace.outside.find_counters()):
            self.lessons.counters |= found
            raise Retrace
        _check_rebindings(trace)
        with _blaming(self._function):
            return packer, self.pack(packer, result), packer.write_backs(), error


@contextlib.contextmanager
def workspace() -> Iterator[None]:
    """Room to recurse, and no cycle collection: most of what a compiler allocates stays alive."""
    limit, collects = sys.getrecursionlimit(), gc.isenabled()
    gc.disable()
    raised = limit + regions.DEEPEST * _FRAMES_A_BLOCK
    sys.setrecursionlimit(raised)
    try:
        yield
    finally:
        if collects:
            gc.enable()
        if sys.getrecursionlimit() == raised:
            sys.setrecursionlimit(limit)


def _converted_code(function: Any) -> types.CodeType | None:
    function = getattr(function, "forward", function)
    function = getattr(function, calls.INLINED, function)
    function = getattr(function, "__func__", function)
    if conversions.is_convertible(function):
        with contextlib.suppress(transformers.SourceUnavailable):
            return conversions.convert(function).code
    return None


def _has_effects(trace: Trace, error: Exception) -> bool:
    """Whether anything must run before an exception that every path raises."""
    trace.recorder.flush()
    return (
        any(op.name in ("print", "raise", "write") for op in trace.recorder.block.walk())
        or any(trace.outside.has(place.owner) for place in trace.journal.written())
        or _mentions_graph_values(error)
    )


def _mentions_graph_values(error: BaseException) -> bool:
    parts = (*error.args, *vars(error).values())
    return any(tensors.is_staged(part) or type(text(part)) is Text for part in parts)


def _check_rebindings(trace: Trace) -> None:
    page = trace.journal.pages[0]
    for place, before in page.before.items():
        if type(place) is Binding and (feed := trace.outside.feed_of(before)):
            is_detached = feed.stop_gradient and trace.recorder.var(place.owner).type == feed.type
            if not is_detached:
                raise ConversionError(
                    f"the layout or dtype of `{feed.path.label}` cannot change in place, "
                    "because that tensor outlives the call",
                    "Use the method without the `_`, and assign its result.",
                    [Site(page.lines[place])],
                )


def _check_overwritten(feeds: list[Feed], overwritten: list[int], where: Location | None) -> None:
    for feed in (feeds[position] for position in overwritten):
        if not feed.is_tensor:
            raise ConversionError(
                f"the NumPy array `{feed.path.label}` cannot change in place",
                "Return a new array.",
                [Site(where)],
            )
        for other in feeds:
            is_another = other.is_tensor and other.example is not feed.example
            if is_another and layers.shares_memory(feed.example, other.example):
                raise overlap(feed.path.label, other.path.label, [Site(where)])


def overlap(written: str, other: str, sites: list[Site] | None = None) -> ConversionError:
    return ConversionError(
        f"`{written}` is changed in place, and shares its memory with `{other}`",
        "Use a `.clone()` for one of them.",
        sites,
    )


def _check_scopes(block: Block, visible: set[Var]) -> None:
    """Unconverted code can smuggle a value out of the block that computes it."""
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
def _blaming(function: Any) -> Iterator[None]:
    """Results are packed after the function has returned, so point at it and not at its caller."""
    try:
        yield
    except ConversionError as error:
        if (location := _definition(function)) is None or not error._is_at_caller:
            raise
        raise type(error)(error._rule, error._remedy, [Site(location)]) from None


def _definition(function: Any) -> Location | None:
    code = getattr(getattr(function, "forward", function), "__code__", None)
    return code and Location(code.co_filename, code.co_firstlineno)


def _with_reason_unconverted(trace: Trace, error: ConversionError) -> ConversionError:
    """Say why a function was not converted only now that it matters."""
    entry, reason = error.__traceback__, None
    while entry is not None:
        code = entry.tb_frame.f_code
        reason = (code, trace.unconverted[code]) if code in trace.unconverted else reason
        entry = entry.tb_next
    if reason is None:
        return error
    return ConversionError(
        f"`{reason[0].co_name}` is not converted ({reason[1]}), and so {error._rule}",
        "Define it in a file or a notebook cell, and import it again after an edit."
        if "source" in reason[1]
        else "Let it be converted, or keep the tensor's value out of it.",
        error._sites,
    )

"""Runs that take more than calling the executable: those that call Python, or may be repeated.

A run that fails has changed no state. So the call can be *repeated* in Python, which gives what a
graph cannot: the `except` around a kernel, and the writes before an exception of `in_python`. The
repeat starts from the same random state, and is handed the results of the `in_python` calls that
have happened. Prints cannot be taken back, so where an `except` waits they are held until the end.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import paddle

from ..bridge.autograd_node import versions
from ..concurrency.turns import call_back
from ..errors import ConversionError, Site
from ..graph.simplify.dead_code import live_parts
from ..ir import Graph, Op
from ..ir.ops import is_random
from ..operators.in_python.runs import Run, during, held, replaying
from ..operators.state.staged_effects import Raised
from . import switch
from .guards import Guard
from .tracer import Traced

_Execute = Callable[[list[paddle.Tensor]], list[paddle.Tensor]]


class Failed(Exception):
    """Carries a failure out of a run, with the means to repeat the call."""

    def __init__(self, error: Exception, repeat: Callable[[], object]) -> None:
        self.error, self.repeat = error, repeat


class Supervisor:
    """Looks after the runs of one program. Its `check` stands in for the guard's.

    A *tentative* program is one that the user did not ask for: a general one, or a part of a
    refused function. Whatever it fails on is repeated, and `on_wrong` is called if Python succeeds.
    """

    def __init__(self, traced: Traced, guard: Guard, on_wrong: Callable[[], None] | None) -> None:
        """This changes the graph, so make it before compiling that."""
        self._guard, self._function, self._on_wrong = guard, traced.function, on_wrong
        self._python_sites = [*map(Site, traced.python_lines)]
        self._handlers = [*map(Site, dict.fromkeys(traced.awaited.values()))]
        self._tensors = {
            position: one.path.label
            for position, one in enumerate(traced.inputs)
            if one.is_tensor and not one.path.is_computed
        }
        self._has_writes = bool(traced.writes or traced.overwritten)
        self._may_repeat = bool(self._handlers or on_wrong or self._has_writes)
        ops = list(traced.graph.body.walk())
        self._has_actions = any(op.name in ("print", "python") for op in ops)
        self._is_random = self._may_repeat and any(map(is_random, ops))
        for op in ops:
            if op.name == "print":
                op.attrs = {**op.attrs, "action": functools.partial(held, op.attrs["action"])}
        _keep_unused(traced.graph, list(traced.awaited))

    def check(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        """The guard, which also hands on the call's arguments, as the last of its objects."""
        found = self._guard.check(args, kwargs)
        return (found[0], (*found[1], (args, kwargs))) if type(found) is tuple else found

    def execute(
        self, execute: _Execute, inputs: list[paddle.Tensor], objects: tuple[Any, ...]
    ) -> list[paddle.Tensor]:
        run = Run(objects, self._may_repeat, bool(self._handlers)) if self._has_actions else None
        generators = paddle.get_rng_state() if self._is_random else None
        try:
            if run is None:
                return execute(inputs)
            with during(run):
                return self._unchanging(execute, inputs, objects[-1])
        except Exception as error:
            run = run or Run(objects)
            if not self._should_repeat(error, run):
                raise
            run.held.clear()
            repeat = functools.partial(self._repeat, error, run, generators)
            raise Failed(error, repeat) from None
        finally:
            if run is not None:
                run.release()

    def _unchanging(
        self, execute: _Execute, inputs: list[paddle.Tensor], call: Any
    ) -> list[paddle.Tensor]:
        """Run, and refuse the results if a function in `in_python` has made them stale."""
        if not self._python_sites:
            return execute(inputs)
        is_guarded = type(self._guard.check(*call)) is tuple  # The program may have set flags.
        before, values = versions(inputs), execute(inputs)
        now: Any = self._guard.check(*call) if is_guarded else (inputs,)
        if type(now) is not tuple:
            raise _stale(self._guard.explain(now)[0], self._python_sites)
        after = versions(inputs)
        for position, label in self._tensors.items():
            if now[0][position] is not inputs[position] or after[position] != before[position]:
                raise _stale(f"`{label}`", self._python_sites)
        return values

    def _should_repeat(self, error: Exception, run: Run) -> bool:
        is_awaited = bool(self._handlers) and not isinstance(error, (Raised, ConversionError))
        if run.has_printed and is_awaited:
            raise ConversionError(
                "an `except` may catch this failure, but the call has printed something before an "
                "`in_python` call, and so cannot be repeated in Python",
                "Catch the exception inside the function in `in_python`, or test with an `if`.",
                self._handlers,
            ) from error
        if run.has_printed or (run.outcomes and isinstance(error, ConversionError)):
            return False
        has_lost_writes = self._has_writes and any(one.error is error for one in run.outcomes)
        return is_awaited or has_lost_writes or self._on_wrong is not None

    def _repeat(self, error: Exception, run: Run, generators: object) -> object:
        args, kwargs = run.objects[-1]
        if generators is not None:
            paddle.set_rng_state(generators)
        with switch.in_this_thread(False), replaying(run.outcomes):
            result = call_back(self._function, *args, **kwargs)
        if self._handlers and not isinstance(error, (Raised, ConversionError)):
            warnings.warn(
                f"{self._handlers[0].location}: the program failed with {type(error).__name__}, "
                "for which an `except` waits, so this call was repeated in Python",
                stacklevel=4,
            )
        elif self._on_wrong:
            self._on_wrong()
        return result


def _stale(subject: str, sites: list[Site]) -> ConversionError:
    return ConversionError(
        f"a function in `in_python` changed {subject}, which the program reads once, as it starts",
        "Have the function return what the program needs of it.",
        sites,
    )


def _keep_unused(graph: Graph, awaited: list[Op]) -> None:
    """Give a use to each of these ops that has none, since its failure is what matters."""
    unused = set(awaited) - live_parts(graph.body) if awaited else ()
    for block in graph.body.all_blocks() if unused else ():
        if kept := [op for op in block.ops if op in unused]:
            results = tuple(var for op in kept for var in op.results[:1])
            use = Op("print", [results], [], {"action": len}, location=kept[-1].location)
            block.ops.insert(block.ops.index(kept[-1]) + 1, use)

"""`try` and `with`, which run only while tracing.

A staged `raise` happens later, when the graph runs. So it is refused wherever a handler would catch
it, or clean-up code would have to run for it. A kernel may fail then too. Those that a handler
waits for are noted, so that such a call can be repeated in Python.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import types
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any

from ...bridge.eager_kernels import division_error
from ...bridge.recorder import eager_mode
from ...errors import ConversionError, Location, Site, user_location
from ...ir import Block, Op, Var
from ...ir.constants import Array, literal
from ...ir.ops import cannot_fail, is_kernel
from ..capture.environment import captured
from ..state.conversions import is_convertible
from ..state.places import class_attribute
from ..state.trace import PathEnded, Retrace, running
from .calls import callee


class Awaited(dict[Op, Location | None]):
    """The ops in the body of each `try` that could catch their failure, with its line."""

    def that_may_fail(self, body: Block) -> dict[Op, Location | None]:
        ops = list(body.walk()) if self else []
        makers = {var: op for op in ops for var in op.results}

        def known(var: Var) -> Array | None:
            return literal(makers[var]) if var in makers else None

        return {op: self[op] for op in ops if op in self and not cannot_fail(op, known)}


class ProtectedBlock:
    """The body of a `try` or a `with`. `handled()` gives the exception types that it catches."""

    def __init__(self, handled: Callable[[], Any] | None = None) -> None:
        self._handled = handled
        self._site = Site(user_location())
        self._crossing: Site | None = None
        self._ops: list[Op] = []  # of the block that it starts in
        self._start = 0

    def __enter__(self) -> None:
        if trace := running():
            trace.push_handler(self)
            trace.recorder.flush()
            self._ops = trace.recorder.block.ops
            self._start = len(self._ops)

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        trace = running()
        if trace and trace.pop_handler(self):
            if isinstance(error, (ConversionError, Retrace)) and self._catches(error):
                trace.note_caught_refusal(error)
            if self._handled and not isinstance(error, (ConversionError, Retrace)):
                trace.recorder.flush()
                self._note_awaited(trace.side_table(Awaited), self._handled)

    def _note_awaited(self, awaited: Awaited, handled: Callable[[], Any]) -> None:
        ops = list(Block(ops=self._ops[self._start :]).walk())
        kernels = [op for op in ops if is_kernel(op) and literal(op) is None]
        # Python reads the types only if it needs them.
        with contextlib.suppress(NameError, AttributeError):
            if kernels and not any(issubclass(kind, handled()) for kind in _kernel_errors()):
                kernels = []
        for op in kernels + [op for op in ops if op.name == "python"]:
            awaited.setdefault(op, self._site.location)

    def cross(self, error: BaseException, location: Location | None) -> None:
        self._crossing = Site(location, f"raises {type(error).__name__} when the graph runs")
        if self._catches(error):
            raise ConversionError(
                "an exception that depends on a tensor cannot be caught in the same graph",
                "Test the condition with an `if`, or catch it around the converted call.",
                [self._site, self._crossing],
            )

    @contextlib.contextmanager
    def cleanup(self) -> Iterator[None]:
        """Enclose a `finally` or an `__exit__`, and refuse it if a staged `raise` would need it."""
        trace = running()
        if trace is None or self._crossing is None:
            yield
            return
        refusal = ConversionError(
            "clean-up that changes state or raises cannot follow an exception that depends on "
            "a tensor",
            "Move the check out of this block, or the block around the converted call.",
            [self._site, self._crossing],
        )
        try:
            with trace.effects() as effects:
                yield
        except ConversionError:
            raise
        except (Exception, PathEnded) as error:
            raise refusal from error
        if effects:
            raise refusal

    def _catches(self, error: BaseException) -> bool:
        return self._handled is not None and isinstance(error, self._handled())


@functools.cache
def _kernel_errors() -> tuple[type[Exception], ...]:
    with eager_mode():
        return IndexError, MemoryError, NotImplementedError, OSError, ValueError, division_error()


class _Context:
    """A context manager whose methods are converted."""

    def __init__(
        self, manager: contextlib.AbstractContextManager[object], handled: Callable[[], Any] | None
    ) -> None:
        self._manager, self._block = manager, ProtectedBlock(handled)

    def __enter__(self) -> object:
        entered = callee(type(self._manager).__enter__)(self._manager)
        self._block.__enter__()
        return entered

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> object:
        self._block.__exit__(kind, error, traceback)
        with self._block.cleanup():
            handled = callee(type(self._manager).__exit__)(self._manager, kind, error, traceback)
        return handled and not isinstance(error, (PathEnded, Retrace))


def context(manager: contextlib.AbstractContextManager[object]) -> object:
    """Wrap the context manager of a `with`, if it is the user's or it suppresses errors."""
    if running() is None:
        return manager
    if isinstance(manager, contextlib.suppress):
        captured().guard_reachable(manager)
        return _Context(manager, lambda: tuple(vars(manager).values()))
    leave = class_attribute(type(manager), "__exit__")
    if not is_convertible(leave):
        return manager
    return _Context(manager, (lambda: BaseException) if _may_swallow(leave) else None)


def _may_swallow(leave: types.FunctionType) -> bool:
    """True if an `__exit__` can return anything but None or False."""
    previous = None
    for instruction in dis.get_instructions(leave):
        if instruction.opname.startswith("RETURN_"):
            source = instruction if instruction.opname == "RETURN_CONST" else previous
            if source is None or "CONST" not in source.opname or source.argval:
                return True
        previous = instruction
    return False

"""A graph as machine code, ready to be called."""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Callable

from paddle import Tensor

from ...bridge import buffers
from ...graph.simplify.dead_code import remove_dead_code
from ...graph.simplify.pipeline import optimize
from ...ir import Graph
from ...ir.passes import after_pass
from ..base import DEFAULT, Executable, Fallback, backend_named
from .array_ops import has_effect
from .emit import python_api
from .emit.program import ENTRY, Program, write_program
from .fusion import fuse
from .interface import Interface
from .launcher import Launcher, write_launcher
from .lowering import lower
from .memory import isolate, plan_memory
from .sites import Invocation
from .target import Library, Target, python_function

_LOG = logging.getLogger("dy2st.native")


def translate(graph: Graph, target: Target, *, guarded: bool = False) -> tuple[Interface, Program]:
    """Every stage from a pure graph to an LLVM module. At level DEBUG, the log shows each."""
    optimize(graph)
    lowered = lower(graph)
    remove_dead_code(lowered.graph, has_effect)
    _show("lower", lowered.graph)
    fuse(lowered.graph)
    _show("fuse", lowered.graph)
    if guarded:
        isolate(lowered.graph, lowered.opaque)
    plan = plan_memory(lowered.graph, heap_only=guarded)
    _show("plan_memory", lowered.graph, plan.text)
    program = write_program(lowered, plan, target, guarded=guarded)
    _LOG.debug("after write_program:\n%s", program.module)
    return lowered.interface, program


def _show(stage: str, graph: Graph, text: Callable[[Graph], str] = str) -> None:
    after_pass(stage, graph)
    if _LOG.isEnabledFor(logging.DEBUG):
        _LOG.debug("after %s:\n%s", stage, text(graph))


class NativeExecutable:
    program = None

    def __init__(self, graph: Graph, target: Target, *, guarded: bool = False) -> None:
        self._original = graph.copy() if buffers.has_other_devices() else None
        interface, program = translate(graph, target, guarded=guarded)
        imports = {name: python_function(name) for name in python_api.FUNCTIONS}
        library = Library(target.compile(program.module), ENTRY, imports)
        self._launch = write_launcher(interface, program, library)
        called = [site.call.op for site in program.sites if isinstance(site, Invocation)]
        self.left_to_paddle = [
            Fallback(op.name, op.location) for op in called if "action" not in op.attrs
        ]

    @property
    def __call__(self) -> Launcher:
        """A property, so that a caller who keeps it goes straight to the launcher."""
        return self._launch if self._original is None else self._on_any_device

    def _on_any_device(self, inputs: list[Tensor]) -> list[Tensor]:
        return (self._launch if buffers.is_all_on_cpu(inputs) else self._elsewhere)(inputs)

    @functools.cached_property
    def _elsewhere(self) -> Executable:
        assert self._original is not None
        warnings.warn(
            'backend="native" runs on the CPU alone, so tensors on other devices go to the '
            "default backend",
            stacklevel=2,
        )
        backend = backend_named(DEFAULT)
        return backend.compile(self._original.copy())

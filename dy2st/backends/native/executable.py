"""A graph as machine code, ready to be called."""

from __future__ import annotations

import functools
import warnings

from paddle import Tensor

from ...bridge import buffers
from ...graph.simplify.dead_code import remove_dead_code
from ...graph.simplify.pipeline import optimize
from ...ir import Graph
from ..base import DEFAULT, Executable, Fallback, backend_named
from .array_ops import has_effect
from .emit.program import ENTRY, PYTHON_FUNCTIONS, Program, write_program
from .fusion import fuse
from .interface import Interface
from .launcher import write_launcher
from .lowering import lower
from .memory import isolate, plan_memory
from .sites import Invocation
from .target import Library, Target, python_function


def translate(graph: Graph, target: Target, *, guarded: bool = False) -> tuple[Interface, Program]:
    """Every stage from a pure graph to an LLVM module."""
    optimize(graph)
    lowered = lower(graph)
    remove_dead_code(lowered.graph, has_effect)
    fuse(lowered.graph)
    if guarded:
        isolate(lowered.graph, lowered.opaque)
    plan = plan_memory(lowered.graph, direct_results=not guarded)
    return lowered.interface, write_program(lowered, plan, target, guarded=guarded)


class NativeExecutable:
    program = None

    def __init__(self, graph: Graph, target: Target, *, guarded: bool = False) -> None:
        self._original = graph.copy() if buffers.has_other_devices() else None
        interface, program = translate(graph, target, guarded=guarded)
        imports = {name: python_function(name) for name in PYTHON_FUNCTIONS}
        library = Library(target.compile(program.module), ENTRY, imports)
        self._launch = write_launcher(interface, program, library)
        called = [site.call.op for site in program.sites if isinstance(site, Invocation)]
        self.left_to_paddle = [
            Fallback(op.name, op.location) for op in called if "action" not in op.attrs
        ]

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        if self._original is None or buffers.is_all_on_cpu(inputs):
            return self._launch(inputs)
        return self._elsewhere(inputs)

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

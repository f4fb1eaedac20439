"""The default backend: eager's own kernels, run by Paddle's executor."""

from __future__ import annotations

from ...graph.simplify.pipeline import optimize
from ...ir import Graph
from .buffer_reuse import reuse_dead_operands
from .executor import Executable
from .tuning import ready_constants, use_faster_kernels
from .workarounds import split_long_blocks
from .writer import write

_PASSES = (optimize, use_faster_kernels, ready_constants, reuse_dead_operands, split_long_blocks)


def compile_graph(graph: Graph) -> Executable:
    """Compile a pure graph for calls that need no gradients. The graph is changed."""
    for run in _PASSES:
        run(graph)
    return Executable(write(graph))

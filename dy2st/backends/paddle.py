"""The default backend: eager's own kernels, run by Paddle's executor."""

from __future__ import annotations

from ..bridge.executor import Executable
from ..bridge.writer import write
from ..graph.chunks import split_long_blocks
from ..graph.faster_kernels import use_faster_kernels
from ..graph.in_place import reuse_dead_operands
from ..graph.optimize import optimize
from ..graph.ready_constants import ready_constants
from ..ir import Graph

_PASSES = (optimize, use_faster_kernels, ready_constants, reuse_dead_operands, split_long_blocks)


def compile_graph(graph: Graph) -> Executable:
    """Compile a pure graph for calls that need no gradients. The graph is changed."""
    for run in _PASSES:
        run(graph)
    return Executable(write(graph))

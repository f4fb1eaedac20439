"""The default backend: eager's own kernels, run by Paddle's executor."""

from __future__ import annotations

from ..bridge.executor import Executable
from ..bridge.writer import write
from ..graph.optimize import optimize
from ..ir import Graph


def compile_graph(graph: Graph) -> Executable:
    """Compile a pure graph for calls that need no gradients. The graph is changed."""
    optimize(graph)
    return Executable(write(graph))

"""The clean-up of a pure graph that suits every backend."""

from __future__ import annotations

from ..ir import Graph
from .common_subexpressions import merge_common_subexpressions
from .dead_code import remove_dead_code
from .gradient_marks import drop_gradient_marks


def optimize(graph: Graph, *, training: bool = False) -> None:
    """Simplify a graph in place. With `training`, its gradients stay as they are too."""
    if not training:
        drop_gradient_marks(graph)
    merge_common_subexpressions(graph)
    remove_dead_code(graph)

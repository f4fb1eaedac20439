"""Replace the ops that spell out a constant by tensors that are made once, not on each run."""

from __future__ import annotations

from ..bridge import kernels
from ..ir import Graph
from .rewriting import literal


def ready_constants(graph: Graph) -> None:
    """For Paddle's executor only."""
    on_cpu = kernels.current_place().is_cpu_place()
    for op in graph.body.walk():
        # On another device, shapes and axes must stay where the host can read them.
        if op.template is not None and (array := literal(op)) is not None:
            if on_cpu or "cpu" not in str(op.attrs["place"]):
                op.name, op.attrs, op.template = "constant", {"value": array}, None

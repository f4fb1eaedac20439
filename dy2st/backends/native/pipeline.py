"""The stages from a simplified graph to object code."""

from __future__ import annotations

import logging
from collections.abc import Callable

from ...graph.simplify.dead_code import remove_dead_code
from ...ir import Graph
from ...ir.passes import after_pass
from .array_ops import has_effect
from .emit import python_api
from .emit.program import ENTRY, write_program
from .fusion import fuse
from .inspection import Inspector
from .interface import Binary
from .lowering import lower
from .memory import isolate, plan_memory
from .target import Target

_LOG = logging.getLogger("dy2st.native")


def translate(
    graph: Graph, target: Target, *, guarded: bool = False, inspector: Inspector | None = None
) -> Binary:
    """Run every stage. At level DEBUG, the log shows the result of each."""
    lowered = lower(graph)

    def show(stage: str, text: Callable[[Graph], str] = str) -> None:
        after_pass(stage, lowered.graph)
        if inspector:
            inspector.after(stage, lowered.graph)
        if _LOG.isEnabledFor(logging.DEBUG):
            _LOG.debug("after %s:\n%s", stage, text(lowered.graph))

    remove_dead_code(lowered.graph, has_effect)
    show("lower")
    fuse(lowered.graph)
    show("fuse")
    if guarded:
        isolate(lowered.graph, lowered.opaque)
    plan = plan_memory(lowered.graph, heap_only=guarded)
    show("plan_memory", plan.text)
    probe = inspector.probe if inspector else None
    program = write_program(lowered, plan, target, guarded=guarded, probe=probe)
    _LOG.debug("after write_program:\n%s", program.module)
    if inspector:
        inspector.modules.append(program.module)
    return Binary(
        target.compile(program.module),
        ENTRY,
        python_api.FUNCTIONS,
        lowered.interface,
        program.sites,
        program.constants,
        program.held_count,
    )

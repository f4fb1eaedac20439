"""The stages from a simplified graph to object code. At level DEBUG, the log shows each."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence

from ...graph.simplify.dead_code import remove_dead_code
from ...ir import Graph
from ...ir.passes import after_pass
from .array_ops import has_effect
from .emit import python_api
from .emit.program import ENTRY, write_program
from .freezing import split_frozen
from .fusion import fuse
from .inspection import Inspector
from .interface import Binaries, Binary
from .lowering import Lowered, lower
from .memory import isolate, plan_memory
from .narrowing import narrow_products
from .progress import progress
from .target import Target

_LOG = logging.getLogger("dy2st.native")


def translate(
    graph: Graph,
    target: Target,
    frozen: Sequence[int] = (),
    *,
    guarded: bool = False,
    inspector: Inspector | None = None,
) -> Binaries:
    """`frozen` has the positions of the inputs that are the same in every call."""
    with progress() as report:
        report("lowering the graph")
        narrow_products(graph)
        lowered, preparation = lower(graph, target, frozen), None
        if frozen:
            once, lowered = split_frozen(lowered, frozen)
            preparation = _binary(once, target, guarded, None, report)
        return Binaries(_binary(lowered, target, guarded, inspector, report), preparation)


def _binary(
    lowered: Lowered,
    target: Target,
    guarded: bool,
    inspector: Inspector | None,
    report: Callable[[str], None],
) -> Binary:
    def show(stage: str, text: Callable[[Graph], str] = str) -> None:
        after_pass(stage, lowered.graph)
        if inspector:
            inspector.after(stage, lowered.graph)
        if _LOG.isEnabledFor(logging.DEBUG):
            _LOG.debug("after %s:\n%s", stage, text(lowered.graph))

    remove_dead_code(lowered.graph, has_effect)
    show("lower")
    report("fusing ops")
    fuse(lowered.graph)
    show("fuse")
    if guarded:
        isolate(lowered.graph, lowered.opaque)
    plan = plan_memory(lowered.graph, lowered.interface, heap_only=guarded)
    show("plan_memory", plan.text)
    report("writing kernels")
    probe = inspector.probe if inspector else None
    program = write_program(lowered, plan, target, guarded=guarded, probe=probe)
    _LOG.debug("after write_program:\n%s", program.module)
    if inspector:
        inspector.modules.append(program.module)
    report(f"making machine code of {len(program.module.functions)} functions")
    return Binary(
        target.compile(program.module),
        ENTRY,
        python_api.FUNCTIONS,
        lowered.interface,
        program.sites,
        program.constants,
        program.held_count,
        program.is_threaded,
    )

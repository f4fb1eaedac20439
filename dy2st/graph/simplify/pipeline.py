"""The clean-up of a pure graph that suits every backend."""

from __future__ import annotations

import functools

from ...ir import Graph
from ...ir.passes import Pass, run_passes
from ..ranks import infer_ranks
from ..tuning import DEFAULT_TUNING, Tuning
from .algebraic import remove_identities
from .branches import simplify_branches
from .constant_folding import fold_constants
from .cse import merge_common_subexpressions
from .dead_code import remove_dead_code
from .gradient_marks import drop_gradient_marks
from .if_conversion import select_small_branches
from .licm import hoist_loop_invariants


def optimize(graph: Graph, tuning: Tuning = DEFAULT_TUNING, *, training: bool = False) -> None:
    """Simplify a graph in place. With `training`, its gradients stay as they are too."""
    if_conversion = functools.partial(select_small_branches, most_ops=tuning.speculated_ops)
    passes: list[Pass] = [
        drop_gradient_marks,
        remove_dead_code,
        infer_ranks,
        fold_constants,
        remove_identities,
        merge_common_subexpressions,
        simplify_branches,
        remove_dead_code,
        if_conversion,
        hoist_loop_invariants,
        merge_common_subexpressions,
        remove_dead_code,
        infer_ranks,  # for the variables that the passes above have made
    ]
    skipped = (drop_gradient_marks, if_conversion) if training else ()
    run_passes(graph, [run for run in passes if run not in skipped])

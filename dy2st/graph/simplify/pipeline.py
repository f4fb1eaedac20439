"""The clean-up of a pure graph that suits every backend."""

from __future__ import annotations

from ...ir import Graph
from ..tuning import DEFAULT_TUNING, Tuning
from .algebraic import drop_gradient_marks, remove_identities
from .branches import simplify_branches
from .constant_folding import fold_constants
from .cse import merge_common_subexpressions
from .dead_code import remove_dead_code
from .if_conversion import select_small_branches
from .licm import hoist_loop_invariants

_PASSES = (
    drop_gradient_marks,
    remove_dead_code,
    fold_constants,
    remove_identities,
    merge_common_subexpressions,
    simplify_branches,
    remove_dead_code,
    select_small_branches,
    hoist_loop_invariants,
    merge_common_subexpressions,
    remove_dead_code,
)
_CHANGE_GRADIENTS = (drop_gradient_marks, select_small_branches)


def optimize(graph: Graph, tuning: Tuning = DEFAULT_TUNING, *, training: bool = False) -> None:
    """Simplify a graph in place. With `training`, its gradients stay as they are too."""
    for run in _PASSES:
        if not (training and run in _CHANGE_GRADIENTS):
            run(graph, *([tuning.speculated_ops] if run is select_small_branches else []))

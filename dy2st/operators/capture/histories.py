"""What the ops traced so far tell of a tensor's autograd history."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...ir import Var
from ..state.trace import current
from ..tensors.values import Marked
from .environment import captured

if TYPE_CHECKING:
    from ...graph.autodiff.backward import History


def history_so_far() -> History:
    from ...graph.autodiff.backward import History  # It is slow to import.

    return History([op for block in current().recorder.open_blocks() for op in block.ops])


def is_carried(variables: set[Var]) -> bool:
    """True if one is a variable of a loop that is being traced, so its history is not known yet."""
    return any(variables.intersection(block.args) for block in current().recorder.open_blocks())


def has_leaf(variables: Iterable[Var]) -> bool:
    """True if a gradient is asked for one of these, by the caller or by the function."""
    inputs, marked = captured().inputs, current().side_table(Marked)
    return any(var in marked or (var in inputs and inputs[var].requires_grad) for var in variables)


def may_have_gradients(variables: Iterable[Var]) -> bool:
    """False if these tensors all stop gradients, on every path."""
    sources = history_so_far().possible_sources(*variables)
    return has_leaf(sources) or is_carried(sources)

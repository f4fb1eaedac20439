"""Reverse-mode differentiation of a pure graph, through any control flow.

`activity` finds what has a gradient. `reverse` walks the ops backwards, with the rules in `rules`
and `lists`, and builds a block that reads forward values wherever they are. `tapes` then has the
forward ops hand those values over. `inner` and `split` are the two uses of all this.
"""

from .nested_grad import expand_gradients
from .split import Split, gradient_graph, split_gradients

__all__ = ["Split", "expand_gradients", "gradient_graph", "split_gradients"]

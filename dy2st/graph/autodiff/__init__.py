"""Reverse-mode differentiation of a pure graph, through any control flow.

A *cotangent* is the gradient with respect to a variable, and a *seed* is that of a result. A
variable is *active* if it has one. A *residual* is a forward value that the backward ops read.

`activity` finds the active variables. `reverse` walks the ops backwards, with the rules in `rules`
and `lists`, and builds a block that reads residuals wherever they are. `tapes` then has the forward
ops hand those over. `nested_grad` and `split` are the two passes that use all this.
`targets` and `backward` check what a function's own `paddle.grad` and `backward()` ask for.

The gradient of a tensor op comes from our `formulas`, or from Paddle's `kernels`.
"""

from .nested_grad import expand_gradients
from .split import Backward, gradient_graph, join_gradients, split_gradients

__all__ = ["Backward", "expand_gradients", "gradient_graph", "join_gradients", "split_gradients"]

"""Lower a pure graph to array ops.

`walk` hands each op to its shared rule, and leaves those without one to Paddle. The rules write
primitives, which the other modules turn into array ops.
"""

from .walk import Lowered, lower

__all__ = ["Lowered", "lower"]

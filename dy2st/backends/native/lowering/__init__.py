"""Lower a pure graph to array ops.

`walk` hands each op to its shared rule, and leaves those without one to Paddle. The rules write
primitives, which the other modules turn into array ops.

>>> from dy2st.ir.text import parse
>>> print(lower(parse('''
... (%x: float32[?, 4], %y: float32[4]) {
...   %z: float32[?, 4] = pd_op.multiply(%x, %y)
... } -> %z''')).graph)
(%0: float32[n0, 4], %1: float32[4], %2: int64[]) {
  array.symbol(%2, name='n0')
  %3: float32[n0, 4] = array.gather(%1, index=(i1,))
  %4: float32[n0, 4] = array.map(%0, %3, function='Mul')
} -> %4
"""

from .walk import Lowered, lower

__all__ = ["Lowered", "lower"]

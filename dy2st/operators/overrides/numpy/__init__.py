"""The NumPy functions that model code applies to sizes and tensors, kept in the graph.

Each runs as it is unless an argument is staged. `tensors.Array` has the methods and operators.
"""

from ...state.registry import Overrides
from . import constructors, numbers, routines

OVERRIDES = Overrides()
for _module in (constructors, numbers, routines):
    OVERRIDES.include(_module.OVERRIDES)

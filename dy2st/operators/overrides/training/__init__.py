"""A whole training step: `backward()`, `.grad`, optimizers, clipping and schedulers.

A gradient or an accumulator is one more input of the graph, which the step overwrites. Either may
not exist yet, so the guard fetches it in a *slot*, with a stand-in for what is missing. Whether it
exists afterwards is a place like any other: branches and loops merge it, and it is written back.
"""

from ...state.registry import Overrides
from . import clipping, gradients, optimizers, rates

OVERRIDES = Overrides()
for _module in (clipping, gradients, optimizers, rates):
    OVERRIDES.include(_module.OVERRIDES)

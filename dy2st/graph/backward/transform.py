"""The steps that both uses of the backward pass share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ...bridge.gradients import recording_gradients
from ...ir import Block, Var
from .builder import Builder
from .cotangents import Algebra
from .forward import Forward
from .reverse import Reversal
from .tapes import Tapes


@contextlib.contextmanager
def reversing(
    body: Block, active: set[Var], backward: Block, *, create_graph: bool = False
) -> Iterator[Reversal]:
    """Record into `backward`, then make the ops of `body` save what it needs of their blocks."""
    with recording_gradients(backward) as recorder:
        build = Builder(recorder)
        forward = Forward(build, body)
        reversal = Reversal(Algebra(build, forward, create_graph), active)
        yield reversal
        recorder.flush()
        forward.insert_notes()
        Tapes(build, forward, reversal.mirrors).supply(backward)
        forward.repeat_literals(backward)

"""The IR's builder, for passes that also call Paddle's functions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ..bridge.recorder import Recorder
from ..errors import Location
from ..ir import Block, Op
from ..ir.builder import Builder


class RecordingBuilder(Builder):
    """Appends to the recorder's current block, so that its ops and Paddle's stay in order."""

    def __init__(self, recorder: Recorder, location: Location | None = None) -> None:
        super().__init__(recorder.block, location)
        self.recorder = recorder

    def extend(self, ops: Sequence[Op]) -> None:
        self.recorder.flush()
        self.recorder.block.ops += ops

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        with self.recorder.inside(block):
            yield

"""The IR's builder, for ops that a trace adds among those that Paddle makes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ...bridge.recorder import Recorder
from ...ir import Block, Operand, Type, Var
from ...ir.builder import Builder


class TraceBuilder(Builder):
    """Appends through a recorder, which keeps ops in order and gives each the user's line."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder.block)
        self._recorder = recorder

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        with self._recorder.inside(block):
            yield

    def add(
        self,
        name: str,
        inputs: Sequence[Operand],
        types: Sequence[Type] = (),
        blocks: Sequence[Block] = (),
        /,
        **attrs: object,
    ) -> list[Var]:
        return self._recorder.add(name, inputs, types, blocks, **attrs)

    @contextlib.contextmanager
    def only_if(self, test: Var) -> Iterator[None]:
        """Put the ops made inside under an `if` that has no results."""
        with self.block() as then:
            yield
        self.add("if", [test], (), [then, Block()])

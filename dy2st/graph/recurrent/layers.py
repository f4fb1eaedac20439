"""The layers and directions of one `pd_op.rnn`."""

from __future__ import annotations

from typing import NamedTuple

import paddle
from paddle.nn.functional import dropout

from ...bridge.recorder import Value
from ...errors import ConversionError, Site
from ...ir import Op, flat
from ...ir.ops import is_random
from .builder import Builder, row, sizes_of
from .cells import CELLS
from .scan import Scan


class _Weights(NamedTuple):
    input: Value
    hidden: Value
    input_bias: Value
    hidden_bias: Value


class Network:
    """Reads and checks the operands of the op. A *unit* is one direction of one layer."""

    def __init__(self, build: Builder, op: Op) -> None:
        self._build, self._op, self._cell = build, op, CELLS[op.attrs["mode"]]
        self._width, self._directions = op.attrs["hidden_size"], 1 + op.attrs["is_bidirec"]
        self._units = op.attrs["num_layers"] * self._directions
        [x], states, weights, lengths = (build.values([*flat([one])]) for one in op.inputs[:4])
        self._steps, self._batch, _ = sizes_of(x)
        self._x = build.conform(x, [self._steps, self._batch, op.attrs["input_size"]], "the input")
        self._weights = self._by_unit(weights)
        shape = self._units, self._batch, self._width
        self._states = [build.conform(state, shape, "the initial state") for state in states]
        self._mask = self._mask_for(*lengths) if lengths else None

    def run(self) -> list[Value]:
        """The outputs of the last layer, and then each final state."""
        x, kept, finals = self._x, None, []
        for first in range(0, self._units, self._directions):
            if first and is_random(self._op):
                # Paddle's kernel draws one mask, and uses it between all layers.
                if kept is None:
                    kept = dropout(paddle.ones_like(x), self._op.attrs["dropout_prob"])
                x = x * kept
            sides = [self._unit(x, first + side) for side in range(self._directions)]
            outputs = [output for output, *_ in sides]
            x = paddle.concat(outputs, -1) if outputs[1:] else outputs[0]
            finals += [states for _, *states in sides]
        return [x, *(paddle.stack(states) for states in zip(*finals, strict=True))]

    def _unit(self, x: Value, unit: int) -> list[Value]:
        """The outputs of one unit, and then its final states."""
        build, weights, gates = self._build, self._weights[unit], self._cell.gates * self._width

        def in_order(sequence: Value) -> Value:
            return paddle.flip(sequence, 0) if unit % self._directions else sequence

        rows = paddle.flatten(in_order(x), 0, 1)
        given = paddle.matmul(rows, weights.input, transpose_y=True) + weights.input_bias
        given = build.reshape(given, [self._steps, self._batch, gates])
        initial = [row(state, unit) for state in self._states]
        mask = None if self._mask is None else in_order(self._mask)
        scan = Scan(build, self._cell, given, weights.hidden, weights.hidden_bias, initial, mask)
        histories = scan.histories(differentiable=self._op.differentiable)
        output = in_order(histories[0][1:])
        output = output if self._mask is None else output * self._mask
        return [output, *(row(history, self._steps) for history in histories)]

    def _by_unit(self, weights: list[Value]) -> list[_Weights]:
        """The op has two matrices for each unit, and then any biases in the same order."""
        count, gates = 2 * self._units, self._cell.gates * self._width
        if len(weights) not in (count, 2 * count):
            raise ConversionError(
                "a recurrent layer has one of its two biases, which Paddle's kernel cannot run",
                "Give it both biases.",
                [Site(self._op.location)],
            )
        biases = weights[count:] or [paddle.zeros([gates], self._x.dtype)] * count
        return [_Weights(*weights[at : at + 2], *biases[at : at + 2]) for at in range(0, count, 2)]

    def _mask_for(self, lengths: Value) -> Value:
        lengths = self._build.conform(lengths, [self._batch], "`sequence_length`").astype("int64")
        fits = paddle.logical_and(lengths >= 0, lengths <= self._steps)
        self._build.require(fits, "a `sequence_length` is negative, or exceeds the input's")
        times = paddle.arange(self._steps, dtype="int64")
        mask = (times.unsqueeze(1) < lengths).astype(self._x.dtype)
        return self._build.reshape(mask, [self._steps, self._batch, 1])

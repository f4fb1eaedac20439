"""The elementwise part of one step of each kind of network.

A *cell* takes the step's input and the hidden state, each already multiplied by its weight, and
then the states. It returns the next states, of which the hidden one is the first.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import paddle
from paddle import tanh
from paddle.nn.functional import relu, sigmoid

from ...bridge.recorder import Value


class Cell(NamedTuple):
    gates: int  # how many times wider than a state the two products are
    step: Callable[..., list[Value]]


def _lstm(given: Value, recurrent: Value, hidden: Value, memory: Value) -> list[Value]:
    admit, forget, candidate, emit = paddle.split(given + recurrent, 4, -1)
    memory = sigmoid(forget) * memory + sigmoid(admit) * tanh(candidate)
    return [sigmoid(emit) * tanh(memory), memory]


def _gru(given: Value, recurrent: Value, hidden: Value) -> list[Value]:
    new, old = paddle.split(given, 3, -1), paddle.split(recurrent, 3, -1)
    reset, update = sigmoid(new[0] + old[0]), sigmoid(new[1] + old[1])
    candidate = tanh(new[2] + reset * old[2])
    return [(hidden - candidate) * update + candidate]


# By the attribute `mode` of the op.
CELLS = {
    "LSTM": Cell(4, _lstm),
    "GRU": Cell(3, _gru),
    "RNN_TANH": Cell(1, lambda given, recurrent, hidden: [tanh(given + recurrent)]),
    "RNN_RELU": Cell(1, lambda given, recurrent, hidden: [relu(given + recurrent)]),
}

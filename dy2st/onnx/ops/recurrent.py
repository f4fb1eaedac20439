"""The fused op behind `nn.SimpleRNN`, `nn.GRU` and `nn.LSTM`."""

from __future__ import annotations

from ...graph.lower.decompose import Value
from ...graph.lower.decompose.arrays import (
    concat,
    narrow,
    reshape,
    shape_of,
    size,
    stack,
    take,
    transpose,
)
from ...graph.lower.decompose.builder import Attrs
from ..builder import Builder
from ..registry import lowers
from .random import dropout

# Paddle's mode -> the operator, where each of its gates is among Paddle's, and its activation.
_MODES = {
    "LSTM": ("LSTM", [0, 3, 1, 2], None),
    "GRU": ("GRU", [1, 0, 2], None),
    "RNN_TANH": ("RNN", [0], "Tanh"),
    "RNN_RELU": ("RNN", [0], "Relu"),
}


@lowers("pd_op.rnn")
def rnn(
    graph: Builder,
    x: Value,
    states: list[Value],
    weights: list[Value],
    lengths: Value | None,
    dropout_state: Value,
    *,
    dropout_prob: float,
    is_bidirec: bool,
    hidden_size: int,
    num_layers: int,
    mode: str,
    is_test: bool,
) -> tuple[Value, Value, list[Value], Value]:
    """`weights` has two matrices for each layer and direction, then their biases in that order."""
    op, gates, activation = _MODES[mode]
    directions = 2 if is_bidirec else 1
    attrs: Attrs = {"direction": "bidirectional" if is_bidirec else "forward"}
    if activation:
        attrs["activations"] = [activation] * directions
    if op == "GRU":
        attrs["linear_before_reset"] = 1

    def packed(first: int) -> Value:
        """One weight for both directions, with its gates in ONNX's order."""
        both = stack(weights[first : first + 2 * directions : 2], 0)
        by_gate = reshape(both, [directions, len(gates), hidden_size, shape_of(both, 2)])
        return reshape(take(by_gate, gates, 1), shape_of(both))

    finals = []
    for layer in range(num_layers):
        if layer and dropout_prob:
            rate = graph.constant(dropout_prob)
            x = dropout(graph, x, None, rate, is_test=is_test, mode="upscale_in_train")[0]
        matrix = 2 * directions * layer
        bias = matrix + 2 * directions * num_layers
        biases = concat([packed(bias), packed(bias + 1)], 1) if bias < len(weights) else None
        initial = [narrow(one, 0, layer * directions, (layer + 1) * directions) for one in states]
        inputs = [x, packed(matrix), packed(matrix + 1), biases, lengths and lengths.to("int32")]
        y, *final = graph.node(
            op, *inputs, *initial, outputs=1 + len(states), hidden_size=hidden_size, **attrs
        )
        x = reshape(transpose(y, [0, 2, 1, 3]), [size(x, 0), size(x, 1), directions * hidden_size])
        if lengths:  # An empty sequence keeps its state, which ONNX Runtime would zero.
            is_empty = reshape(graph.Equal(lengths, 0), [-1, 1])
            final = [graph.Where(is_empty, *pair) for pair in zip(initial, final, strict=True)]
        finals.append(final)
    states = [concat(layers, 0) for layers in zip(*finals, strict=True)]
    return x, dropout_state, states, graph.constant([], "uint8")

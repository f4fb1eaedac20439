"""The kernels that are trusted with memory, tried where they have least to do."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import _C_ops

from dy2st.backends.paddle.executor import Executable
from dy2st.backends.paddle.writer import write
from dy2st.bridge.recorder import recording, type_of
from dy2st.graph.functionalize import functionalize
from dy2st.ir import Block, Graph, Input, Var


def index(x):
    return x.argsort().flatten()[:1] * 0


def steps(x):
    """Each of these is one op, or ends in the one that matters."""
    unary = "abs ceil cos erf exp floor log sigmoid sign sin sqrt square tanh".split()
    activations = "gelu hardsigmoid hardswish leaky_relu log_softmax relu relu6 silu softmax swish"
    return [
        *(getattr(paddle, name)(x) for name in unary),
        *(getattr(F, name)(x) for name in activations.split()),
        *(getattr(paddle, name)(x, 0) for name in "sum max min mean prod cumsum argmax".split()),
        *(_C_ops.cast(x, x.dtype), _C_ops.assign(x), x.reshape([1, 3]), x.expand([1, 3])),
        *(x.squeeze(1), x.unsqueeze(0), x.flatten(1), x.transpose([0, 1]), x.tile([1, 1])),
        *(paddle.concat([x]), paddle.stack([x]), *x.split(1), *x.split([3], 1), x.clip(-9, 9)),
        *(x.scale(1.0), x.pow(1), paddle.slice(x, [0], [0], [1]), x.flip(0), x.tril(9)),
        *(paddle.add_n([x]), _C_ops.pad(x, [0] * 4, 0.0), F.dropout(x, training=False)),
        *(paddle.gather(x, index(x)), F.embedding(index(x), x), paddle.index_select(x, index(x))),
        *(paddle.matmul(x, x, transpose_y=True), paddle.dot(x, x), F.layer_norm(x, [3])),
        *(paddle.where(x > 0.5, x, x), (x > 0.5).all(0), (x > 0.5).any(0)),
        paddle.strided_slice(x, [0], [0], [1], [1]),
        paddle.index_put(x, (index(x), index(x)), x.sum()),
        paddle.put_along_axis(x, index(x).reshape([1, 1]), 7.0, 1),
        paddle.scatter(x, index(x), x),
    ]


@pytest.mark.parametrize("use", [lambda y: y, lambda y: paddle.concat([y.flatten()] * 2)])
def test_results_are_new_and_owe_nothing_to_earlier_calls(use):
    """A returned value is made afresh in each call. One that is only read keeps its buffer."""
    inputs = [paddle.rand([1, 3]) + 0.01 for _ in range(3)]
    body = Block([Var(type_of(inputs[0]))])
    with recording(body) as r:
        body.results = [r.var(use(y)) for y in steps(r.value(body.args[0]))]
    graph = Graph(body, [Input("x")])
    functionalize(graph)
    executable = Executable(write(graph))

    calls = [executable([x]) for x in inputs]

    tensors = inputs + [y for results in calls for y in results]
    assert len({y.data_ptr() for y in tensors}) == len(tensors)
    for x, results in zip(inputs, calls, strict=True):
        for got, expected in zip(results, steps(x), strict=True):
            np.testing.assert_allclose(got, use(expected), rtol=1e-6)

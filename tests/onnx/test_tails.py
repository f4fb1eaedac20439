"""ONNX's own `Sigmoid` and `Softmax` are used just where their tails cannot show."""

import numpy as np
import onnx
import paddle
import paddle.nn.functional as F
import pytest

import dy2st

X = paddle.to_tensor(np.linspace(-90, 30, 64, dtype="float32").reshape(8, 8))
EYE = paddle.eye(8)
HIDDEN = paddle.full([8, 1], -np.inf)


def in_a_loop(x):
    y = x
    while x.max() > 10:
        y, x = F.sigmoid(x) @ EYE, x / 2
    return y.log()


def operators(function, path):
    dy2st.export_onnx(function, path, [X])
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * F.sigmoid(x) + 1).T @ EYE,
        lambda x: F.softmax(x @ EYE * 0.3) @ x,
        lambda x: F.layer_norm(F.softmax(x @ EYE + (x > 0).astype("float32") * -1e4) @ x, 8),
    ],
)
def test_gates_and_attention_take_one_node(function, tmp_path):
    assert operators(function, tmp_path / "m.onnx").isdisjoint({"Exp", "ReduceMax"})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.sigmoid(x / 2).T * 3,
        lambda x: (F.sigmoid(x / 2) @ EYE).log(),
        lambda x: F.sigmoid(x / 2).astype("bool"),
        lambda x: 1 / (F.sigmoid(x / 2) @ EYE),
        lambda x: (F.sigmoid(x / 2) @ EYE).argsort(),
        lambda x: (F.softmax(x @ EYE * 9) @ EYE).log(),
        lambda x: F.softmax(x @ EYE + HIDDEN) @ x,
        lambda x: F.softmax(x @ EYE - np.inf) @ x,
        lambda x: F.softmax((x @ EYE).masked_fill(x < 0, -np.inf)) @ x,
        lambda x: F.softmax(x @ EYE + (x > 0).astype("float32").log()) @ x,
        in_a_loop,
    ],
)
def test_a_tail_or_a_masked_row_that_shows_is_eagers(function, tmp_path):
    dy2st.export_onnx(function, tmp_path / "m.onnx", [X], verify=False)
    np.testing.assert_allclose(dy2st.load(tmp_path / "m.onnx")(X), function(X), rtol=1e-3)

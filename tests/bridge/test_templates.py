"""An op means what its data says, whoever built it."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle.static import InputSpec

from dy2st import ConversionError
from dy2st.backends import training
from dy2st.backends.paddle import BACKEND
from dy2st.ir import Input
from dy2st.ir.text import parse
from dy2st.tracing.snapshot import snapshot


def one_op(call):
    return parse(f"(%x: float32[2, 3]) {{\n%y: float32[2, 3] = {call}\n}} -> %y")


def test_a_changed_attribute_changes_the_result():
    graph = snapshot(lambda x: F.softmax(x, 1), [InputSpec([2, 3])]).graph
    graph.body.ops[-1].attrs["axis"] = 0
    x = paddle.rand([2, 3])
    np.testing.assert_array_equal(BACKEND.compile(graph)([x])[0], F.softmax(x, 0))


def test_a_traced_graph_runs_from_its_data_alone():
    def f(x):
        for _ in range(x.sum().astype("int64")):
            x = paddle.concat([x[:, 1:] * 0.5 + 1, paddle.ones([2, 1])], 1).flip([0])
        return F.pad(x, [0, 0, 1, 2]).astype("float64").sum(1, keepdim=True)

    graph = snapshot(f, [InputSpec([2, 3])]).graph
    for op in graph.body.walk():
        op.template = None
    x = paddle.rand([2, 3]) + 1
    np.testing.assert_array_equal(BACKEND.compile(graph)([x])[0], f(x))


def test_an_op_built_by_hand_has_its_gradient():
    graph = one_op("pd_op.tanh(%x)")
    graph.inputs = [Input("x", requires_grad=True)]
    x = paddle.rand([2, 3])
    x.stop_gradient = False
    [y] = training.compile_graph(graph, BACKEND)([x])
    np.testing.assert_array_equal(paddle.grad(y, x)[0], paddle.grad(x.tanh(), x)[0])


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("pd_op.tanhh(%x)", "no such op"),
        ("pd_op.softmax(%x, dim=0)", "lacks `axis`"),
        ("pd_op.softmax(%x, axis=0, fast=True)", r"should be \['axis'\]"),
        ("pd_op.tanh_(%x)", "`reuses` should be"),
    ],
)
def test_an_op_that_paddle_cannot_take_is_refused(call, reason):
    with pytest.raises(ConversionError, match=reason):
        BACKEND.compile(one_op(call))


def test_an_unknown_op_is_an_error_for_autodiff():
    graph = one_op("prim.Tanh(%x)")
    graph.inputs = [Input("x", requires_grad=True)]
    with pytest.raises(ConversionError, match=r"prim\.Tanh"):
        training.compile_graph(graph, BACKEND)

"""The table of backends, and what training asks of one."""

import pickle

import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.backends import paddle as default
from dy2st.backends.base import Backend
from dy2st.graph.tuning import Tuning
from dy2st.testing import assert_same


def double(x):
    return x * 2


def runs_on_paddle(static):
    assert static(paddle.ones([2])).tolist() == [2, 2]
    return static.main_program is not None


def test_the_environment_sets_the_backend_of_functions_that_name_none(monkeypatch):
    static = dy2st.to_static(double)
    monkeypatch.setenv("DY2ST_BACKEND", "onnxruntime")
    assert not runs_on_paddle(static)
    assert runs_on_paddle(dy2st.to_static(double, backend="paddle"))

    pickled = pickle.dumps(static)
    monkeypatch.setenv("DY2ST_BACKEND", "")
    assert runs_on_paddle(pickle.loads(pickled))


def test_an_unknown_backend_is_refused_with_the_known_ones(monkeypatch):
    with pytest.raises(ValueError, match=r"unknown backend 'tvm'.*'native'"):
        dy2st.to_static(double, backend="tvm")
    monkeypatch.setenv("DY2ST_BACKEND", "tvm")
    with pytest.raises(ValueError, match=r"DY2ST_BACKEND names the unknown backend 'tvm'"):
        dy2st.to_static(double)(paddle.ones([2]))


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(8, 8)

    def forward(self, x, n):
        for _ in range(n):
            x = paddle.tanh(self.cell(x)) * x.sin()
        return x.exp().sum(0)


@pytest.mark.parametrize(
    ("tuning", "present", "absent"),
    [
        (Tuning(defers_matmul=False, gradient_kernels=True), {"empty"}, {"concat"}),
        (Tuning(defers_matmul=False, packed_elements=64), {"concat"}, set()),
        (Tuning(saves_shapes_only=False, gradient_kernels=True), {"concat"}, {"empty"}),
    ],
)
def test_training_gives_a_backend_both_passes_as_it_wants_them(
    monkeypatch, tuning, present, absent
):
    seen = []

    def compile_graph(graph, *, freeze_params=False):
        seen.append({op.name.removeprefix("pd_op.") for op in graph.body.walk()})
        return default.compile_graph(graph)

    monkeypatch.setattr(default, "BACKEND", Backend(compile_graph, tuning))
    x = paddle.rand([2, 8])
    x.stop_gradient = False
    assert_same(Recurrent(), [(x, paddle.to_tensor(n)) for n in (3, 0)], grad=True)
    forward, backward = seen
    assert present <= forward | backward
    assert not absent & (forward | backward)

"""A loop that only appends to a list does not carry it."""

import numpy as np
import onnx
import paddle
import pytest
from paddle.static import InputSpec

import dy2st
from dy2st.testing import assert_same
from tests.samples import counts, tensor


def each_iteration(x, n):
    items, numbers = [x, -x], [0]
    for i in range(n):
        x = paddle.tanh(x)
        items.append(x)
        numbers.append(i)
    return paddle.stack(items[::-1], axis=1), items[-2], sum(numbers)


def some_iterations(x, n):
    items = []
    for i in range(n):
        if i % 3 == 1:
            items.append(x * i)
        elif i > 3:
            items.append(-x)
    return paddle.concat(items) if items else x


def until_a_break(x, n):
    items = []
    while True:
        if len(items) >= n:
            break
        x = x * 2
        items.append(x.argmax())
    return paddle.stack(items) if items else paddle.zeros([1], "int64")


def reads_the_last(x, n):
    items = [x]
    for _ in range(n):
        items.append(items[-1] + 1)
    return paddle.stack(items)


def nested(x, n):
    items = []
    for i in range(n):
        for j in range(i):
            items.append(x * j)
    return paddle.stack(items) if items else x[None]


def joined_to_another(x, n):
    items = []
    if n > 1:
        items.append(x * 2)
    return paddle.stack([x, *items])


def inserts_in_loops(graph, is_inside=False):
    inner = [(one.g, node.op_type == "Loop") for node in graph.node for one in node.attribute]
    own = is_inside * sum(node.op_type == "SequenceInsert" for node in graph.node)
    return own + sum(inserts_in_loops(one, is_inside or is_loop) for one, is_loop in inner)


@pytest.mark.parametrize(
    "program",
    [each_iteration, some_iterations, until_a_break, joined_to_another, reads_the_last, nested],
)
def test_lists_match_eager(program, tmp_path):
    assert_same(dy2st.to_static(program, backend="onnxruntime"), counts(6, 0, 1, 2), grad=False)
    dy2st.export_onnx(program, tmp_path / "model.onnx", list(counts()[0]))
    inserts = inserts_in_loops(onnx.load(tmp_path / "model.onnx").graph)
    assert bool(inserts) == (program in (reads_the_last, nested))


def test_items_of_unknown_size_that_are_stacked(tmp_path):
    def f(x, n):
        items = []
        for _ in range(n):
            x = x + 1
            items.append(x)
        return paddle.stack(items) if items else x[None]

    dy2st.export_onnx(f, path := tmp_path / "model.onnx", [InputSpec([None, 2]), tensor(1)])
    assert not inserts_in_loops(onnx.load(path).graph)
    for n in map(tensor, (3, 0)):
        np.testing.assert_array_equal(dy2st.load(path)(x := paddle.ones([4, 2]), n), f(x, n))

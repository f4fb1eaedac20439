"""A loop that writes items does no work on the whole tensor."""

import paddle
import pytest

import dy2st
from dy2st.ir.passes import observing
from dy2st.testing import assert_same
from tests.samples import counts, tensor


def fill(x, n):
    rows = paddle.zeros([n + 1, 3])
    for i in range(n):
        rows[i - 1] = x * i + rows[i]
    return rows


def keeps_the_old(x, n):
    total = paddle.zeros([3])
    for i in range(n):
        new = paddle.scatter(x, tensor([i % 3]), total[:1] + 1)
        newer = paddle.index_add(new, tensor([0]), 0, x[:1])
        newest = paddle.put_along_axis(newer, tensor([1]), x[2:], 0)
        total, x = total + x * new - newer, newest
    return total, x


@pytest.mark.parametrize("program", [fill, keeps_the_old])
@pytest.mark.parametrize("grad", [False, True])
def test_matches_eager(program, grad):
    assert_same(program, counts(), grad=grad)


@pytest.mark.parametrize("size", [tensor(5), 5000, 200_000])
def test_a_loop_neither_copies_nor_numbers_the_tensor(size):
    def f(x, n):
        rows = paddle.zeros([size, 3])
        for i in range(n):
            rows[i - 1] = x + i
        return rows

    graphs = []
    with observing(lambda name, graph: graphs.append(graph)):
        assert paddle.equal_all(dy2st.to_static(f)(*counts()[0]), f(*counts()[0]))
    [loop] = [op for op in graphs[-1].body.ops if op.name == "while"]
    names = {op.name for op in loop.blocks[0].ops}
    assert "pd_op.set_value_with_tensor_" in names
    assert not names & {"pd_op.arange", "pd_op.assign", "pd_op.set_value_with_tensor"}


def rows_in_order(x, n):
    rows, numbers = paddle.ones([6, 3]), paddle.zeros([6], "int64")
    for i in range(n):
        x = paddle.tanh(x)
        rows[i], numbers[i + 1] = x, x.argmax()
    return rows, numbers


def columns_until_a_break(x, n):
    columns = paddle.ones([3, n + 1])
    for i in range(1, n):
        columns[:, i] = x * i
        if i == 3:
            break
    return columns


def rows_of_an_argument(x, n):
    rows = x.tile([5, 1])
    for _ in range(n):
        for i in range(n):
            rows[i] = x * i
        x = x + 1
    return rows


def one_row_again(x, n):
    rows = paddle.zeros([3, 3])
    for i in range(n):
        rows[i - 2] = x * i
    return rows


@pytest.mark.parametrize(
    ("program", "is_deferred"),
    [
        *((one, True) for one in (rows_in_order, columns_until_a_break, rows_of_an_argument)),
        *((one, False) for one in (fill, one_row_again)),
    ],
)
def test_onnxruntime_writes_rows_after_the_loop_if_it_can(program, is_deferred):
    graphs = {}
    with observing(graphs.__setitem__):
        assert_same(dy2st.to_static(program, backend="onnxruntime"), counts())
    *_, loop = (op for op in graphs["defer_row_writes"].body.walk() if op.name == "while")
    writes = [op for op in loop.blocks[0].walk() if op.name == "pd_op.set_value_with_tensor"]
    assert bool(writes) != is_deferred


@pytest.mark.parametrize("backend", ["paddle", "onnxruntime"])
def test_an_index_out_of_range_still_raises(backend):
    def f(n, size, one):
        rows = paddle.zeros([size])
        for i in range(n):
            rows[i] = one
        return rows

    with pytest.raises(IndexError, match=r"rows\[i\] = one"):
        dy2st.to_static(f, backend=backend)(tensor(3), tensor(2), tensor(1.0))

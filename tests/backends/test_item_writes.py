"""On the default backend, a loop that writes items does no work on the whole tensor."""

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


@pytest.mark.parametrize("size", [tensor(5), 5000, 20000])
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
    assert not names & {
        "pd_op.arange",
        "pd_op.gather",
        "pd_op.assign",
        "pd_op.set_value_with_tensor",
    }


def test_an_index_out_of_range_still_raises():
    def f(n, size):
        rows = paddle.zeros([size])
        for i in range(n):
            rows[i] = 1.0
        return rows

    with pytest.raises(IndexError, match=r"rows\[i\] = 1.0"):
        dy2st.to_static(f)(tensor(3), tensor(2))

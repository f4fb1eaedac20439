"""In a loop, a write costs what is written, and not the whole tensor."""

import numpy as np
import paddle
import pytest

from dy2st.backends.native.array_ops import count_of
from dy2st.ir.passes import observing
from dy2st.ir.sizes import estimate, product
from tests.backends.native.batches import all_native, convert, numbers, tensors

SIDE = 100


def item(x, i, at):
    x[i, i + 1] += 1


def item_of_a_row(x, i, at):
    x[i][3] = x[i - 1, 2]


def row(x, i, at):
    x[i] = x[i - 1] * 2


def column(x, i, at):
    x[:, i] = 0


def block(x, i, at):
    x[i : i + 2, 3:7:2] = 1


def rows_by_index(x, i, at):
    x[at + i] = 5


def columns_by_index(x, i, at):
    x[:, at + i] = 5


def points(x, i, at):
    x[at, at + i] += 1


def swap(x, i, at):
    x[i, 0], x[i + 1, 0] = x[i + 1, 0].clone(), x[i, 0].clone()


def swap_rows(x, i, at):
    first, second = x[i].clone(), x[i + 1].clone()
    if first[0] > second[0]:
        x[i] = second
        x[i + 1] = first


def through_a_transpose(x, i, at):
    x.T[i, 2] = 7


def through_a_reshape(x, i, at):
    x.reshape([-1])[i] = 7


def scatter(x, i, at):
    x.scatter_(at + i, x[:2] + 1, overwrite=False)


def index_add(x, i, at):
    x.index_add_(at + i, 1, paddle.ones([SIDE, 2]))


def put_along_axis(x, i, at):
    x.put_along_axis_((at + i).reshape([1, 2]), 3.0, 0, broadcast=False)


WRITES = [item, item_of_a_row, row, column, block, rows_by_index, columns_by_index, points]
WRITES += [swap, swap_rows]
WRITES += [through_a_transpose, through_a_reshape, scatter, index_add, put_along_axis]


def elements_touched(op):
    """A length that is known only at run time counts as a whole side."""
    if op.name == "array.kernel":
        return estimate(product(op.attrs["kernel"].extents), SIDE)
    return count_of(op.results[0]) if op.name == "array.copy" else 0


@pytest.mark.parametrize("write", WRITES)
def test_a_write_in_a_loop_touches_no_more_than_a_few_rows(write):
    def fill(x, at, count):
        x = x.clone()
        i = paddle.zeros([], "int64")
        while i < count:
            write(x, i, at)
            i = i + 1
        return x

    stages = {}
    arrays = [numbers((SIDE, SIDE), "float32"), np.array([4, 1]), np.array(9)]
    with all_native(), observing(stages.__setitem__):
        found = convert(fill, arrays, any_size=False)(*tensors(arrays))
    np.testing.assert_array_equal(found, fill(*tensors(arrays)))
    [loop] = (op for op in stages["plan_memory"].body.ops if op.name == "while")
    assert 0 < max(map(elements_touched, loop.blocks[0].walk())) <= 2 * SIDE

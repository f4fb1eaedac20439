"""Native ops fail as the default backend's do, at the user's line, and the next call works."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from tests.backends.native.batches import all_native, convert, numbers, tensors

X = numbers((3, 4), "float32")


def write(x, at, value):
    y = x.clone()
    y[at] = value
    return y


# Each takes `X` and an int64[1]. It works for 1, and fails for the numbers beside it.
BAD_INDICES = {
    "item": (lambda x, i: x[i[0]], 3, -4, 2**62),
    "item of a column": (lambda x, i: x[:, i[0]], 4, -5),
    "rows": (lambda x, i: x[i.tile([19])], 3, -4, -(2**63)),
    "points": (lambda x, i: x[i, i], 3, -4),
    "gather": (lambda x, i: paddle.gather(x, i), 3, -4),
    "gather_nd": (lambda x, i: paddle.gather_nd(x, i.tile([2, 2]).reshape([2, 2])), 3, -4),
    "index_select": (lambda x, i: paddle.index_select(x, i, 1), 4, -5),
    "take_along_axis": (lambda x, i: paddle.take_along_axis(x, i.tile([3, 1]), 1), 4, -5),
    "index_sample": (lambda x, i: paddle.index_sample(x, i.tile([3, 1])), 4, -1),
    "embedding": (lambda x, i: F.embedding(i, paddle.ones([3, 2])), 3, -2),
    "one_hot": (lambda x, i: F.one_hot(i, 3), 3, -1),
    "cross_entropy": (lambda x, i: F.cross_entropy(x[:1], i), 4, -1),
    "nll_loss": (lambda x, i: F.nll_loss(x[:1].reshape([1, 4]), i.reshape([1])), 4, -1),
    "bincount": (lambda x, i: paddle.bincount(i), -1),
    "write an item": (lambda x, i: write(x, (i[0], 0), 1.0), 3, -4),
    "write rows": (lambda x, i: write(x, i.tile([2]), 1.0), 3, -4),
    "scatter": (lambda x, i: paddle.scatter(x, i, x[:1]), 3, -4),
    "scatter_nd_add": (lambda x, i: paddle.scatter_nd_add(x, i.reshape([1, 1]), x[:1]), 3, -4),
    "index_add": (lambda x, i: paddle.index_add(x, i, 0, x[:1]), 3, -4),
    "put_along_axis": (lambda x, i: paddle.put_along_axis(x, i.tile([3, 1]), 1.0, 1), 4, -5),
}
BAD_NUMBERS = {
    "floor_divide": (lambda x, i: x.astype("int64") // i, 0),
    "remainder": (lambda x, i: x.astype("int32") % i.astype("int32"), 0),
    "scalar division": (lambda x, i: 7 // i[0], 0),
    "topk": (lambda x, i: paddle.topk(x, i[0]), 5, -1),
    "clip": (lambda x, i: paddle.clip(x, i.astype("float32"), 2.0), 3),
    "repeat_interleave": (lambda x, i: x[:1].repeat_interleave(i, 0), -1),
    "probability": (lambda x, i: F.binary_cross_entropy(x * 0 + i.astype("float32"), x), 2),
    "arange": (lambda x, i: paddle.arange(0, 5, i[0]), 0),
    "zeros": (lambda x, i: paddle.zeros([i[0], 2]), -2),
}
BAD_SIZES = {
    "broadcast": (lambda x, i: x + x[: i[0]], 2),
    "matmul": (lambda x, i: x @ x.T[i[0] - 1 :], 2, 4),
    "dot": (lambda x, i: paddle.dot(x[0], x[1, i[0] - 1 :]), 2, 4),
    "concat": (lambda x, i: paddle.concat([x, x[i[0] - 1 :]], 1), 2, 3),
    "stack": (lambda x, i: paddle.stack([x, x[i[0] - 1 :]]), 3),
    "reshape": (lambda x, i: x.reshape([i[0], -1]), 5, -1, -2),
    "expand": (lambda x, i: x.expand([i[0] + 2, 4]), 2, -1),
    "expand_as": (lambda x, i: x.expand_as(x[i[0] - 1 :]), 2, 3),
    "split": (lambda x, i: paddle.split(x, [i[0], 2]), 2, 0),
    "split evenly": (lambda x, i: paddle.split(x[i[0] :], 2), 0),
    "crop": (lambda x, i: paddle.crop(x, [2, 2], i.tile([2]).reshape([2]).astype("int32")), 2),
    "max": (lambda x, i: x[: i[0]].max(), 0),
    "min": (lambda x, i: x[: i[0]].min(0), 0),
    "cross": (lambda x, i: paddle.cross(x[:, i[0] :], x[:, i[0] :], 1), 0),
    "tile": (lambda x, i: x.tile([i[0], 1]), -1),
    "write a slice": (lambda x, i: write(x, slice(0, 1), x[: i[0]]), 2),
    "write everything": (lambda x, i: write(x[:1], ..., x[: i[0]]), 2),
    "write by mask": (lambda x, i: write(x, x > -99, x.flatten()[i[0] - 1 :]), 2),
}
CASES = BAD_INDICES | BAD_NUMBERS | BAD_SIZES


@pytest.mark.parametrize("name", CASES)
def test_op_fails_as_on_the_default_backend(name):
    function, *numbers = CASES[name]
    good = [X, np.array([1])]
    default = convert(function, good, any_size=True, backend="paddle")
    with all_native():
        native = convert(function, good, any_size=True)
        for number in numbers:
            bad = [X, np.array([number])]
            with pytest.raises(Exception, match="test_op_errors") as expected:
                default(*tensors(bad))
            with pytest.raises(expected.type, match=r"test_op_errors.py:\d+"):
                native(*tensors(bad))
        found = paddle.utils.flatten(native(*tensors(good)))
    for got, want in zip(found, paddle.utils.flatten(function(*tensors(good))), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "number"),
    [
        (lambda x, i: x[: i[0]].argmax(), 0),
        (lambda x, i: F.embedding(i, paddle.ones([3, 2])), -1),
    ],
)
def test_op_fails_where_paddle_reads_out_of_bounds(function, number):
    arrays = [X, np.array([number])]
    with all_native(), pytest.raises(ValueError, match=r"test_op_errors.py:\d+"):
        convert(function, arrays, any_size=True)(*tensors(arrays))

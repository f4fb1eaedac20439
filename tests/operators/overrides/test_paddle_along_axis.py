import numpy as np
import paddle
import pytest
from paddle.static import InputSpec

import dy2st
from dy2st.testing import assert_same

X = np.arange(15, dtype="float32").reshape(5, 3)
# As many rows as X or one, and fewer columns or more.
INDICES = tuple(np.arange(m * n).reshape(m, n) % 3 for m, n in [(5, 2), (1, 2), (1, 4), (5, 4)])


@pytest.mark.parametrize(
    "call",
    [
        "x.take_along_axis(i, 1), paddle.take_along_axis(input=x[:1], indices=i, dim=-1)",
        "x.take_along_axis(i, 1, broadcast=False), paddle.gather(x, 1, i)",
        "x.put_along_axis(i, 9.0, 1), x.put_along_axis(i, v, -1, 'add')",
        "x.put_along_axis(i, 9, 1, broadcast=False), (x + 0).put_along_axis_(i, v, 1, 'add')",
        "x.put_along_axis(i, n, 1), x.put_along_axis(i, n, 1, broadcast=False)",
        "paddle.scatter_add(x, 1, i, v), paddle.scatter_reduce(x, 1, i, v, 'amax')",
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_indices_broadcast_as_in_eager(same, call, dynamic):
    body = f"v, n = i.astype('float32') + 7, x.max().item(); [(y, list(y.shape)) for y in ({call})]"
    same(body, x=X, i=INDICES, dynamic=dynamic)


@pytest.mark.parametrize("backend", ["paddle", "native"])
@pytest.mark.parametrize("unknown", ["x", "i"])
def test_an_unknown_size_broadcasts_against_a_known_one(define, unknown, backend):
    subject = define("x, i", "x.take_along_axis(i, 1), x[:1].take_along_axis(i, 1)")
    shapes = {unknown: {0: dy2st.Dim("rows")}}
    converted = dy2st.to_static(subject, backend=backend, dynamic_shapes=shapes)
    assert_same(converted, [(paddle.to_tensor(X), paddle.to_tensor(i)) for i in INDICES[:2]])


@pytest.mark.parametrize(
    "call",
    [
        "paddle.gather(x[:2], 1, i)",
        "paddle.scatter_add(x[:2], 1, i, x)",
        "paddle.scatter_add(x, 1, i, x[:2])",
    ],
)
def test_indices_that_do_not_fit_raise_as_in_eager(define, call):
    subject, arguments = define("x, i", call), [paddle.to_tensor(one) for one in (X, INDICES[0])]
    converted = dy2st.to_static(subject, [InputSpec([None, 3]), InputSpec([None, 2], "int64")])
    for function in (subject, converted):
        with pytest.raises(RuntimeError, match="Size does not match"):
            function(*arguments)

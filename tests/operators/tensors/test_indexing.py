import numpy as np
import paddle
import pytest

import dy2st

X = np.arange(24, dtype="float32").reshape(2, 3, 4)

KEYS = [
    "1",
    "-1, :, -2",
    "...",
    ":, None, 1:",
    "..., ::2",
    ":, ::-1, 9:-9:-2",
    ":, :, 2:-1:-1",
    ":, 2:1",
    ":, -9:9",
    "i",
    "0, i.item(), i",
    "i, :, 1:3",
    ":, i:, :i",
    ":, :, :: 2 * i + 1",
    ":, i :: -1",
    "np.int64(1), np.array(1)",
    "[1, 0]",
    ":, [i, 2]",
    "1, :, rows",
    "rows, :, rows",
    ":, rows, rows",
    ":, rows[:, None], rows",
    ":, :, rows[:, None]",
    "rows, None",
    "x > 6",
    "x[:, :, 0] > 6",
    ":, x[0, :, 0] > 1",
    ":, x[0] > 6",
    "[True, False], 0",
    "rows == 0, rows[:1]",
    "True",
    "i > 0",
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("key", KEYS)
def test_reading_items(same, key, dynamic):
    same(f"x[{key}]", x=X, i=(1, -1, 0), rows=[0, -1], dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("key", KEYS)
def test_writing_items(same, key, dynamic):
    body = f"y = x.clone(); z = x.clone(); y[{key}] = 7.5; z[{key}] = -x[{key}]; y, z"
    same(body, x=X, i=(1, 0), rows=[0, 1], dynamic=dynamic)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float16", "float64", "complex64"])
def test_items_of_every_dtype(same, dtype):
    body = "y = x.clone(); y[i] = x[0]; y[0, 1] = 1; y, x[i], x[:, i[None]], x[..., ::2]"
    same(body, x=X.astype(dtype), i=(1, -1))


@pytest.mark.parametrize(
    "key", ["i", ":, i", "..., i", ":, i:", "::-1, i", "rows", ":, rows, rows", "x > 6"]
)
def test_gradients_flow_through_items(same, key):
    body = f"y = x * 2; y[{key}] = x[{key}] ** 2; y, x[{key}]"
    same(body, x=X, i=(1, -1), rows=[0, 1], grad=True)


@pytest.mark.parametrize(
    "body",
    [
        "x[i][1] = 5; x",
        "row = x[i]; x[i] = 0; row",
        "x[i] += 1; x",
        "x[:][0] = 1; x",
        "x[[0]][0] = 1; x",
        "x[0] = np.arange(4); x",
        "x[0] = i; x[1] = i.item(); x",
        "x[0] = x[1][None, None]; x",
    ],
)
def test_writes_reach_what_they_reach_in_eager(same, body):
    same(body, x=X, i=(1, -2))


@pytest.mark.parametrize("body", ["x[i]", "x[0, 0, i] = 1; x", "x[i[None]] = 1; x", "x[i[None]]"])
@pytest.mark.parametrize("index", [4, -5])
def test_a_run_time_index_out_of_range_is_an_error(define, body, index):
    subject = dy2st.to_static(define("x, i", body))
    with pytest.raises(IndexError):
        subject(paddle.to_tensor(X), paddle.to_tensor(index))


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("x[2]", IndexError),
        ("x[0, 0, 0, 0]", IndexError),
        ("x[x[0, :, 0] > 0]", IndexError),
        ("x[1.0]", ValueError),
        ("x[x.sum()]", ValueError),
        ("x[0] = [1]; x", ValueError),
        ("x[0] = x[0, 0, :2]; x", ValueError),
    ],
)
def test_a_bad_index_raises_what_eager_raises(define, body, error):
    subject = define("x", body)
    for function in (subject, dy2st.to_static(subject)):
        with pytest.raises(error):
            function(paddle.to_tensor(X))

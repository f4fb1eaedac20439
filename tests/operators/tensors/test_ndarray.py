import numpy as np
import paddle
import pytest

import dy2st

DATA = np.array([[1, -2, 0], [4, 5, -6]])


@pytest.mark.parametrize("dtype", ["bool", "int16", "int32", "float32"])
@pytest.mark.parametrize(
    "results",
    [
        "a + 1, a * 0.5, a / 2, a > 0, a + a, np.arange(3) * a, a * np.float32(2), a // 2, abs(a)",
        "a.sum(), a.mean(0), a.max(), a.min(axis=1, keepdims=True), a.any(), a.all(), a.argmax()",
        "a[0], a[:, -1], a[a > 0], a[[1, 0]], a.T, a.reshape(3, 2), a.astype('int64'), np.sum(a)",
    ],
)
def test_arrays_keep_numpys_meaning(same, dtype, results):
    same(f"a = x.numpy(); [paddle.to_tensor(r) for r in ({results})]", x=DATA.astype(dtype))


def test_arrays_meet_python_and_tensors(same):
    body = "a = x.numpy(); len(a), a.shape, a.tolist(), a[0, 1].item(), bool(a[0, 1]), x * a[0, 0]"
    same(body + ", x + np.asarray(a), float(a.sum())", x=DATA.astype("float32"))


@pytest.mark.parametrize(
    "body", ["np.sort(a)", "a.cumsum()", "np.cbrt(a)", "np.ones(len(a[a > 0]), order='F')"]
)
def test_the_rest_of_numpy_is_refused(define, body):
    with pytest.raises(dy2st.ConversionError, match="NumPy array"):
        dy2st.to_static(define("x", "a = x.numpy(); " + body))(paddle.to_tensor(DATA))


def as_tensors(results):
    return f"[paddle.to_tensor(r) for r in ({results},)]"


@pytest.mark.parametrize(
    "results",
    [
        "np.zeros(n), np.ones([n, 2], 'float32'), np.full((2, n), 7), np.full(3, n / 2)",
        "np.zeros_like(x), np.ones_like(a[a > 0], bool), np.full_like(a, 2.5), np.empty([0, n])",
        "np.arange(n), np.arange(5, n, -2), np.arange(0.1, n, 0.3), np.arange(n, dtype='int32')",
        "np.linspace(0.1, 0.7, n), np.linspace(n, 9, 4, False), np.eye(n), np.eye(2, n, 1)",
        "np.array([n, 1]), np.array([[n], [0.5]]), np.asarray(a[a > 0].tolist(), 'int32')",
        "np.stack([a, a * 0.5], 1), np.concatenate([a, np.ones([n, 3], 'i')]), np.hstack([a, a])",
        "*np.nonzero(a), np.flatnonzero(a > n), np.where(a > n, a, 0.5), np.unique(a[a > n * 2])",
        "np.expand_dims(a, 1), np.transpose(a), np.logical_and(a, a > n), a[None][:, 1, [0, 2]]",
    ],
)
def test_numpy_takes_run_time_sizes(same, each_backend, results):
    same(f"a, n = x.numpy(), i.item(); {as_tensors(results)}", x=DATA, i=(0, 1, 3))


def test_a_negative_size_raises(define):
    with pytest.raises(ValueError, match="negative dimensions"):
        dy2st.to_static(define("i", "np.zeros(i.item())"))(paddle.to_tensor(-1))


@pytest.mark.parametrize(
    "writes",
    [
        "a[0] = [7, n, 9]; a[a > n] = -1.5; a[:, 1][[n % 2]] = 3; a[a[:, 0] > 9, :] *= 2",
        "b = [a[:, 0].ravel(), a.ravel()]; a[0] = n",
        "b = a.T[1:]; a[1] += n; b[0, 0] = 8",
        "b = [a.copy(), a.astype(a.dtype), a.flatten(), np.array(a), +a, a[0, 0]]; a.fill(n)",
        "b = np.ones(4, bool); c = b[1:]; b[n] = False; b = [b, c]",
        "b = np.arange(6.0).reshape(2, 3) * 2; b[n % 2][1] = x.sum(); b += a",
        "b = np.zeros(4)\n    for k in range(n): b[k] += k",
        "b = np.array(1.0); c = b; c += n",
        "b = np.concatenate([a, a[:1]], axis=None); a[0] = n",
        "b = np.zeros([0, 2]) if n == 0 else np.ones([n, 2])",
    ],
)
def test_a_write_reaches_the_views_of_an_array_and_no_copy(same, each_backend, writes):
    results = as_tensors("a, *(b if isinstance(b, list) else [b])")
    same(f"a, n, b = x.numpy(), i.item(), []; {writes}; {results}, x", x=DATA, i=(0, 1, 3))


@pytest.mark.parametrize(
    "write",
    [
        "table[n] = 1",
        "table[n][0] = 1",
        "row = table[n]; row += 1",
        "(table[n] if n else table[-n])[0] = 1",
        "np.zeros([2, 2], order='F')[n] = 1",
    ],
)
def test_a_staged_write_to_an_older_array_is_refused(define, write):
    subject = define("i", f"n = i.item(); np.zeros(1); {write}; i", table=np.zeros([2, 2]))
    with pytest.raises(dy2st.ConversionError, match="NumPy array"):
        dy2st.to_static(subject)(paddle.to_tensor(1))


def test_a_write_to_an_array_argument_is_not_lost(define):
    array = np.zeros(2)
    with pytest.raises(dy2st.ConversionError, match="NumPy array"):
        dy2st.to_static(define("a", "a[0] = 1; a + 1"))(array)


def test_an_array_argument_that_is_not_added_to_warns(define):
    with pytest.warns(UserWarning, match="left as it was"):
        dy2st.to_static(define("a, x", "a += 1; x"))(np.zeros(2), paddle.ones([1]))


def test_a_numpy_scalar_stays_one(define):
    body = "a = x.numpy(); s = a.sum() if a.any() else a[0]; t = s; t += 1; "
    subject = define("x", body + "s, isinstance(s, np.floating), x.sum().numpy()")
    x = paddle.ones([2])
    assert repr(dy2st.to_static(subject)(x)) == repr(subject(x))


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("a[0] = n * 100", OverflowError),
        ("a[0] = n * float('nan')", ValueError),
        ("a.squeeze(0)", ValueError),
    ],
)
def test_an_array_raises_as_numpys_does(define, body, error):
    subject = define("i", f"n = i.item(); a = np.zeros([2, n], 'int8'); {body}; i")
    for function in (subject, dy2st.to_static(subject)):
        with pytest.raises(error):
            function(paddle.to_tensor(2))


@pytest.mark.parametrize(
    "body",
    [
        "a = x.numpy().T * 2; a.ravel()[1] = 9; a",
        "a = x.numpy().T.astype('float64'); b = a.reshape(-1); a[0, 1] = 9; b",
        "a = (-x.numpy().T).T; a.ravel()[1] = 9; a",
        "a = x.numpy()[:, [1, 0]]; a.ravel()[1] = 9; a",
    ],
)
def test_a_write_that_depends_on_the_order_in_memory_warns(define, body):
    with pytest.warns(UserWarning, match=r"subject_\d+.py:\d+: .* row-major order"):
        dy2st.to_static(define("x", body))(paddle.ones([2, 3]))


@pytest.mark.filterwarnings("error:.*row-major")
@pytest.mark.parametrize(
    "body",
    [
        "a = x.numpy() * 2; a.ravel()[1] = 9; a",
        "a = x.numpy().T; a.ravel()[1] = 9; a",
        "a = (x.numpy().T * 2).copy(); a.ravel()[1] = 9; a",
        "a = (x.numpy().T * 2).ravel(); a[1] = 9; a",
        "a = x.numpy().T * 2; b = a.flatten(); b[1] = 9; a, b",
    ],
)
def test_any_other_write_through_a_reshape_is_right_and_quiet(same, body):
    same(body, x=np.arange(6.0).reshape(2, 3))


@pytest.mark.filterwarnings("error:.*Python float here")
@pytest.mark.parametrize(
    "body",
    [
        "paddle.to_tensor(v), paddle.to_tensor([v, v]), x.numpy() * v, x * v, v * x, x.clip(max=v)",
        "x.masked_fill(x > 1, v), paddle.where(x > 1, x, v), paddle.linspace(0, v, 3)",
        "v.item(), round(v), round(v, 2), repr(v), np.isscalar(v), np.linspace(0, v, 3)",
        "repr(np.mean([v, 1.0])), repr(np.log2(v)), repr(np.max([v, x[0].item()]))",
        "repr(np.float32(x[0].item())), repr(np.int64(x[1].item())), repr(np.float64(v))",
        "a = x.sum().numpy(); [type(one).__name__ for one in (a, +a, a[...], a[()], v.T, v[...])]",
        "a = x.numpy(); type(v.reshape(())).__name__, type(a[0, ...]).__name__, v.reshape(1)",
    ],
)
def test_numpy_gives_its_own_numbers(same, body):
    same("v = np.sqrt(x.sum().item()); " + body, x=np.array([1.0, 2.5], "float32"))


def test_a_function_that_converts_only_with_pythons_floats_warns(same):
    with pytest.warns(UserWarning, match=r"subject_\d+.py:2: the program has a Python float here"):
        same("{1.0: 2}.get(np.floor(x.item()), 3)", x=(1.5, 2.5))

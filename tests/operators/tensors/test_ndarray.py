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


@pytest.mark.parametrize("body", ["np.sort(a)", "a.cumsum()", "np.cbrt(a)", "a[0] = 1; a"])
def test_the_rest_of_numpy_is_refused(define, body):
    with pytest.raises(dy2st.ConversionError, match="NumPy array"):
        dy2st.to_static(define("x", "a = x.numpy(); " + body))(paddle.to_tensor(DATA))

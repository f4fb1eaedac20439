"""Sums are reordered, but must stay accurate."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle.static import InputSpec

import dy2st
from dy2st.backends import native as backend
from dy2st.testing import assert_same


def native(function, spec=None):
    return dy2st.to_static(function, spec, backend="native")


@pytest.mark.parametrize("spec", [None, [InputSpec([None])]])
def test_a_sum_of_a_hundred_million_floats_does_not_stall(spec):
    def totals(x):
        wide = x.unsqueeze(0).expand([10**4, -1])
        return wide.sum(), wide.mean(), (wide * wide).sum()

    found = native(totals, spec)(paddle.full([10**4], 0.1))
    np.testing.assert_allclose([one.item() for one in found], [1e7, 0.1, 1e6], rtol=1e-5)


def test_a_long_product_and_a_long_column_do_not_stall():
    x = paddle.full([2, 4 * 10**6], 0.1)
    product, columns, running = native(lambda x: (x @ x.T, x.T.sum(0), x.cumsum(1)[:, -1]))(x)
    np.testing.assert_allclose(product, np.full([2, 2], 4e4), rtol=1e-4)
    np.testing.assert_allclose([columns, running], np.full([2, 2], 4e5), rtol=1e-5)


def test_a_variance_does_not_cancel():
    x = np.random.standard_normal([3, 500]).astype("float32") + 10**4
    exact = x.astype("float64")
    variance, normal = native(lambda x: (x.var(1), F.layer_norm(x, [500])))(paddle.to_tensor(x))
    np.testing.assert_allclose(variance, exact.var(1, ddof=1), rtol=1e-3)
    np.testing.assert_allclose(normal.numpy().var(1), 1, rtol=1e-3)


def test_the_same_inputs_give_the_same_bits_wherever_they_lie():
    static, whole = native(lambda x: (x * x.exp()).sum()), paddle.randn([1001])
    assert len({static(paddle.concat([whole[:n], whole])[n:]).item() for n in range(9)}) == 1


@pytest.mark.parametrize("spec", [None, [InputSpec([2, None, None])] * 2])
def test_products_that_are_blocked_and_packed(monkeypatch, spec):
    monkeypatch.setattr(backend, "BACKEND", backend.backend_for(guarded=True))
    sizes = [(25, 300, 131), (23, 513, 200), (50, 7, 192)]
    pairs = [(paddle.randn([2, m, k]), paddle.randn([2, k, n])) for m, k, n in sizes]
    assert_same(native(lambda a, b: a @ b, spec), pairs, atol=1e-3)

import numpy as np
import paddle
import pytest
from paddle import nn

from dy2st.testing import assert_same


@pytest.mark.parametrize("act", ["relu", "sigmoid", "softmax"])
def test_batch_norm_applies_its_own_activation(act):
    assert_same(nn.BatchNorm(4, act=act), [(paddle.randn([2, 4, 3, 3]),)], grad=True, atol=1e-4)


def test_the_old_argsort_gives_values_and_positions(same):
    call = "paddle._legacy_C_ops.argsort(x, 'axis', 0, 'descending', True)"
    same(call, x=[[1.0, 5.0], [3.0, 2.0]], grad=True)


@pytest.mark.parametrize("options", ["[4, 5], 2", "[2, 3], [2, 2], paddings=1"])
def test_fold_takes_any_batch(same, options):
    batches = tuple(np.arange(n * 96, dtype="float32").reshape(n, 8, 12) for n in (2, 1))
    same(f"F.fold(x.reshape([x.shape[0], 8, 12]), {options})", x=batches, dynamic=True)


def test_transpose_keeps_the_axes_that_its_order_leaves_out(same):
    x = np.arange(24, dtype="float32").reshape(2, 3, 4)
    same("x.transpose([1, 0]).reshape([6, 4]), paddle.transpose(x, (1, 0))", x=x)

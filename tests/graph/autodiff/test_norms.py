"""Native code trains norms in the modes where their kernels have ways of their own."""

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from tests.backends.test_training import assert_like_eager, gradients


@pytest.fixture(autouse=True)
def natively(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "native")


def randomized(norm):
    for parameter in norm.parameters():
        parameter.set_value(paddle.rand(parameter.shape) + 0.5)
    return norm


def step(model, shape):
    x = paddle.randn(shape)
    x.stop_gradient = False
    y = model(x)
    y.backward(paddle.randn(shape))
    return [y.numpy(), *gradients([x, model.weight, model.bias])]


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize(
    ("make", "sample"),
    [
        (lambda: nn.BatchNorm1D(3), [3]),
        (lambda: nn.BatchNorm2D(3), [3, 1, 1]),
        (lambda: nn.BatchNorm2D(3, data_format="NHWC"), [1, 1, 3]),
    ],
)
def test_a_batch_with_one_value_in_each_channel_is_passed_on(make, sample, is_known):
    def scenario(model):
        seen = [array for rows in (4, 1) for array in step(model, [rows, *sample])]
        return [*seen, model._mean.numpy(), model._variance.numpy()]

    spec = None if is_known else [dy2st.InputSpec([None, *sample])]
    seen = []
    for convert in (lambda model: dy2st.to_static(model, input_spec=spec), lambda model: model):
        paddle.seed(0)
        seen.append(scenario(convert(randomized(make()))))
    for got, want in zip(*seen, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backend", ["paddle", "native"])
def test_batch_statistics_in_eval_mode_are_kept_and_have_eagers_gradient(monkeypatch, backend):
    def scenario(model):
        return [*step(model, [2, 3, 2, 2]), *(one.numpy() for one in model.state_dict().values())]

    def make():
        norm = randomized(nn.BatchNorm2D(3, use_global_stats=False))
        norm.eval()
        return norm

    monkeypatch.setenv("DY2ST_BACKEND", backend)
    assert_like_eager(make, scenario, tolerance=1e-4)


def test_a_layer_norm_has_the_same_gradient_when_its_weight_is_frozen():
    """Eager's kernel then leaves the weight out."""
    seen = []
    for is_frozen, convert in (False, lambda norm: norm), (True, dy2st.to_static):
        paddle.seed(0)
        norm = randomized(nn.LayerNorm(5))
        norm.weight.stop_gradient = is_frozen
        seen.append(step(convert(norm), [3, 5])[1])
    np.testing.assert_allclose(*seen, rtol=1e-4, atol=1e-5)

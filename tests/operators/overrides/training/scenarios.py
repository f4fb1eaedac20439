"""Run a training script eagerly and with its step converted, and compare all that it gives."""

import functools

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st

on_both_backends = pytest.mark.parametrize("backend", ["paddle", "native"])


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))


def batches(count=4, dtype="float32"):
    """Their sums are positive and negative in turn."""
    random = np.random.default_rng(0)
    return [paddle.to_tensor(random.random((5, 3)) * (-1) ** n, dtype) for n in range(count)]


def loss_of(net, x):
    return (net(x) - 1).square().mean()


def step_of(net, optimizer, set_to_zero=True):
    def step(x):
        loss = loss_of(net, x)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero)
        return loss

    return step


def state_of(net, *optimizers):
    """A copy of the weights, their gradients, and what the optimizers would save."""
    gradients = [parameter.grad for parameter in net.parameters()]
    return plain([net.state_dict(), gradients, [one.state_dict() for one in optimizers]])


def plain(value):
    if isinstance(value, dict):
        return [[key, plain(item)] for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return value.numpy() if isinstance(value, paddle.Tensor) else value


def unchanged(function, **options):
    return function


def assert_as_eager(scenario, backend=None, *, traces=None, exactly=False):
    """`scenario(convert)` yields the same whether `convert` is `to_static` or does nothing."""
    converted = []

    def convert(function, **options):
        converted.append(dy2st.to_static(function, backend=backend, **options))
        return converted[-1]

    def run(convert):
        paddle.seed(0)
        with paddle.utils.unique_name.guard():
            return [plain(value) for value in scenario(convert)]

    close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-6)
    _compare(run(convert), run(unchanged), np.testing.assert_array_equal if exactly else close)
    assert traces is None or [one.get_traced_count() for one in converted] == [traces]


def _compare(found, expected, check):
    assert type(found) is type(expected)
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            _compare(*pair, check)
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        check(found, expected)
    else:
        assert found == expected


def assert_refused(function, *args, match, line):
    """The refusal names the line of `function` that has the text `line`."""
    with pytest.raises(dy2st.ConversionError, match=match) as refusal:
        dy2st.to_static(function)(*args)
    assert line in str(refusal.value).partition("\n")[2]

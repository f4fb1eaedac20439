"""Native code computes cheap residuals again, and still gives eager's gradients."""

import dataclasses

import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import dy2st
from dy2st.backends import native, training
from tests.backends.test_training import assert_like_eager, gradients

LARGE = 100  # elements: more than any weight below has along an axis, and fewer than any batch


def recompute_from(monkeypatch, elements):
    tuning = dataclasses.replace(native.BACKEND.tuning, recomputed_elements=elements)
    monkeypatch.setattr(native, "BACKEND", dataclasses.replace(native.BACKEND, tuning=tuning))


@pytest.fixture(autouse=True)
def natively(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "native")
    recompute_from(monkeypatch, LARGE)


def feed_forward():
    steps = nn.LayerNorm(8), nn.Linear(8, 12), nn.GELU(), nn.Dropout(0.2), nn.Linear(12, 8)
    return nn.Sequential(nn.Linear(8, 8), *steps)


def convolutions(*middle):
    steps = nn.BatchNorm2D(3), nn.ReLU(), *middle, nn.Conv2D(3, 2, 3)
    return nn.Sequential(nn.Conv2D(2, 3, 3, padding=1, bias_attr=False), *steps)


class Largest(nn.Layer):
    """The gradient of a maximum looks for its result among its operands."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 8)

    def forward(self, x):
        y = F.silu(self.norm(self.first(x))) * 1.1 + 0.3
        return self.last(y) + y.max(-1, keepdim=True) + y.norm(float("inf"), -1, keepdim=True)


class Gated(nn.Layer):
    """A cell whose residuals are mostly parts, joins and products of one another."""

    def __init__(self):
        super().__init__()
        self.gates, self.candidate = nn.Linear(16, 16), nn.Linear(16, 8)

    def step(self, x, h):
        z, r = F.sigmoid(self.gates(paddle.concat([x, h], -1))).split(2, -1)
        return z * h + (1 - z) * paddle.tanh(self.candidate(paddle.concat([x, r * h], -1)))

    def forward(self, x):
        h = x[0, 0]
        for t in range((x[0, 0, 0].abs() >= 0).sum()):
            h = self.step(x[t % 2, 1], h)
        return h


class Branching(Gated):
    def step(self, x, h):
        if x.sum() > h.sum():
            return super().step(x, h)
        y = paddle.stack([x * h * 1.1 + x, h.exp()])
        return y.max(0) * (y * y).mean(0).tanh()


def train(model, meanwhile=lambda model: None):
    x = paddle.randn([2, 2, 8, 8])
    x.stop_gradient = False
    loss = model(x).sin().sum()
    meanwhile(model)
    loss.backward()
    return [loss.numpy(), *gradients([x, *model.parameters()])]


@pytest.mark.parametrize(
    "make",
    [feed_forward, convolutions, lambda: convolutions(nn.MaxPool2D(2)), Largest, Gated, Branching],
)
def test_gradients_are_eagers(make):
    assert_like_eager(make, train, tolerance=2e-4)


@pytest.mark.parametrize("make", [feed_forward, convolutions, Gated])
def test_about_half_is_saved(monkeypatch, make):
    saved = []

    def call(inputs, versions, residuals, *rest, original=training._Call):
        saved.append(sum(one.size * one.element_size() for one in residuals))
        return original(inputs, versions, residuals, *rest)

    monkeypatch.setattr(training, "_Call", call)
    for elements in (LARGE, None):
        recompute_from(monkeypatch, elements)
        dy2st.to_static(make())(paddle.randn([2, 2, 8, 8]))
    assert saved[0] < 0.6 * saved[1]


def test_a_bias_that_changes_before_the_backward_pass_does_not_change_a_residual():
    def shift(model):
        with paddle.no_grad():
            model[1].bias.set_value(paddle.ones([8]))

    assert_like_eager(feed_forward, lambda model: train(model, shift), tolerance=2e-4)


class Gated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight, self.gate = self.create_parameter([8, 16]), self.create_parameter([16])

    def forward(self, x):
        return x @ (self.weight * self.gate)


def test_a_step_before_the_backward_pass_does_not_change_what_was_made_of_a_large_weight():
    def step(model):
        model.weight.grad = paddle.ones([8, 16])
        paddle.optimizer.SGD(1.0, [model.weight]).step()

    assert_like_eager(Gated, lambda model: train(model, step), tolerance=2e-4)

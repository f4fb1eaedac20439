"""What higher derivatives are used for, on both backends and in files.

Each use runs in one way, and with `DY2ST_ALL_CASES=1` in all.
"""

import itertools
import os

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn
from paddle.autograd import hessian, jacobian

import dy2st

ROWS = [dy2st.InputSpec([None, 2], "float32", "x")]


def leaf(x):
    x = x.detach()
    x.stop_gradient = False
    return x


def slope(y, x):
    return paddle.grad(y, x, create_graph=True)[0]


def burgers_residual(net, x):
    x = leaf(x)
    u = net(x)
    du = slope(u, x)
    bend = slope(du[:, :1], x)[:, :1]
    return (du[:, 1:] + u * du[:, :1] - 0.1 * bend).square().mean()


def laplacian(net, x):
    x = leaf(x)
    second = hessian(net(x), x, batch_axis=0)
    return second[:, 0, 0] + second[:, 1, 1]


def gradient_penalty(net, x):
    x = leaf(x * 0.3 + x.flip(0) * 0.7)
    return (slope(net(x).sum(), x).norm(2, 1) - 1).square().mean()


def adapted_loss(net, x):
    """MAML, with as many inner steps as the data asks for."""
    weight, bias = net[0].weight * 1, net[0].bias * 1
    for _ in range((x[:, 0] > -1).sum()):
        inner = F.mse_loss(F.linear(x, weight, bias).tanh(), x[:, :1].expand([-1, 4]))
        dweight, dbias = paddle.grad(inner, [weight, bias], create_graph=True)
        weight, bias = weight - 0.1 * dweight, bias - 0.1 * dbias
    return net[2](F.linear(x, weight, bias).sin()).mean()


def forces(net, x):
    x.stop_gradient = False
    gaps = x[:, None] - x[None]
    energy = net(gaps).sum() if x.sum() > 0 else (gaps.square().sum(-1) + 1).rsqrt().sum()
    return -slope(energy + net(x).sum(), x)


class Field(nn.Layer):
    def __init__(self, use):
        super().__init__()
        self.net, self.use = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1)), use

    def forward(self, x):
        return self.use(self.net, x)


def batches():
    random = np.random.default_rng(0)
    for rows, shift in (3, 1.0), (1, 0.5), (4, -1.0):
        yield paddle.to_tensor(random.normal(shift, 0.7, [rows, 2]), "float32")


def assert_close(found, expected):
    for got, want in zip(*map(paddle.utils.flatten, (found, expected)), strict=True):
        assert got.shape == want.shape
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-4, atol=1e-5)


def trained(model, run):
    for x in batches():
        model.clear_gradients()
        out = run(x)
        out.square().sum().backward()
        yield (
            out,
            [paddle.zeros_like(p) if p.grad is None else p.grad + 0 for p in model.parameters()],
        )


USES = [burgers_residual, gradient_penalty, laplacian, adapted_loss, forces]


def pairs(cases, ways):
    if os.environ.get("DY2ST_ALL_CASES"):
        return list(itertools.product(cases, ways))
    return list(zip(cases, itertools.cycle(ways)))


@pytest.mark.parametrize(("use", "backend"), pairs(USES, ["paddle", "native"]))
def test_training_on_derivatives_follows_eager_for_any_batch(use, backend):
    model = Field(use)
    converted = dy2st.to_static(lambda x: model(x), ROWS, backend=backend)
    assert_close([*trained(model, converted)], [*trained(model, model)])


@pytest.mark.parametrize(("use", "suffix"), pairs(USES, [".onnx", ""]))
def test_a_file_computes_the_derivatives_that_forward_takes(use, suffix, tmp_path):
    model, path = Field(use), f"{tmp_path}/field{suffix}"
    (dy2st.export_onnx if suffix else dy2st.save)(model, path, ROWS)
    loaded = (dy2st.load if suffix else paddle.jit.load)(path)
    for x in batches():
        assert_close(loaded(x), model(x))


def test_an_export_differentiates_for_an_input_that_its_caller_would_mark(tmp_path):
    model, [x, *_] = Field(lambda net, x: slope(net(x), x)), batches()
    dy2st.export_onnx(model, f"{tmp_path}/field.onnx", [x])
    assert_close(dy2st.load(f"{tmp_path}/field.onnx")(x), model(leaf(x)))


def test_a_third_derivative_from_outside(each_backend):
    def orders(net):
        value = net(x)
        return [value := slope(value, x) for _ in range(3)]

    net, x = Field(None).net, leaf(next(batches()))
    expected = orders(net)
    assert_close(orders(dy2st.to_static(net)), expected)


def test_the_default_backend_rounds_a_first_derivative_as_eager_does():
    def first(x):
        return slope((F.sigmoid(x).log() * x.tanh()).sin(), x)

    x = leaf(paddle.randn([8, 50]))
    np.testing.assert_array_equal(dy2st.to_static(first, backend="paddle")(x), first(x))


@pytest.mark.parametrize(("length", "backend"), pairs([12, 2], ["paddle", "native"]))
def test_jacobians_and_hessians_are_those_of_eager(length, backend):
    def tables(x, y):
        z = (x * y[0] + x.sum()).sin() * y[1]
        by_x, by_y = jacobian(z, [x, y])
        [[xx, xy], [_, yy]] = hessian((z * z).sum(), [x, y])
        return by_x[:], by_y[1, :], by_y[:, 0], xx[:], xy[:], yy[0, 1], jacobian(z.sum(), x)[:]

    x, y = leaf(paddle.linspace(-1, 1, length)), leaf(paddle.to_tensor([0.5, 1.5]))
    assert_close(dy2st.to_static(tables, backend=backend)(x, y), tables(x, y))


def test_a_jacobian_of_unknown_length(each_backend):
    def table(x):
        x = leaf(x)
        return jacobian(x.sin() * x.sum(), x)[:]

    converted = dy2st.to_static(table, [dy2st.InputSpec([None])])
    for x in paddle.randn([3]), paddle.randn([1]):
        assert_close(converted(x), table(x))


def test_a_branch_that_is_not_taken_saves_tensors_of_the_right_type():
    def scaled(x, y):
        z = x * y if y.sum() > 0 else x * 2
        return slope((z * z).sum(), x)

    x = leaf(paddle.ones([3, 2]))
    dy2st.to_static(scaled, [dy2st.InputSpec([None, 2])] * 2, backend="native")(
        x, leaf(-x.detach())
    ).sum().backward()
    assert_close(x.grad, paddle.full([3, 2], 8.0))


def energy_slope(x):
    x.stop_gradient = False
    return paddle.grad((x**4).sum(), x)


def detached_slope(x):
    return paddle.grad((leaf(x) * x.detach()).sum(), x)


def unmarked_slope(x):
    return paddle.grad((leaf(x) * x).sum(), x)


@pytest.mark.parametrize(
    ("function", "is_enabled"),
    [(energy_slope, False), (detached_slope, True), (unmarked_slope, True)],
)
def test_a_gradient_that_eager_does_not_have_raises(function, is_enabled):
    for run in function, dy2st.to_static(function):
        with paddle.set_grad_enabled(is_enabled), pytest.raises(ValueError, match="not appear"):
            run(paddle.ones([2]))


def test_the_gradient_of_an_empty_tensor_keeps_its_unknown_sizes(each_backend):
    def double(x, n):
        x = x.abs()
        for _ in range(n):
            x = x + x
        return x

    x = leaf(paddle.zeros([4, 7, 0]))
    converted = dy2st.to_static(double, dynamic_shapes={"x": {1: dy2st.Dim("b")}})
    converted(x, paddle.to_tensor(2)).sum().backward()
    assert x.grad.shape == [4, 7, 0]


def test_a_kernel_that_writes_every_gradient_is_asked_for_all():
    x, other = leaf(paddle.randn([2, 3])), paddle.randn([2, 3])
    dy2st.to_static(lambda x: paddle.cross(x, other, 1))(x).sum().backward()
    assert_close(x.grad, paddle.cross(other, paddle.ones([2, 3]), 1))

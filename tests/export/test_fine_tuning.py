"""Stock `paddle.jit.load` trains a saved file as eager trains its Layer, or refuses to."""

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st import InputSpec

SPEC = [InputSpec([None, 3])]


class Net(nn.Layer):
    def __init__(self, compute):
        super().__init__()
        self.first, self.second, self.compute = nn.Linear(3, 3), nn.Linear(3, 3), compute

    def forward(self, x):
        return self.compute(self.second, x, self.first(x))


def batches():
    rows = paddle.linspace(0.1, 1, 12).reshape([4, 3])
    return [rows, -rows[:3], rows * 5]


def outcome(net, x):
    """The result, the gradient of the input, and those of the weights that have any."""
    x = paddle.to_tensor(x.numpy(), stop_gradient=False)
    net.clear_gradients()
    y = net(x)
    (y * y.sin()).sum().backward()
    sums = [float(one.grad.abs().sum()) for one in net.parameters() if one.grad is not None]
    return y, x.grad, sorted(filter(None, sums))


def reloaded(net, tmp_path):
    dy2st.save(net, tmp_path / "net", SPEC)
    return paddle.jit.load(str(tmp_path / "net"))


def stopped_gradients(second, x, y):
    with paddle.no_grad():
        frozen = second(y)
    flagged = y * 2
    flagged.stop_gradient = True
    return y * y.detach() + frozen * y + flagged * y


def writes_to_what_a_gradient_reads(second, x, y):
    z = y.tanh()
    out = z.clone()
    out[0] = second(z)[1]
    out[:, 1] = 0.0
    return out.exp_() * paddle.increment(x.sum().detach())


def assertion(second, x, y):
    assert y.max() < 1000
    return second(y)


def branch_that_passes_a_value_on(second, x, y):
    if x.sum() > 0:
        y = second(y)
    return y.tanh()


def branch_that_gives_a_constant(second, x, y):
    return y * (paddle.ones([3]) if x.sum() > 0 else second(y).mean(0))


def branch_that_yields_what_it_also_reads(second, x, y):
    a = b = y[0]
    if x.sum() > 0:
        a = second(a)
        b = a * a
    return a + b


def value_that_only_a_branch_multiplies(second, x, y):
    row = y[0] * 2
    total = row.sum()
    return (second(row) * row if x.sum() > 0 else row.sin()) + total


def elif_chain(second, x, y):
    if x.max() > 2:
        return y * y
    elif x.sum() > 0:
        return second(y)
    return y * x


def loop_without_gradients(second, x, y):
    count, root = (x > 0).sum(), paddle.zeros([], "int64")
    while root * root < count:
        root = root + 1
    return y * (root + 1).astype("float32")


@pytest.mark.parametrize(
    "compute",
    [
        stopped_gradients,
        writes_to_what_a_gradient_reads,
        assertion,
        branch_that_passes_a_value_on,
        branch_that_gives_a_constant,
        branch_that_yields_what_it_also_reads,
        value_that_only_a_branch_multiplies,
        elif_chain,
        loop_without_gradients,
    ],
)
def test_gradients_match_eager(compute, tmp_path):
    net = Net(compute)
    loaded = reloaded(net, tmp_path)
    loaded.train()
    for x in batches():
        for got, want in zip(outcome(loaded, x), outcome(net, x), strict=True):
            np.testing.assert_allclose(got, want, 1e-4, 1e-5)


class Doubled(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


def custom_gradient(second, x, y):
    return Doubled.apply(y)


def hook(second, x, y):
    y.register_hook(lambda gradient: gradient * 2)
    return y * x


def loop(second, x, y):
    for _ in range(x.shape[0]):
        y = second(y).tanh()
    return y


def branch_that_reads_the_branch_around_it(second, x, y):
    if x.sum() > 0:
        y = second(y)
        y = y * y if x.max() > 2 else y * x
    return y


def hook_that_cannot_be_converted(second, x, y):
    y.register_hook(lambda gradient: gradient if y.sum() > 0 else gradient.astype("int64"))
    return y * x


@pytest.mark.parametrize(
    "compute",
    [
        custom_gradient,
        hook,
        loop,
        branch_that_reads_the_branch_around_it,
        hook_that_cannot_be_converted,
    ],
)
def test_a_file_that_paddle_would_train_wrongly_runs_but_does_not_train(compute, tmp_path):
    net, x = Net(compute), batches()[0]
    loaded = reloaded(net, tmp_path)
    np.testing.assert_allclose(loaded(x), net(x), 1e-5, 1e-6)
    loaded.train()
    with pytest.raises(ValueError, match="not trainable"):
        loaded(x)


@pytest.mark.parametrize("compute", [loop, branch_that_reads_the_branch_around_it])
def test_our_own_load_trains_the_control_flow_that_paddles_cannot(compute, tmp_path):
    dy2st.save(net := Net(compute), tmp_path / "net", SPEC)
    loaded = dy2st.load(tmp_path / "net")
    loaded.train()
    for x in batches():
        for got, want in zip(outcome(loaded, x), outcome(net, x), strict=True):
            np.testing.assert_allclose(got, want, 1e-4, 1e-5)


def test_under_no_grad_a_branch_has_no_copies_and_only_our_own_load_trains_it(tmp_path):
    net, x = Net(branch_that_yields_what_it_also_reads), batches()[0]
    copies = str(reloaded(net, tmp_path).program()).count("pd_op.assign")
    with paddle.no_grad():
        stock = reloaded(net, tmp_path)
    assert str(stock.program()).count("pd_op.assign") < copies
    (ours := dy2st.load(tmp_path / "net")).train()
    for got, want in zip(outcome(ours, x), outcome(net, x), strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-5)
    stock.train()
    with pytest.raises(ValueError, match="not trainable"):
        stock(x)


def test_a_change_of_layout_keeps_the_gradient_of_a_branch(tmp_path):
    def pooled(second, x, y):
        image = nn.functional.avg_pool2d(y.reshape([1, 1, -1, 3]), [1, 3], 1, [0, 1])
        return branch_that_yields_what_it_also_reads(second, x, image[0, 0])

    dy2st.save(net := Net(pooled), tmp_path / "net", SPEC, layout="NHWC")
    loaded, x = paddle.jit.load(str(tmp_path / "net")), batches()[0]
    loaded.train()
    for got, want in zip(outcome(loaded, x), outcome(net, x), strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-5)


def test_training_follows_eager_and_leaves_frozen_weights_alone(tmp_path):
    net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Tanh(), nn.Linear(4, 1))
    net[0].weight.stop_gradient = True
    loaded, x = reloaded(net, tmp_path), batches()[0]
    loaded.train()
    net.eval()
    for model in (loaded, net):
        descent = paddle.optimizer.SGD(0.1, parameters=model.parameters())
        for _ in range(3):
            (model(x) - 1).square().mean().backward()
            descent.step()
            descent.clear_grad()
    np.testing.assert_allclose(loaded(x), net(x), 1e-5)
    assert sum(not one.stop_gradient for one in loaded.parameters()) == 5

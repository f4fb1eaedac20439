"""`freeze_params` prepares the weights once. Without it, every update is seen."""

import itertools
from unittest import mock

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.backends.native import backend_for


@pytest.fixture(autouse=True)
def inference():
    with paddle.no_grad():
        yield


def network():
    net = nn.Sequential(
        nn.Conv2D(3, 20, 3), nn.BatchNorm2D(20), nn.ReLU(), nn.Flatten(), nn.Linear(180, 7)
    )
    net(paddle.randn([4, 3, 5, 5]))  # It moves the running statistics.
    net.eval()
    return net


def convert(net, **options):
    return dy2st.to_static(lambda x: net(x), backend="native", **options)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-4, 1e-5)


def shake(tensors):
    for tensor in tensors:
        tensor.set_value(paddle.rand(tensor.shape) + 0.5)


def test_without_it_every_update_is_seen():
    net, x = network(), paddle.randn([2, 3, 5, 5])
    static = convert(net)
    static(x)
    shake(net.state_dict().values())
    assert_close(static(x), net(x))


def test_frozen_parameters_keep_their_values_until_one_is_replaced():
    net, x = network(), paddle.randn([2, 3, 5, 5])
    static, before = convert(net, freeze_params=True), net(x)
    assert_close(static(x), before)
    shake(net.parameters())
    assert_close(static(x), before)
    net[4].bias = net.create_parameter([7])
    assert_close(static(x), net(x))


def test_layers_of_one_class_keep_their_own_weights():
    static = dy2st.to_static(lambda net, x: net(x), backend="native", freeze_params=True)
    nets, x = [network(), network()], paddle.randn([2, 3, 5, 5])
    for net in nets * 2:
        assert_close(static(net, x), net(x))


def test_frozen_weights_serve_loops_and_branches():
    layer = nn.Linear(9, 9)

    def iterate(x, n):
        for _ in range(n):
            x = layer(x).tanh() if x.sum() > 0 else x @ layer.weight.T.exp()
        return x, layer.bias * 2, layer.weight[n]

    static, x = dy2st.to_static(iterate, backend="native", freeze_params=True), paddle.randn([6, 9])
    for call in [(x, paddle.to_tensor(0)), (x, paddle.to_tensor(3)), (-x, paddle.to_tensor(2))]:
        for actual, expected in zip(static(*call), iterate(*call), strict=True):
            assert_close(actual, expected)


def test_state_advances_beside_frozen_parameters():
    class Counter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.total = self.create_parameter([1], is_bias=True)
            self.register_buffer("calls", paddle.zeros([1]))

        def forward(self, x):
            self.total.add_(x)
            self.calls += 1
            return self.total * self.calls

    static = convert(Counter(), freeze_params=True)
    assert [static(paddle.ones([1])).item() for _ in range(3)] == [1, 4, 9]


@pytest.mark.parametrize("any_size", [False, True])
@pytest.mark.parametrize(("padding", "layout"), [(1, "NCHW"), ([0, 2, 1, 0], "NHWC")])
def test_winograd_convolutions_keep_each_pixel_in_its_own_windows(padding, layout, any_size):
    net = nn.Conv2D(50, 53, 3, padding=padding, data_format=layout)
    shapes = [(2, 9, 8), (1, 3, 3), (1, 12, 7)][: 3 if any_size else 1]
    spec = [None, 50, None, None] if layout == "NCHW" else [None, None, None, 50]
    guarded = backend_for(guarded=True)
    static = convert(net, freeze_params=True, input_spec=[dy2st.InputSpec(spec)] * any_size or None)
    for shape, odd in itertools.product(shapes, [1, 1e9, np.inf, np.nan]):
        x = paddle.randn([*shape, 50])
        x[0, 2, 1, 7] = odd
        x = x.moveaxis(-1, 1) if layout == "NCHW" else x
        with mock.patch("dy2st.backends.native.BACKEND", guarded):
            actual, expected = static(x).numpy(), net(x).numpy()
        is_small = abs(expected) < 100
        np.testing.assert_allclose(actual[is_small], expected[is_small], atol=1e-4)
        np.testing.assert_allclose(actual, expected, atol=1e3)


@pytest.mark.parametrize("depth", [1, 5, 301])
@pytest.mark.parametrize("is_known", [True, False])
def test_a_few_rows_stream_the_whole_weight(depth, is_known):
    net = nn.Linear(depth, 37)
    spec = None if is_known else [dy2st.InputSpec([None, depth])]
    static = convert(net, input_spec=spec, freeze_params=True)
    for rows in (1, 3) if is_known else range(1, 11):
        x = paddle.randn([rows, depth])
        assert_close(static(x), net(x))


@pytest.mark.parametrize("shape", [[1024], [2, 2, 1024], [6, 1024]])
def test_a_few_rows_read_a_large_live_weight_either_way_round(shape):
    net, x = nn.Linear(1024, 2051), paddle.randn(shape)

    def there_and_back(x):
        return paddle.matmul(net(x), net.weight, transpose_y=True)

    assert_close(convert(there_and_back)(x), there_and_back(x))

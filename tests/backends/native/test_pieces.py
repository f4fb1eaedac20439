"""Products and convolutions that run on one piece of a batch after another, in both passes."""

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.backends import native
from dy2st.backends.native.lowering import winograd
from dy2st.ir.passes import observing


@pytest.fixture(autouse=True)
def guarded(monkeypatch):
    monkeypatch.setattr(native, "BACKEND", native.backend_for(guarded=True))
    monkeypatch.setattr(winograd, "_ELEMENTS_OF_A_PIECE", 0)


def both_passes(call, layer, x, seed=None):
    x = x.detach()
    x.stop_gradient = False
    layer.clear_gradients(set_to_zero=False)
    y = call(x)
    y.backward(paddle.arange(y.size).astype(y.dtype).reshape(y.shape).sin() * (seed or 1))
    return [one.numpy() for one in (y, x.grad, layer.weight.grad)]


def assert_like_eager(layer, xs, spec=None, seed=None):
    layer.to(dtype="float64")
    specs = spec and [dy2st.InputSpec(spec, "float64")]
    static = dy2st.to_static(lambda x: layer(x), specs, backend="native")
    for x in xs:
        results = (both_passes(call, layer, x, seed) for call in (static, layer))
        for actual, expected in zip(*results, strict=True):
            np.testing.assert_allclose(actual, expected, 1e-9, 1e-9)


def randn(*shape):
    return paddle.randn(shape, "float64")


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv2D(44, 45, 3, padding=1), (2, 44, 15, 14)),
        (lambda: nn.Conv2D(44, 45, 3, padding=[0, 2, 1, 0]), (7, 44, 15, 14)),
        (lambda: nn.Conv2D(33, 70, 3, data_format="NHWC"), (8, 16, 17, 33)),
        (lambda: nn.Conv2D(44, 45, 3, padding=1), (2, 44, 45, 38)),
        (lambda: nn.Conv2DTranspose(45, 44, 3), (7, 45, 13, 14)),
        (lambda: nn.Conv2D(4, 6, 3, stride=2, groups=2), (11, 4, 23, 24)),
        (lambda: nn.Linear(5, 130), (1201, 5)),
        (lambda: nn.Linear(7, 3), (3, 512, 7)),
    ],
    ids=["whole", "uneven", "even", "by rows", "transposed", "direct", "wide", "narrow"],
)
def test_known_sizes(layer, shape):
    assert_like_eager(layer(), [randn(*shape)])


@pytest.mark.parametrize(("size", "is_direct"), [((1, 9), True), ((9, 1), True), ((2, 5), False)])
def test_a_single_row_or_column_is_convolved_directly(size, is_direct):
    stages = {}
    with observing(stages.__setitem__):
        assert_like_eager(nn.Conv2D(44, 45, 3, padding=1), [randn(50, 44, *size)])
    assert all(op.name != "if" for op in stages["plan_memory"].body.ops) == is_direct


def test_one_convolution_serves_every_size():
    shapes = (1, 44, 1, 2), (2, 44, 41, 29), (9, 44, 12, 15)
    layer = nn.Conv2D(44, 45, 3, padding=1)
    assert_like_eager(layer, [randn(*shape) for shape in shapes], [None, 44, None, None])


def test_one_product_serves_every_batch():
    xs = [randn(batch, 100, 5) for batch in (1, 13)]
    assert_like_eager(nn.Linear(5, 4), xs, [None, 100, 5])


def test_an_empty_batch_gives_a_weight_no_gradient_but_zeros():
    layer, spec = nn.Linear(5, 4), [dy2st.InputSpec([None, 100, 5])]
    dy2st.to_static(layer, spec, backend="native")(paddle.ones([0, 100, 5])).sum().backward()
    np.testing.assert_array_equal(layer.weight.grad, np.zeros((5, 4)))


@pytest.mark.parametrize("seed", [1, np.inf])
def test_an_infinity_does_not_cancel(seed):
    layer, x = nn.Conv2D(44, 45, 3), randn(2, 44, 17, 17)
    x[1, 3, 4, 5] = np.inf if seed == 1 else 0.5
    assert_like_eager(layer, [x], seed=seed)


def test_the_pixels_under_a_masked_tap_have_no_effect():
    layer, x = nn.Conv2D(44, 45, 3, padding=1), paddle.randn([1, 44, 20, 20])
    mask = (paddle.arange(9) < 4).astype("float32").reshape([3, 3])
    layer.weight.set_value(layer.weight * mask)
    x.stop_gradient = False
    dy2st.to_static(layer, backend="native")(x)[..., 7, 8].sum().backward()
    assert (x.grad != 0).any(1).sum() == 4

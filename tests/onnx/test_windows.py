"""Convolution and pooling over a grid of their attributes, with sizes known and unknown."""

import functools
import itertools
import math

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from tests.rows.cases import eager, trace

from .consistency import session

SLIDES = [(1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (2, 5), (3, 1), (3, 2), (3, 3)]  # taps, stride
PADDINGS = [0, 1, [0, 2, 1, 0], "SAME", "VALID"]


def grid(function, **choices):
    """`function` with each kernel size and stride, and each combination of the choices."""
    return [
        functools.partial(
            function, kernel_size=taps, stride=stride, **dict(zip(choices, chosen, strict=True))
        )
        for (taps, stride), *chosen in itertools.product(SLIDES, *choices.values())
    ]


def with_weight(convolve):
    def convolved(x, kernel_size, **options):
        shape = [2, 2, *[kernel_size] * (x.ndim - 2)]
        weight = np.arange(math.prod(shape), dtype="float32").reshape(shape) % 5 - 1
        return convolve(x, paddle.to_tensor(weight), **options)

    return convolved


def to_size(x, weight, stride, padding):
    sides = [(n - 1) * stride + weight.shape[2] - 2 * padding + stride - 1 for n in (5, 8)]
    return F.conv2d_transpose(x, weight, None, stride, padding, output_size=sides)


BOTH = [False, True]
POOLS = {"padding": PADDINGS, "ceil_mode": BOTH}
GRIDS = {
    "conv1d": grid(with_weight(F.conv1d), padding=[1, "SAME"]),
    "conv2d": grid(with_weight(F.conv2d), padding=PADDINGS, dilation=[1, 2]),
    "conv3d": grid(with_weight(F.conv3d), padding=["SAME"]),
    "conv2d_transpose": grid(with_weight(F.conv2d_transpose), padding=PADDINGS, dilation=[1, 2]),
    "conv2d_transpose_padded": grid(
        with_weight(F.conv2d_transpose), padding=[1, "SAME"], output_padding=[1]
    ),
    "conv2d_transpose_sized": grid(with_weight(to_size), padding=[0, 1]),
    "max_pool2d": grid(F.max_pool2d, **POOLS),
    "max_pool2d_with_mask": grid(F.max_pool2d, padding=[0, 1], ceil_mode=BOTH, return_mask=[True]),
    "avg_pool1d": grid(F.avg_pool1d, padding=[1, "SAME"], ceil_mode=[True]),
    "avg_pool2d": grid(F.avg_pool2d, **POOLS, exclusive=BOTH),
    "avg_pool3d": grid(F.avg_pool3d, padding=[1], ceil_mode=[True], exclusive=BOTH),
    "lp_pool2d": grid(F.lp_pool2d, padding=[1, "SAME"], ceil_mode=BOTH, norm_type=[1, 2, math.inf]),
}


def has_windows(setting, sides):
    """Without any, eager may end the process."""
    how = setting.keywords
    return (how["kernel_size"] - 1) * how.get("dilation", 1) + 1 < min(sides) + how["stride"]


def assert_like_eager(settings, sides, any_size):
    """One model holds all the settings, which is several times quicker than one for each."""
    x = np.random.default_rng(0).standard_normal([1, 2, *sides]).astype("float32")
    expected = {one: y for one in settings if has_windows(one, sides) and (y := eager(one, [x]))}
    assert expected
    found = iter(session(trace(lambda x: [one(x) for one in expected], [x], any_size=any_size))(x))
    for setting, results in expected.items():
        for want in results:
            got, label = next(found), f"{sides} {setting.keywords}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), label
            np.testing.assert_allclose(got, want, 1e-4, 1e-5, err_msg=label)


@pytest.mark.parametrize("any_size", BOTH, ids=["known", "unknown"])
@pytest.mark.parametrize("name", GRIDS)
def test_windows_read_the_pixels_that_eager_reads(name, any_size):
    rank = int(name.partition("d")[0][-1])
    assert_like_eager(GRIDS[name], (5, 8, 6)[:rank], any_size)


@pytest.mark.parametrize(
    ("name", "any_size"), [("conv2d", False), ("max_pool2d", False), ("max_pool2d", True)]
)
def test_a_first_window_may_overhang_a_small_image(name, any_size):
    assert_like_eager(GRIDS[name], (2, 2), any_size)


def test_padding_with_zeros_is_not_taken_for_that_of_a_maximum():
    x = -np.ones([1, 1, 3, 3], "float32")

    def pool(x):
        return F.max_pool2d(F.pad(x, [0, 0, 0, 0, 1, 1, 1, 1]), 2, 1)

    np.testing.assert_array_equal(session(trace(pool, [x]))(x), eager(pool, [x]))

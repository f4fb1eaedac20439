"""Convolution, pooling and resampling, over grids of their attributes, with their gradients."""

import functools
import itertools
import os
import random

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from tests.backends.native.batches import assert_agree, numbers

# Compiling takes the time, so a few points of each grid run. `DY2ST_ALL_CASES=1` runs many more.
ROUNDS = 12 if os.environ.get("DY2ST_ALL_CASES") else 1
FORMATS = {1: ["NCL", "NLC"], 2: ["NCHW", "NHWC"], 3: ["NCDHW", "NDHWC"]}
IMAGES = {1: [(2, 6, 11), (1, 6, 8)], 2: [(2, 6, 9, 8), (1, 6, 7, 10)], 3: [(2, 6, 6, 7, 6)]}


def points(seed, count, **axes):
    grid = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return random.Random(seed).sample(grid, count)


def with_gradients(function):
    def both(*xs):
        xs = [x * 1 for x in xs]
        for x in xs:
            x.stop_gradient = False
        y = function(*xs)
        seed = (paddle.arange(y.numel()) % 5 - 2).astype(y.dtype).reshape(paddle.shape(y))
        return y, *paddle.grad(y, xs, seed)

    return both


def in_format(function, x, *rest, data_format, **options):
    x = x.moveaxis(1, -1) if data_format.endswith("C") else x
    return function(x, *rest, data_format=data_format, **options)


def check(ops, rank, any_size, *others):
    calls = [[numbers(shape, "float32"), *others] for shape in IMAGES[rank][: 1 + any_size]]
    assert_agree(ops, calls, any_size=any_size)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("suffix", ["", "_transpose"])
@pytest.mark.parametrize(("rank", "any_size"), [(1, False), (2, False), (2, True), (3, False)])
def test_convolutions(rank, any_size, suffix, seed):
    function = getattr(F, f"conv{rank}d{suffix}")

    def convolve(x, table, *, taps, groups, each, **options):
        shape = [6, each] if suffix else [each * groups, 6 // groups]
        shape += [taps, 2, 1][:rank]
        weight = table[: int(np.prod(shape))].reshape(shape)
        x = x.reshape([0, 6, *[0] * rank])
        return in_format(function, x, weight, groups=groups, **options)

    grid = points(
        f"{rank} {any_size} {suffix} {seed}",
        2 if any_size else 4,
        taps=[1, 2, 3],
        groups=[1, 1, 2, 6],
        each=[1, 1, 3, 19],
        stride=[1, 1, 2, 3],
        dilation=[1, 1, 2],
        padding=[0, 1, "SAME", "VALID", [2, 1] * rank],
        data_format=FORMATS[rank],
    )
    ops = {str(one): with_gradients(functools.partial(convolve, **one)) for one in grid}
    check(ops, rank, any_size, numbers((1400,), "float32"))


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(("rank", "any_size"), [(2, False), (2, True), (3, False)])
def test_pooling(rank, any_size, seed):
    ops = {}
    for kind, more in ("max", {}), ("avg", {"exclusive": [True, False]}):
        pool = functools.partial(in_format, getattr(F, f"{kind}_pool{rank}d"))
        for one in points(
            f"{rank} {any_size} {kind} {seed}",
            1 if any_size else 3,
            kernel_size=[2, 3, [3, 2, 2][:rank]],
            stride=[None, 1, 2],
            padding=[0, 1, "SAME", [0, 1] * rank],
            ceil_mode=[False, True],
            data_format=FORMATS[rank],
            **more,
        ):
            ops[f"{kind} {one}"] = with_gradients(functools.partial(pool, **one))
    check(ops, rank, any_size)


def test_a_window_may_overhang_a_small_image():
    ops = {
        "max": lambda x, weight: F.max_pool2d(x, 3, 2) * weight.sum(),
        "indexed": lambda x, weight: F.max_pool2d(x, 3, 2, return_mask=True)[0] * weight.sum(),
        "average": lambda x, weight: F.avg_pool2d(x, 3, 2, exclusive=False) * weight.sum(),
        "padded": lambda x, weight: F.avg_pool2d(x, 5, 3, 1) * weight.sum(),
        "convolution": lambda x, weight: F.conv2d(x, weight, stride=2),
    }
    arrays = [numbers((2, 3, 2, 5), "float32"), numbers((4, 3, 3, 3), "float32")]
    assert_agree({name: with_gradients(op) for name, op in ops.items()}, [arrays])


def test_adaptive_pooling():
    ops = {
        "global": with_gradients(lambda x: F.adaptive_avg_pool2d(x, 1)),
        "even": with_gradients(lambda x: F.adaptive_avg_pool2d(x, [3, 2])),
        "uneven": with_gradients(lambda x: F.adaptive_avg_pool2d(x, [4, 5])),
        "one axis": with_gradients(lambda x: F.avg_pool1d(x[:, :, 0], 3, 2, 1)),
    }
    check(ops, 2, False)


@pytest.mark.parametrize("any_size", [False, True])
def test_an_infinity_stays_in_its_own_windows(any_size):
    def masked(x, above):
        return paddle.where(x > above, paddle.full_like(x, -np.inf), x)

    def average(x):
        return F.adaptive_avg_pool2d(x, [4, 11])

    ops = {
        "average": lambda x: average(masked(x, x.max() - 1e-3)),
        "its gradient": with_gradients(lambda x: average(x + 9) / paddle.arange(11.0)),
        "maximum": with_gradients(lambda x: F.max_pool2d(masked(x, x.mean()), 2)),
    }
    check(ops, 2, any_size)


@pytest.mark.parametrize("any_size", [False, True])
def test_pooling_with_indices(any_size):
    def indexed(x, **options):
        return F.max_pool2d(x, return_mask=True, **options)

    ops = {
        "indices": functools.partial(indexed, kernel_size=3, stride=2, padding=1, ceil_mode=True),
        "overlapping": with_gradients(lambda x: indexed(x, kernel_size=[3, 2], stride=1)[0]),
        "global": with_gradients(lambda x: F.adaptive_max_pool2d(x, 1)),
        "uneven": lambda x: F.adaptive_max_pool2d(x, [4, 5]),
        "NaNs": lambda x: indexed(x.sqrt(), kernel_size=2),
    }
    check(ops, 2, any_size)


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(("rank", "any_size"), [(1, False), (2, False), (2, True), (3, False)])
def test_interpolation(rank, any_size, seed):
    def resize(x, *, how, target, **options):
        wanted = {"size": target[:rank]} if isinstance(target, list) else {"scale_factor": target}
        mode, corners, align_mode = how
        options["data_format"] = options["data_format"].replace("L", "W")
        options |= {"mode": mode, "align_corners": corners, "align_mode": align_mode}
        return in_format(F.interpolate, x, **wanted, **options)

    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    ways = [(mode, *align) for mode in smooth for align in [(False, 0), (False, 1), (True, 0)]]
    grid = points(
        f"{rank} {any_size} {seed}",
        2 if any_size or rank != 2 else 6,
        how=ways + [("nearest", False, 0)] * 2 * (rank > 1),
        target=[2, 0.6, 1.05, 1.7, [5, 13, 4], [1, 4, 7]],
        data_format=FORMATS[rank],
    )
    check(
        {str(one): with_gradients(functools.partial(resize, **one)) for one in grid}, rank, any_size
    )


def test_padding():
    modes = "constant", "reflect", "replicate", "circular"
    pads = {mode: functools.partial(F.pad, pad=[1, 2, 3, 0], mode=mode) for mode in modes}
    check({mode: with_gradients(pad) for mode, pad in pads.items()}, 2, False)

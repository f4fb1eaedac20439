"""Each gradient formula against eager, and its own gradient against finite differences.

The samples of one family are compiled as one function. With `DY2ST_ALL_CASES=1`, every family also
runs with unknown sizes on both backends.
"""

import dataclasses
import math
import os

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import geometric

import dy2st
import dy2st.backends.paddle as default
from dy2st.graph.autodiff import rules
from dy2st.graph.autodiff.formulas.registry import FORMULAS
from dy2st.ir.ops import base_name

ALL_CASES = bool(os.environ.get("DY2ST_ALL_CASES"))
CUBE, IMAGE = (2, 3, 4), (2, 4, 3, 3)
UNIT, POSITIVE = [0.2, 0.5, 0.9], [1.5, 2.0, 3.5]
EDGES = np.array([0, 1, 2, 0]), np.array([1, 2, 1, 0])


def sample(function, *arguments):
    """A tuple is the shape of random values, and a list holds values. An array has no gradient."""
    return function, arguments


def each(owner, names, *arguments):
    return {name: sample(getattr(owner, name), *arguments) for name in names.split()}


def ints(*values):
    return np.array(values)


def kernel(name, *attributes):
    return lambda *xs: getattr(paddle._C_ops, name)(*xs, *attributes)


def assigned(index, value=None):
    def assign(x, new=value):
        x = x * 1
        x[index] = new
        return x

    return assign


def variants(name, function, *argument_lists):
    return {f"{name} {at}": sample(function, *one) for at, one in enumerate(argument_lists)}


def batch_norm(training):
    return lambda x, mean, variance, *w: F.batch_norm(x, mean * 1, variance * 1, *w, training)


BROADCASTS = [(2, 3), (2, 3)], [(2, 1), (3,)], [(), (2, 3)]
SMOOTH = {
    "functions": {
        **each(paddle, "exp expm1 sin cos tan atan sinh cosh tanh asinh erf square abs", (3,)),
        **each(paddle, "log log1p log2 log10 sqrt rsqrt reciprocal acosh lgamma", POSITIVE),
        **each(paddle, "asin acos atanh erfinv logit", UNIT),
        **each(paddle, "ceil floor round sign trunc conj", (3,)),
        **each(paddle, "digamma gammaln", POSITIVE),
        "polygamma": sample(lambda x: paddle.polygamma(x, 1), POSITIVE),
        "rint": sample(kernel("rint"), (3,)),
        "0-d": sample(lambda x: x.tanh().exp(), ()),
        "scale": sample(lambda x: paddle.scale(x, 1.5, 2.0), (3,)),
        "pow": sample(lambda x: sum(paddle.pow(x, n) for n in (0, 1, 2, 3, -0.5)), POSITIVE),
        "clip": sample(lambda x: x.clip(-0.5, 0.5), CUBE),
    },
    "activations": {
        **each(F, "sigmoid log_sigmoid relu relu6 leaky_relu thresholded_relu elu celu", CUBE),
        **each(F, "selu hardtanh hardsigmoid hardswish hardshrink softshrink softsign", CUBE),
        **each(F, "tanhshrink silu swish softplus mish gelu softmax log_softmax", CUBE),
        "stanh": sample(paddle.stanh, CUBE),
        "gelu by tanh": sample(lambda x: F.gelu(x, True), CUBE),
        "0-d softmax": sample(F.softmax, ()),
        **variants("prelu", F.prelu, [CUBE, (1,)], [CUBE, (3,)]),
    },
    "binary": {
        **{
            label: one
            for name in "add subtract multiply divide maximum minimum".split()
            for label, one in variants(name, getattr(paddle, name), *BROADCASTS).items()
        },
        **each(paddle, "fmax fmin atan2 remainder", (2, 3), (2, 3)),
        "elementwise_pow": sample(paddle.pow, POSITIVE, (2, 3)),
        "lerp": sample(lambda a, b: paddle.lerp(a, b, 0.25), (2, 3), (3,)),
        "add_n": sample(lambda a, b: paddle.add_n([a, b, a]), (3,), (3,)),
        "where": sample(lambda a, b: paddle.where(a > 0, a, b), (2, 3), (3,)),
        "masked_fill": sample(lambda a, b: paddle.masked_fill(a, a > 0, b), (2, 3), ()),
    },
    "reductions": {
        **{
            name: sample(lambda x, f=f: f(x, [0, -1]) * f(x), CUBE)
            for name in "sum nansum mean prod max min amax amin logsumexp".split()
            for f in [getattr(paddle, name)]
        },
        "nansum kernel": sample(kernel("nansum", [0, 2], None, False), CUBE),
        "kept axes": sample(lambda x: x.sum(1, keepdim=True) * x.max(0, keepdim=True), CUBE),
        "0-d": sample(lambda x: x.sum() * x.mean() * x.max() * x.cumsum(), ()),
        **{f"{p}-norm": sample(lambda x, p=p: x.norm(p, 1), CUBE) for p in (1, 2, 3, np.inf)},
        "frobenius": sample(lambda x: paddle.linalg.norm(x, "fro", [1, 2]), CUBE),
        "dist": sample(paddle.dist, (2, 3), (3,)),
        "mean_all": sample(kernel("mean_all"), CUBE),
        "squared_l2_norm": sample(kernel("squared_l2_norm"), CUBE),
        "reduce_as": sample(lambda x: paddle.reduce_as(x, x[0].detach()), CUBE),
        "cumsum": sample(lambda x: x.cumsum(1).flatten() * x.cumsum(), CUBE),
    },
    "shapes": {
        "reshape": sample(lambda x: x.reshape([-1, 2]).flatten().view([2, 12]), CUBE),
        "squeeze": sample(lambda x: x.unsqueeze([0, 2]).squeeze(2), CUBE),
        **variants("expand", lambda x: x.expand(CUBE), [(3, 1)], [()]),
        "expand_as": sample(lambda x, y: x.expand_as(y) * y, (3, 1), CUBE),
        "broadcast": sample(
            lambda *xs: paddle.multiply(*paddle.broadcast_tensors(xs)), (3, 1), (4,)
        ),
        "stack": sample(lambda *xs: paddle.stack(xs, -1), (2, 3), (2, 3)),
        "concat": sample(lambda *xs: paddle.concat(xs, -1), (2, 3), (2, 1), (2, 2)),
        "unbind": sample(lambda x: x.reshape([2, -1]).unbind()[1], CUBE),
        "unstack": sample(lambda x: math.prod(paddle.unstack(x, 1, 3)), CUBE),
        "split": sample(lambda x: x.split(2, -1)[0] * x.split([1, -1], 2)[0], CUBE),
        "transpose": sample(lambda x: x.transpose([1, 2, 0]).flip([0, -1]).roll(1, 1), CUBE),
        "triangles": sample(lambda x: x.tril(1).triu(-1), CUBE),
        "tile": sample(lambda x: x.tile([2, 2, 1, 3]), CUBE),
        "repeat_interleave": sample(lambda x: x.repeat_interleave(2, 1), CUBE),
        "pad": sample(lambda x: F.pad(x, [1, 0, 0, 2], value=3.0), (2, 3)),
        "pad of images": sample(lambda x: F.pad(x, [1, 0, 0, 2], value=3.0), IMAGE),
        "pixel_shuffle": sample(
            lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 2).flip(2), 2), IMAGE
        ),
        "channel_shuffle": sample(lambda x: F.channel_shuffle(x, 2), (1, 6, 2, 2)),
        "meshgrid": sample(lambda *xs: paddle.multiply(*paddle.meshgrid(*xs)), (2,), (3,)),
    },
    "indexing": {
        "slice": sample(lambda x: x[-1, :, 1:] * x[0, 1, 2], CUBE),
        "strided_slice": sample(lambda x: x[:, ::2, ::-1], CUBE),
        **variants("gather", lambda x, i: x.gather(i, 1), [CUBE, ints(2, 2, 0)]),
        "row": sample(lambda x, i: x[i], CUBE, np.array(1)),
        "index_select": sample(lambda x, i: x.index_select(i, 2), CUBE, ints(2, 2, 0)),
        "gather_nd": sample(paddle.gather_nd, CUBE, ints([1], [1])),
        "take": sample(lambda x, i: x.take_along_axis(i, 1), (2, 3), ints([1, 1], [0, 2])),
        "index_sample": sample(paddle.index_sample, (2, 3), ints([1, 1], [0, 2])),
        "embedding": sample(lambda w, i: F.embedding(i, w), (3, 4), ints([2, 2], [0, 1])),
        "sorting": sample(lambda x: x.topk(2)[0] * x.sort()[..., :2], CUBE),
        "diagonal": sample(lambda x: x.diagonal(-1, 2, 1) * x.trace(1, 1, 2)[:, None], CUBE),
        "kthvalue": sample(lambda x: x.kthvalue(2)[0], CUBE),
        "running extremes": sample(lambda x: x.cummax(1)[0] * x.cummin(2)[0], CUBE),
        "masked_select": sample(lambda x: x.masked_select(x > 0), CUBE),
        "set constant": sample(assigned(np.s_[0, 1:], 2.0), CUBE),
        "set slice": sample(assigned(np.s_[:, 1, ::2]), CUBE, (2,)),
        "set_value": sample(kernel("set_value", [1], [3], [1], [1], [], [], [1], [2.0]), CUBE),
        "index_put": sample(lambda x, i, v: x.index_put([i], v), (3, 2), ints(2, 0), (2, 2)),
        "scatter": sample(paddle.scatter, (3, 2), ints(2, 0), (2, 2)),
        "scatter_nd_add": sample(paddle.scatter_nd_add, (3, 2), ints([2], [2]), (2, 2)),
        "index_add": sample(lambda x, i, v: x.index_add(i, 1, v), (2, 3), ints(2, 2), (2, 2)),
        "put": sample(kernel("put_along_axis", 1, "add", True), (2, 3), ints([2], [0]), (2, 1)),
    },
    "products": {
        **variants("matmul", paddle.matmul, [CUBE, (4, 5)], [(4,), (4,)], [CUBE, (4,)]),
        **variants("batched", paddle.matmul, [(3,), CUBE], [(2, 3), CUBE], [(1, 2, 3), CUBE]),
        "transposed": sample(lambda x, y: paddle.matmul(x, y, True, True), CUBE, (5, 3)),
        "by a transpose": sample(lambda x, y: paddle.matmul(x, y, False, True), CUBE, (5, 4)),
        "bmm": sample(paddle.bmm, CUBE, (2, 4, 2)),
        "mv": sample(paddle.mv, (2, 3), (3,)),
        "dot": sample(paddle.dot, (4,), (4,)),
        "linear": sample(kernel("linear_v2", False), CUBE, (4, 5), (5,)),
        "addmm": sample(lambda *xs: paddle.addmm(*xs, 0.5, 2.0), (2, 2), (2, 3), (3, 2)),
        "baddbmm": sample(paddle.baddbmm, (2, 3, 2), CUBE, (2, 4, 2)),
        "einsum": sample(lambda x, y: paddle.einsum("bij,kj->ik", x, y), CUBE, (2, 4)),
        "full contraction": sample(lambda x, y: paddle.einsum("ij,ji->", x, y), (2, 3), (3, 2)),
        "inverse": sample(paddle.linalg.inv, [[2, 1], [0.5, 3]]),
        "det": sample(paddle.linalg.det, [[2, 1], [0.5, 3]]),
        **variants(
            "solve", paddle.linalg.solve, *([[[2, 1], [0.5, 3]], b] for b in [(2,), (2, 3)])
        ),
    },
    "layers": {
        **variants("layer_norm", lambda x, *w: F.layer_norm(x, 4, *w), [CUBE, (4,), (4,)], [CUBE]),
        "batch_norm": sample(batch_norm(True), CUBE, np.zeros(3), np.ones(3), (3,), (3,)),
        **{
            f"frozen {shape}": sample(
                batch_norm(False), shape, np.ones(3), np.full(3, 2.0), (3,), (3,)
            )
            for shape in (CUBE, (2, 3, 3, 3))
        },
        "instance_norm": sample(
            lambda x, w, b: F.instance_norm(x, None, None, w, b), CUBE, (3,), (3,)
        ),
        "group_norm": sample(lambda x, w, b: F.group_norm(x, 2, 1e-5, w, b), IMAGE, (4,), (4,)),
        "dropout": sample(lambda x: F.dropout(x, training=False, mode="downscale_in_infer"), CUBE),
        "cross_entropy": sample(F.cross_entropy, (3, 4), ints(3, -100, 0)),
        "soft labels": sample(
            lambda x, p: F.cross_entropy(x, p, soft_label=True), (2, 2), np.eye(2) / 2 + 0.25
        ),
        "nll_loss": sample(F.nll_loss, (3, 4), ints(3, -100, 0), np.arange(1.0, 5)),
        "bce": sample(F.binary_cross_entropy, UNIT, np.array([0, 1, 0.5])),
        "bce of logits": sample(F.binary_cross_entropy_with_logits, (3,), np.array([0, 1, 0.5])),
        "weighted bce": sample(
            lambda x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=y + 2),
            (3,),
            np.array(UNIT),
        ),
        "kl_div": sample(
            lambda x, y: F.kl_div(x, y) + F.kl_div(x, y, "sum", True), (3, 3), np.eye(3) / 2
        ),
        "huber": sample(F.smooth_l1_loss, CUBE, CUBE),
        "label_smooth": sample(F.label_smooth, (2, 3)),
    },
    "graphs": {
        **each(geometric, "segment_sum segment_mean segment_max", (4, 2), ints(0, 0, 2, 2)),
        **{
            f"send_u_recv {pool}": sample(
                lambda x, *edges, pool=pool: geometric.send_u_recv(x, *edges, pool), (3, 2), *EDGES
            )
            for pool in ("sum", "mean", "min")
        },
        **{
            f"send_ue_recv {ways}": sample(
                lambda *xs, ways=ways: geometric.send_ue_recv(*xs, *ways), (3, 2), (4, 1), *EDGES
            )
            for ways in [("add", "sum"), ("mul", "mean"), ("mul", "max")]
        },
        "send_uv": sample(lambda *xs: geometric.send_uv(*xs, "mul"), (3, 2), (3, 1), *EDGES),
    },
    "adjoints": {
        "conv2d": sample(lambda x, w: F.conv2d(x, w, None, 2, 1), IMAGE, (2, 4, 2, 2)),
        "depthwise": sample(lambda x, w: F.conv2d(x, w, groups=4), IMAGE, (4, 1, 2, 2)),
        "conv2d_transpose": sample(F.conv2d_transpose, IMAGE, (4, 2, 2, 2)),
        "average pool": sample(lambda x: F.avg_pool2d(x, 2, 1), IMAGE),
        "max pool": sample(lambda x: F.max_pool2d(x, 2, 1), IMAGE),
        "interpolate": sample(lambda x: F.interpolate(x, [4, 5], mode="bilinear"), IMAGE),
        "pad3d": sample(lambda x: F.pad(x, [1, 1, 0, 1], "reflect"), IMAGE),
        "pixel_shuffle": sample(lambda x: F.pixel_shuffle(x, 2), IMAGE),
        "cross": sample(lambda a, b: paddle.cross(a, b, 1), (2, 3), (2, 3)),
        "fft": sample(lambda x: paddle.fft.irfft(paddle.fft.rfft(x) * paddle.fft.rfft(x), 6), (6,)),
    },
}
# Paddle's own checks want the first dimensions of these ops' operands.
NEED_SIZES = {"prelu", "embedding", "linear", "addmm", "solve", "conv2d_transpose", "fft"}
POINTS = [-3, -1, -0.5, 0, 0.5, 1, 3, 6]
KINKS = {
    **each(F, "relu relu6 leaky_relu thresholded_relu elu celu selu hardtanh", POINTS),
    **each(F, "hardsigmoid hardswish hardshrink softshrink softsign", POINTS),
    **each(paddle, "maximum minimum fmax fmin", [1, 2, 3], [1, 3, 2]),
    **each(paddle, "max min amax amin", [1, 1, 3, 3]),
    **each(paddle, "abs sqrt prod", [0, 1, 2]),
    **{f"{p}-norm": sample(lambda x, p=p: x.norm(p, 1), [[0, 0], [2, -2]]) for p in (1, 2, np.inf)},
    "prelu": sample(F.prelu, POINTS, [0.25]),
    "clip": sample(lambda x: x.clip(-1, 1), POINTS),
    "pow": sample(lambda x: paddle.pow(x, 0) + paddle.pow(x, 1) + paddle.pow(x, 3), POINTS),
    "elementwise_pow": sample(paddle.pow, [0, 0, 0, 2], [0, 1, 2, 0]),
    "logit": sample(lambda x: paddle.logit(x, 0.25), [0, 0.25, 0.5, 0.75, 1]),
    "dist": sample(paddle.dist, [1, 2], [1, 2]),
    "huber": sample(F.smooth_l1_loss, POINTS, [0] * 8),
    "segment_max": sample(geometric.segment_max, [1, 1, 0], ints(0, 0, 0)),
    "scatter": sample(paddle.scatter, (3, 2), ints(2, 2), (2, 2)),
    "empty": sample(lambda x, y: (x * y).tanh().sum(0) * y, (0, 3), (3,)),
}


def materialize(arguments):
    random = np.random.default_rng(0)
    return [
        one if isinstance(one, np.ndarray) else
        np.array(random.standard_normal(one) * 1.5 if isinstance(one, tuple) else one, "float64")
        for one in arguments
    ]  # fmt: skip


def derivatives(function, arguments, tensors, order):
    """The gradients of a loss, and for order 2 those of half their squared length too."""
    tensors = [x.detach() for x in tensors]
    xs = [x for x, one in zip(tensors, arguments) if not isinstance(one, np.ndarray)]  # noqa: B905
    for x in xs:
        x.stop_gradient = False
    first = paddle.grad(function(*tensors).sin().sum(), xs, create_graph=order > 1)
    if order == 1:
        return first
    return first + paddle.grad(sum((dx * dx).sum() for dx in first) / 2, xs)


def expected(function, arguments, order):
    """The second derivatives are a Hessian times the gradient: a difference along that gradient."""
    arrays = materialize(arguments)

    def gradients(step=0.0, direction=()):
        moves = iter(direction)
        moved = [
            x if isinstance(one, np.ndarray) or not step else np.array(x + step * next(moves))
            for x, one in zip(arrays, arguments, strict=True)
        ]
        found = derivatives(function, arguments, map(paddle.to_tensor, moved), 1)
        return [dx.numpy() for dx in found]

    first = gradients()
    if order == 1:
        return first
    step = 1e-6 / max(1, *(np.abs(dx).max() for dx in first))
    pairs = zip(gradients(step, first), gradients(-step, first), strict=True)
    return first + [(ahead - behind) / (2 * step) for ahead, behind in pairs]


def spec_of(array, any_size):
    shape = [None, *array.shape[1:]] if any_size and array.ndim else list(array.shape)
    return dy2st.InputSpec(shape, array.dtype.name)


def differences(samples, backend, order, *, any_size=False):
    def batch(*groups):
        pairs = zip(samples.values(), groups)  # noqa: B905
        return [derivatives(*one, tensors, order) for one, tensors in pairs]

    arrays = [materialize(arguments) for _, arguments in samples.values()]
    specs = [
        [spec_of(x, any_size and name.split()[0] not in NEED_SIZES) for x in group]
        for name, group in zip(samples, arrays, strict=True)
    ]
    converted = dy2st.to_static(batch, specs, backend=backend)
    results = converted(*([paddle.to_tensor(x) for x in group] for group in arrays))
    for (name, one), found in zip(samples.items(), results, strict=True):
        for at, (got, want) in enumerate(zip(found, expected(*one, order), strict=True)):
            got, slack = got.numpy(), 1e-5 * max(1, np.abs(want[np.isfinite(want)]).max(initial=0))
            if got.shape != want.shape or not np.allclose(got, want, 0, slack, equal_nan=True):
                yield f"{name}, gradient {at}: {got.ravel()[:8]} for {want.ravel()[:8]}"


@pytest.fixture
def formulas_alone(monkeypatch):
    """Have Paddle's executor run the formulas, and collect the ops that they were used for."""
    tuning = dataclasses.replace(default.BACKEND.tuning, gradient_kernels=False)
    monkeypatch.setattr(default, "BACKEND", dataclasses.replace(default.BACKEND, tuning=tuning))
    used, apply = set(), rules.apply_formula

    def noting(algebra, op, *rest):
        terms = apply(algebra, op, *rest)
        used.add(FORMULAS[base_name(op)].function)
        return terms

    monkeypatch.setattr(rules, "apply_formula", noting)
    return used


def test_every_formula_is_right_to_second_order(formulas_alone):
    for samples in SMOOTH.values():
        assert not list(differences(samples, "paddle", 2))
    assert not [name for name, one in FORMULAS.items() if one.function not in formulas_alone]


def test_a_meshgrid_of_one_tensor_has_the_gradient_that_paddles_kernel_refuses():
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    dy2st.to_static(lambda x: paddle.meshgrid(x)[0] * 3)(x).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_formulas_follow_eager_at_kinks_and_ties(formulas_alone):
    assert not list(differences(KINKS, "paddle", 1))


@pytest.mark.parametrize("family", SMOOTH if ALL_CASES else ["indexing", "graphs"])
def test_kernels_have_second_derivatives_with_unknown_sizes(family):
    assert not list(differences(SMOOTH[family], "paddle", 2, any_size=True))


@pytest.mark.parametrize("family", SMOOTH if ALL_CASES else ["adjoints"])
def test_native_code_has_second_derivatives_with_unknown_sizes(family):
    assert not list(differences(SMOOTH[family], "native", 2, any_size=True))

"""Arithmetic, mathematical functions and activations."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import _C_ops

from .cases import row
from .samples import BINARY, REALS, UNARY, bools, ints

NO_ZEROS = BINARY[:4]
NAN_AT_INFINITY = "Paddle's kernel gives NaN for an infinity, where ONNX gives the limit"
TO_SINGLE = {"tolerance": 1e-6}  # ONNX Runtime computes these in float32 alone
SHIFTS = [(4,), [0, 1, 5, 20]], [ints(1, 1, -5, 2**62, -5, 7), ints(64, 63, 64, 63, -1, -1)]

ROWS = [
    *(
        row(name, getattr(paddle, name), *BINARY)
        for name in """add subtract multiply maximum minimum fmax fmin heaviside equal not_equal
        less_than less_equal greater_than greater_equal logical_and logical_or logical_xor
        bitwise_and bitwise_or bitwise_xor isclose allclose equal_all""".split()
    ),
    row("divide", paddle.divide, *NO_ZEROS, dtypes=(*REALS, "int32", "int64")),
    row("divide", paddle.divide, BINARY[4], [[1, 0], [0, 0]], dtypes=REALS),
    row("copysign", paddle.copysign, *NO_ZEROS, [[1, 2], [-0.0, 0.0]]),
    row("floor_divide", paddle.floor_divide, *NO_ZEROS, [[1, -1, 6, -6], [3, 3, -3, 3]]),
    row("floor_divide", paddle.floor_divide, [[1, 0.7, -1], [0.1, 0.1, 0]], dtypes=REALS),
    row("remainder", paddle.remainder, *NO_ZEROS, [[1, -1, 6, -6], [3, 3, -3, 3]]),
    row("trunc_divide", lambda x, y: paddle.divide(x, y, rounding_mode="trunc"), *NO_ZEROS),
    row("elementwise_pow", paddle.pow, [(3, 4), [0, 1, 2, 3]], [[2, 3, 9], [-1, 0.5, 2]]),
    row("add", paddle.add, [(3,), np.array([0.1], "float64")], dtypes=REALS),
    row("bitwise_left_shift", paddle.bitwise_left_shift, *SHIFTS),
    row("bitwise_right_shift", paddle.bitwise_right_shift, *SHIFTS),
    row("bitwise_right_shift", lambda x, n: x.bitwise_right_shift(n, False), [[-8], [0, 1, 5, 20]]),
    *(
        row(name, getattr(paddle, name), *UNARY)
        for name in """abs exp expm1 log log2 log10 log1p rsqrt reciprocal sin cos tan asin
        acos atan sinh cosh tanh asinh acosh atanh lgamma gammaln sign square floor ceil round
        trunc isnan isinf isfinite logical_not bitwise_not assign logit stanh angle
        conj""".split()
    ),
    row("rint", lambda x: _C_ops.rint(x), *UNARY),
    row("round", lambda x: (x.round(1), x.round(-1)), [[14.26, -27.74]], dtypes=REALS),
    row("erf", paddle.erf, *UNARY, **TO_SINGLE),
    row("erfinv", paddle.erfinv, [[-1, -0.99, -0.3, 0, 0.001, 0.8, 1, 2]], **TO_SINGLE),
    row("logit", lambda x: paddle.logit(x, 0.25), *UNARY[:3]),
    row("cast", lambda x: [x.cast(to) for to in ("bool", "int32", "float64")], *UNARY[:3]),
    row("share_data", lambda x: _C_ops.share_data(x), [(3,)]),
    row("assign_out", lambda x, y: paddle.assign(x, y + y), [(3,), (3,)]),
    row("scale", lambda x: (x * 3, x - 2, -x, paddle.scale(x, 2, 1, False)), *UNARY),
    row("increment", lambda x: paddle.increment(x + x, 2), [(1,)]),
    row("add_n", lambda x, y: paddle.add_n([x, y, x]), BINARY[0], BINARY[4]),
    row("pow", lambda x: [_C_ops.pow(x, n) for n in (0, 1, 2, 4)], *UNARY),
    row("pow", lambda x: _C_ops.pow(x, 3), *UNARY[:3]),
    row("pow", lambda x: (x.pow(0.5), x.pow(-1.5)), *UNARY[:3], dtypes=REALS),
    row("clip", lambda x: (x.clip(-1, 2), x.clip(0), x.clip(max=1)), *UNARY),
    row("clip", paddle.clip, [(3, 4), [-1], [2]]),
    row("lerp", paddle.lerp, [(3, 4), (4,), (3, 1)]),
    row("where", paddle.where, [bools(1, 0, 1), (3,), (3,)], [bools([1], [0]), (3,), ()]),
    row("masked_fill", lambda x, mask: x.masked_fill(mask, 2), [(2, 3), bools(1, 0, 1)]),
    *(
        row(name, getattr(F, name), *UNARY)
        for name in "relu6 hardtanh sigmoid silu swish softplus mish softsign hardshrink".split()
    ),
    *(
        row(name, getattr(F, name), *UNARY, **TO_SINGLE)
        for name in "leaky_relu elu celu selu gelu hardsigmoid hardswish".split()
    ),
    row("gelu", lambda x: F.gelu(x, approximate=True), [(3, 4)], **TO_SINGLE),
    row(
        "relu",
        F.relu,
        *UNARY,
        fails={"3 float": "Paddle gives 0 for NaN; a guard would undo the fusion with Conv"},
    ),
    row("sqrt", paddle.sqrt, *UNARY, fails={"3 float32": NAN_AT_INFINITY}),
    row("softshrink", F.softshrink, *UNARY, fails={"3 float": NAN_AT_INFINITY}),
    row("thresholded_relu", F.thresholded_relu, *UNARY, fails={"3 float": NAN_AT_INFINITY}),
    row("logsigmoid", F.log_sigmoid, *UNARY, fails={"3 float": NAN_AT_INFINITY}),
    row("tanh_shrink", F.tanhshrink, *UNARY),
    row("softplus", lambda x: F.softplus(x, 2, 1), [(3, 4)]),
    row("prelu", F.prelu, [(2, 3, 4), (3,)], [(2, 3), (1,)], any_size=False),
    row("prelu", lambda x, w: F.prelu(x, w, "NHWC"), [(2, 4, 4, 3), (3,)], any_size=False),
    row("swiglu", paddle.incubate.nn.functional.swiglu, [(2, 4)], [(2, 4), (2, 4)]),
    row("softmax", lambda x: (F.softmax(x), F.softmax(x, 0)), *UNARY[:3], [[-np.inf, 0, 1]]),
    row("softmax", lambda x: F.softmax(x).log(), [[0, -100]], dtypes=REALS),
    row("log_softmax", lambda x: (F.log_softmax(x), F.log_softmax(x, 0)), *UNARY[:3]),
    row("log_softmax", F.log_softmax, [[-20, 20, 89, -np.inf]], dtypes=REALS),
    row("sigmoid", lambda x: F.sigmoid(x).log(), [[-15, -18, -20, -80]], dtypes=REALS),
    row("maxout", lambda x: F.maxout(x, 2), [(2, 4, 3, 3)]),
    row("multiply", paddle.multiply, [ints(2**40 + 1), ints(2**20 + 1)], dtypes=("int64",)),
    row("atan2", lambda *xs: paddle.atan2(*paddle.broadcast_tensors(xs)), *BINARY, tolerance=1e-7),
    row("rrelu", lambda x: F.rrelu(x, training=False), *UNARY, **TO_SINGLE),
    row("digamma", paddle.digamma, [[0.01, 0.7, 3, 40]], [[-0.3, -2.5]], dtypes=REALS),
    row("where", lambda x, y: paddle.where(x, x, y), [(5,), (5,)], dtypes=("bool",)),
    row("relu", lambda x: F.relu(x).clip(-1, 2), [(3, 4)]),
]

"""Reductions, sorting and linear algebra."""

from math import inf, nan

import paddle
from paddle import _C_ops

from .cases import FLOATS, row
from .samples import REALS, ints, scalar

REDUCED = [(2, 3, 4)], [()], [(0, 3)], [(3, 0)], [[[1, nan, 3], [inf, -inf, 0], [2, 1, nan]]]
TIES = [[[2, 1, 2, 0, 1], [3, 3, 3, 3, 3]]]
ORDERED = [(3, 4)], TIES, [[[1, nan, inf, -inf, 0]]]
INTEGERS = ("int32", "int64")


def every_way(function):
    return lambda x: (function(x), function(x, axis=-1), function(x, axis=0, keepdim=True))


ROWS = [
    *(
        row(name, every_way(getattr(paddle, name)), *REDUCED)
        for name in "sum mean prod max min any all".split()
    ),
    row("amax", every_way(paddle.amax), *REDUCED[:2], REDUCED[4]),
    row("amin", every_way(paddle.amin), *REDUCED[:2], REDUCED[4]),
    row(
        "logsumexp",
        every_way(paddle.logsumexp),
        *REDUCED,
        fails={"4 float": "Paddle gives NaN beside an infinity, where ONNX gives the limit"},
    ),
    row("sum", lambda x: (x.sum([0, 2]), x.sum(dtype="float64")), REDUCED[0]),
    row("sum", lambda x: x.sum(dtype="int32"), [[2**31 - 1, 2**31 - 1, 5]], dtypes=("int32",)),
    row("trace", paddle.trace, [ints([2**60 + 1, 0], [0, 3])], dtypes=("int64",)),
    row("sum", paddle.sum, [ints(2**60, 1, 2)], dtypes=("int64",)),
    row("max", lambda x: (x.max(), x.min()), [ints(2**60, 2**60 + 1, -(2**40))], dtypes=("int64",)),
    row("nansum", lambda x: _C_ops.nansum(x, [1], None, False), REDUCED[0], REDUCED[4]),
    row("mean_all", lambda x: _C_ops.mean_all(x), REDUCED[0]),
    row(
        "p_norm",
        lambda x: [paddle.linalg.vector_norm(x, p, -1) for p in (0, 1, 2, 3, inf, -inf)],
        [(3, 4)],
        tolerance=1e-6,
    ),
    row("p_norm", paddle.norm, [(3, 4)], [()]),
    row("frobenius_norm", lambda x: paddle.linalg.matrix_norm(x, keepdim=True), REDUCED[0]),
    row("dist", lambda x, y: (paddle.dist(x, y), paddle.dist(x, y, 1)), [(3, 4), (4,)]),
    row("cumsum", lambda x: (x.cumsum(), x.cumsum(0), x.cumsum(-1)), *REDUCED),
    row("cumprod", lambda x: (x.cumprod(0), x.cumprod(-1)), [(2, 5)], [(1,)], [[2, 0, -1]]),
    row("argmax", every_way(paddle.argmax), *ORDERED, [()]),
    row("argmin", every_way(paddle.argmin), *ORDERED, [()]),
    row(
        "topk",
        lambda x: (x.topk(3), x.topk(2, largest=False), x.topk(1, 0)),
        [[[1, 4, -2, 0], [3, 2, 8, 5]]],
        ORDERED[2],
        dtypes=FLOATS,
    ),
    row("topk", lambda x: x.topk(3)[0], *ORDERED),
    row(
        "topk",
        lambda x: x.topk(3),
        TIES,
        dtypes=REALS,
        native=False,
        fails={
            "0 float": "Paddle picks among equal elements in no fixed order; ONNX takes the first"
        },
    ),
    row("topk", paddle.topk, [[3, 1, 2], scalar(2)]),
    row(
        "argsort",
        lambda x: (x.argsort(stable=True), x.argsort(0, True, True), x.sort(descending=True)),
        *ORDERED,
        [()],
        [(0, 3)],
    ),
    row("kthvalue", lambda x: (x.kthvalue(2), x.kthvalue(1, 0, True)), [[[3, 1, 2], [4, 6, 0]]]),
    row(
        "searchsorted",
        lambda a, x: (paddle.searchsorted(a, x), paddle.searchsorted(a, x, True, True)),
        [[-3, 1, 1, 5], [[1, -9], [5, 7]]],
        [[[1, 3], [2, 4]], [[3], [0]]],
    ),
    row("unique", lambda x: paddle.unique(x, True, True, True), TIES),
    row("unique", lambda x: paddle.unique(x, True, True, True, axis=1), TIES, native=False),
    row("unique", paddle.unique, [[nan, 1, -1, nan, 1]], dtypes=REALS),
    row(
        "searchsorted",
        lambda a, x: [paddle.searchsorted(a, x, right=right) for right in (False, True)],
        [[n // 2 for n in range(40)], [-inf, -1, 0, 7, 7.5, 19, 20, nan]],
        [[list(range(20)), list(range(-20, 0))], (2, 3)],
    ),
    row("unique", paddle.unique, TIES, [(0,)], dtypes=REALS + INTEGERS),
    row("unique_consecutive", lambda x: paddle.unique_consecutive(x, True, True), TIES),
    row("unique_consecutive", lambda x: x.unique_consecutive(axis=0), [[[1, 2], [1, 2], [1, 3]]]),
    row(
        "bincount", lambda x: (x.bincount(), x.bincount(minlength=9)), [[1, 4, 1]], dtypes=INTEGERS
    ),
    row("bincount", paddle.bincount, [ints(1, 4, 1), (3,)]),
    row("histogram", lambda x: (x.histogram(4), x.histogram(3, -1, 2)), [(20,)], [[2, 2]]),
    row(
        "matmul",
        paddle.matmul,
        *([(3, 4), (4, 2)], [(4,), (4,)], [(3, 4), (4,)]),
        *([(0, 4), (4, 2)], [(3, 0), (0, 2)]),
    ),
    # Eager Paddle corrupts its heap on batches of integer matrices.
    row("matmul", paddle.matmul, [(2, 1, 3, 4), (5, 4, 2)], [(4,), (2, 4, 3)], dtypes=REALS),
    row(
        "matmul",
        lambda x, y: paddle.matmul(x, y, True, True),
        [(2, 4, 3), (5, 4)],
        [(4,), (4,)],
        dtypes=REALS,
    ),
    row("bmm", paddle.bmm, [(2, 3, 4), (2, 4, 5)]),
    row("mv", paddle.mv, [(3, 4), (4,)]),
    row("linear_v2", lambda *xs: _C_ops.linear_v2(*xs, False), [(2, 3, 4), (4, 5), (5,)]),
    row("addmm", lambda *xs: paddle.addmm(*xs, beta=0.5, alpha=2), [(3, 2), (3, 4), (4, 2)]),
    row("baddbmm", paddle.baddbmm, [(2, 3, 2), (2, 3, 4), (2, 4, 2)]),
    row("dot", paddle.dot, [(4,), (4,)], [(2, 4), (2, 4)], [(0,), (0,)]),
    row("multi_dot", lambda *xs: paddle.linalg.multi_dot(xs), [(2, 3), (3, 4), (4,)]),
    row(
        "einsum",
        lambda x, y: paddle.einsum("bij,bkj->bik", x, y),
        [(2, 3, 4), (2, 5, 4)],
        dtypes=REALS,
    ),
    row(
        "einsum", lambda x: (paddle.einsum("...ii->...i", x), paddle.einsum("ijk", x)), [(2, 3, 3)]
    ),
    row("bilinear", paddle.nn.functional.bilinear, [(2, 3), (2, 4), (5, 3, 4), (1, 5)]),
    row("cross", lambda x, y: paddle.cross(x, y, 1), [(2, 3), (2, 3)]),
    row("cross", paddle.cross, [(3, 3), (3, 3)], [(2, 3), (2, 3)]),
    row(
        "cholesky_solve",
        lambda b, a: [paddle.linalg.cholesky_solve(b, a, upper) for upper in (True, False)],
        [(2, 3, 2), (3, 3)],
        tolerance=1e-4,
    ),
    row("kron", paddle.kron, [(2, 3), (2, 1, 2)]),
    row(
        "diagonal", lambda x: (x.diagonal(), x.diagonal(1, 2, 0), x.diagonal(-1, 1, 2)), REDUCED[0]
    ),
    row("trace", lambda x: (x.trace(), x.trace(1)), [(3, 4)], dtypes=REALS),
    row("diag", lambda x: (x.diag(), x.diag(1), x.diag(-2, 5)), [(3,)], [(3, 4)]),
    row("diag_embed", lambda x: (x.diag_embed(), x.diag_embed(1, 2, 0)), [(2, 3)]),
    row("inverse", paddle.inverse, [(4, 4)], [(2, 3, 3)], [[[0, 1], [2, 0]]], tolerance=1e-4),
    row("solve", paddle.linalg.solve, [(3, 3), (3,)], [(2, 3, 3), (1, 3, 2)], tolerance=1e-4),
    row(
        "triangular_solve",
        lambda a, b: paddle.linalg.triangular_solve(a, b, False, True, True),
        [(3, 3), (3, 2)],
    ),
    row("det", paddle.linalg.det, [(4, 4)], [(2, 3, 3)], [[[1, 2], [2, 4]]], dtypes=REALS),
    row("slogdet", paddle.linalg.slogdet, [(4, 4)], [(2, 3, 3)]),
    row("matrix_power", lambda a: [a.matrix_power(n) for n in (0, 5)], [(2, 2)], tolerance=1e-4),
    row("matrix_power", lambda a: a.matrix_power(-2), [(2, 2)], tolerance=1e-4, native=False),
    row(
        "cholesky", lambda a: (a.cholesky(), a.cholesky(True)), [[[4, 2, 1], [2, 5, 3], [1, 3, 6]]]
    ),
    row("reduce_as", paddle.reduce_as, [(2, 3, 4), (3, 1)], dtypes=REALS),
    row("squared_l2_norm", lambda x: _C_ops.squared_l2_norm(x), [(3, 4)]),
    row("renorm", lambda x: x.renorm(2, 1, 2.5), [(3, 4)], tolerance=1e-6),
    row(
        "logcumsumexp", lambda x: (x.logcumsumexp(), x.logcumsumexp(0)), [(3, 4)], [[-900, 1, 900]]
    ),
    row("cummax", lambda x: (x.cummax(), x.cummax(0)), *ORDERED),
    row("cummin", lambda x: (x.cummin(), x.cummin(-1)), *ORDERED),
    row("mode", lambda x: (x.mode(), x.mode(0, True)), TIES),
    row(
        "nanmedian",
        every_way(paddle.nanmedian),
        [(3, 4)],
        [[[1, nan, 3, 0], [nan, nan, nan, nan]]],
        dtypes=REALS,
    ),
    row("median", every_way(paddle.median), [(3, 4)], [[[1, nan], [2, 3]]]),
    row("clip_by_norm", lambda x: [_C_ops.clip_by_norm(x, n) for n in (1, 99)], [(3, 4)]),
    row("matmul", lambda x: (x * 0.5) @ x, [(3, 3)], dtypes=INTEGERS),
]

"""Each family of ops as native code against eager, by dtype, on awkward operands.

With unknown dimensions, one compile serves empty, single and odd-sized operands.
"""

import itertools
from math import inf, nan

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from dy2st.ir.passes import observing
from tests.backends.native.batches import FLOATS, INTEGERS, assert_agree, numbers

DTYPES = (*FLOATS, *INTEGERS, "bool")
# The widest and the narrowest lanes, for ops that do nothing but move elements or compare them.
WIDTHS = ("float64", "bool")
MATRICES = (3, 5), (1, 1), (1, 67), (35, 1), (17, 33), (2, 130)
EMPTY = (0, 3), (3, 0)


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


def edges(dtype):
    if dtype in FLOATS:
        return np.array([1.5, nan, inf, -inf, 0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -3, 20], dtype)
    if dtype == "bool":
        return np.array([True, False, True])
    limits = np.iinfo(dtype)
    return np.array([3, 0, 1, -1, 2, -7, 64, limits.min, limits.max]).astype(dtype)


def all_pairs(xs, ys):
    return [np.repeat(xs, len(ys)), np.tile(ys, len(xs))]


def matrices(dtype, shapes=MATRICES):
    return [[numbers(shape, dtype)] for shape in shapes]


def index(*values):
    return np.array(values, "int64")


def scalars(*values):
    return [np.array(value, "int64") for value in values]


def put(x, at, value):
    y = x.clone()
    y[at] = value
    return y


# Elementwise

EXACT = {
    **named(paddle, "abs sign square floor ceil round trunc isnan isinf isfinite"),
    **named(paddle, "logical_not bitwise_not"),
    "neg": lambda x: -x,
    "scale": lambda x: (x * 2, x - 1),
    "clip": lambda x: x.clip(0, 2),
}
BINARY = named(
    paddle,
    """add subtract multiply maximum minimum fmax fmin heaviside copysign equal not_equal less_than
    less_equal greater_than greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or
    bitwise_xor bitwise_left_shift bitwise_right_shift""",
) | {
    "where": lambda x, y: paddle.where(x > y, x, y),
    "logical_shift": lambda x, y: paddle.bitwise_right_shift(x, y, is_arithmetic=False),
}
OF_PAIRS = BINARY | {name: lambda x, y, op=op: op(x) for name, op in EXACT.items()}
DIVISIONS = named(paddle, "divide floor_divide remainder")
FUNCTIONS = {
    **named(paddle, "exp expm1 log log2 log10 log1p rsqrt reciprocal erf logit sin cos tan"),
    **named(paddle, "asin acos atan sinh cosh tanh asinh acosh atanh"),
    **named(F, "relu relu6 hardtanh sigmoid silu softplus mish softsign hardshrink tanhshrink"),
    "pow": lambda x: [x**n for n in (0, 2, 4, 0.5, 1.5, 2.5)],
    "cube": lambda x: x.clip(-99) ** 3,  # Eager's cube of -inf is positive.
    "negative_pow": lambda x: [x.abs() ** n for n in (-0.5, -1, -1.5, -2)],
}


def exact_in(dtype):
    """Eager rounds a large integer to a float in some ops."""
    rounded = ("fmax", "fmin", "copysign", "trunc") if dtype in ("int32", "int64") else ()
    return {name: op for name, op in OF_PAIRS.items() if name not in rounded}


@pytest.mark.parametrize("dtype", DTYPES)
def test_arithmetic_on_every_pair_of_edge_values(dtype):
    assert_agree(exact_in(dtype), [all_pairs(edges(dtype), edges(dtype))], signed_zeros=True)


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_arithmetic_on_scalars(dtype):
    pairs = itertools.product(map(np.array, edges(dtype)[:9]), repeat=2)
    assert_agree(exact_in(dtype), list(pairs), signed_zeros=True)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS])
def test_divisions(dtype):
    xs = ys = edges(dtype)
    if dtype in INTEGERS:  # Eager's process dies of the lowest integer over -1.
        xs, ys = xs[xs != np.iinfo(dtype).min], ys[ys != 0]
    assert_agree(DIVISIONS, [all_pairs(xs, ys)], signed_zeros=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_and_activations_of_edge_values(dtype):
    assert_agree(FUNCTIONS, [[np.tile(edges(dtype), 3)]])
    assert_agree(named(paddle, "pow atan2"), [all_pairs(edges(dtype), edges(dtype))])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_powers(dtype):
    ops = {"by number": lambda x, y: (x**0, x**5, x**39), "by tensor": paddle.pow}
    assert_agree(ops, [all_pairs(*[np.array([3, 0, 1, -1, 2, -7, 9], dtype)] * 2)])


def test_functions_reach_their_limits_where_eager_gives_nan():
    limits = {
        paddle.sqrt: [inf, nan],
        F.softshrink: [inf, -inf],
        F.log_sigmoid: [0, -inf],
        F.thresholded_relu: [inf, 0],
    }

    def true_or_computed(x):
        if paddle.in_dynamic_mode():
            return [paddle.to_tensor(limit, "float32") for limit in limits.values()]
        return [function(x) for function in limits]

    assert_agree({"limits": true_or_computed}, [[np.array([inf, -inf], "float32")]])


@pytest.mark.parametrize("dtype", DTYPES)
def test_casts(dtype):
    values = edges(dtype)
    if dtype in FLOATS:  # C leaves the rest undefined, and eager's answers depend on the processor.
        values = values[np.isfinite(values)]
    assert_agree({to: lambda x, to=to: x.astype(to) for to in DTYPES}, [[np.tile(values, 3)]])


@pytest.mark.parametrize("dtype", WIDTHS)
def test_unknown_dimensions_broadcast(dtype):
    ops = {
        "plain": paddle.maximum if dtype != "bool" else paddle.logical_xor,
        "strided": lambda x, y: x.T[::-1] == y.T,
        "three": lambda x, y: paddle.where(x == y, x, y[:1]),
    }
    sides = [(n, n) for n in (19, 1, 0)] + [(1, 3), (35, 1), (0, 1)]
    calls = [
        [numbers((a, c), dtype), numbers((b, d), dtype, 1)]
        for (a, b), (c, d) in itertools.product(sides[:2] + sides[3:], sides)
    ]
    assert_agree(ops, calls, any_size=True)


# Reductions, scans and sorting


def along_each_axis(names, module=paddle):
    return {
        f"{name}({axis})": lambda x, op=op, axis=axis: op(x, axis=axis)
        for name, op in named(module, names).items()
        for axis in (0, -1)
    }


def with_edges(shape, dtype):
    """Each edge value alone in its row and column, at a place that the shape decides."""
    x = numbers(shape, dtype)
    for at, value in enumerate(edges(dtype)[1:4]):
        x[at * 5 % shape[0], (at * 11 + 7) % shape[1]] = value
    return [x]


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_reductions_of_any_size(dtype):
    ops = along_each_axis("sum any all" if dtype == "bool" else "sum max argmin")
    ops |= named(paddle, "count_nonzero" if dtype == "bool" else "min argmax")
    calls = matrices(dtype) + [with_edges(shape, dtype) for shape in MATRICES]
    assert_agree(ops, calls, any_size=True)


def test_reductions_of_nothing():
    ops = along_each_axis("sum prod mean") | named(paddle, "sum")
    assert_agree(ops, matrices("float32", [(2, 3), *EMPTY]), any_size=True)


@pytest.mark.parametrize("dtype", ["float64", "int8", "uint8", "int16", "int32"])
def test_reductions_of_fixed_size(dtype):
    ops = along_each_axis("sum argmax") | named(paddle, "argmin cumsum")
    assert_agree(ops, [[numbers((17, 70), dtype)], with_edges((17, 70), dtype)])


def test_arg_reductions_pass_over_nan():
    rows = [nan, 1, 2], [1, nan, 0], [nan, nan, nan], [nan, -inf, -inf], [inf, nan, inf]
    assert_agree(along_each_axis("argmax argmin"), [[np.array(rows, "float32")]])


@pytest.mark.parametrize("dtype", FLOATS)
def test_statistics_and_norms(dtype):
    ops = along_each_axis("mean var logsumexp") | along_each_axis("softmax log_softmax", F)
    ops |= {
        "norms": lambda x: [paddle.linalg.vector_norm(x, p, -1) for p in (1, 2, inf)],
        "strided": lambda x: x.T[::2].sum(0),
        "broadcast": lambda x: (x[:, None] - x).abs().max(-1),
    }
    assert_agree(ops, matrices(dtype, [(17, 35)]))


def test_softmax_of_any_size():
    masked = np.array([[-inf, 0, 1], [-inf, -inf, -inf], [900, -900, 0], [nan, 1, 2]], "float32")
    calls = [*matrices("float32", MATRICES + EMPTY), [masked]]
    assert_agree(named(F, "softmax log_softmax"), calls, any_size=True)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_scans_and_sorts_of_any_size(dtype):
    ops = along_each_axis("cumsum sort") | {
        "cummax": lambda x: paddle.cummax(x, -1),
        "argsort": lambda x: paddle.argsort(x, descending=True, stable=True),
        "topk": lambda x: paddle.topk(x, 1, 0)[0],
    }
    calls = matrices(dtype) + [with_edges(shape, dtype) for shape in MATRICES]
    assert_agree(ops, calls, any_size=True)


@pytest.mark.parametrize("any_size", [False, True])
def test_order_statistics_of_nothing(any_size):
    ops = {"topk": lambda x: (x.topk(2), x.astype("int64").topk(1)), "median": paddle.median}
    shapes = [(3, 0), (3, 2)] if any_size else [(3, 0)]
    calls = [[np.arange(m * n, dtype="float32").reshape(m, n)] for m, n in shapes]
    assert_agree(ops, calls, any_size=any_size)


def test_topk_of_any_k():
    x = np.random.default_rng(0).permutation(300).reshape(2, 150).astype("float64")
    ops = {"largest": paddle.topk, "smallest": lambda x, k: paddle.topk(x, k, largest=False)}
    assert_agree(ops, [[x, k] for k in scalars(1, 2, 9, 40, 149, 150)], any_size=True)


@pytest.mark.parametrize("length", [1, 7, 8, 100])
def test_searchsorted_takes_the_steps_of_eager(length):
    ops = {"left": paddle.searchsorted, "right": lambda a, x: paddle.searchsorted(a, x, right=True)}
    a, x = numbers((length,), "float32"), np.append(numbers((30,), "float32"), edges("float32"))
    assert_agree(ops, [[np.sort(a), x], [a, x]])


def test_counting_of_any_size():
    ops = {
        "unique": lambda x: paddle.unique(x, True, True, True),
        "mode": lambda x: paddle.mode(x)[0],
        "histogram": lambda x: paddle.histogram(x, 5, -4, 4),
        "bincount": lambda x: paddle.bincount(x.abs().flatten()),
    }
    assert_agree(ops, matrices("int64"), any_size=True)


# Views, joins and creation


@pytest.mark.parametrize("dtype", WIDTHS)
def test_views_and_joins_of_any_size(dtype):
    ops = {
        "transpose": lambda x: x.T.flatten(),
        "slices": lambda x: (x[1:, :-1], x[::-2, 1::3]),
        "concat": lambda x: paddle.concat([x, x[:, ::2]], 1),
        "stack": lambda x: paddle.stack([x, x.flip(0)], -1),
        "tile": lambda x: x.tile([2, 3]),
        "roll": lambda x: x.roll(2, 1),
        "tril": paddle.tril,
        "pad": lambda x: F.pad(x, [1, 0, 2, 3], value=1),
    }
    assert_agree(ops, matrices(dtype, MATRICES + EMPTY), any_size=True)


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_views_and_joins_of_fixed_size(dtype):
    ops = {
        "reshape": lambda x: x.transpose([2, 0, 1]).reshape([5, -1]).T,
        "split": lambda x: x.split([2, -1], 1),
        "concat": lambda x: paddle.concat([x, x.flip(2)], 2),
        "crop": lambda x: F.pad(x.astype("float64"), [-2, 1], data_format="NCL"),
        "expand": lambda x: x[:, :1].expand([2, 3, 4, 35]),
    }
    assert_agree(ops, [[numbers((3, 5, 35), dtype)]])


def test_reshapes_with_any_sizes():
    ops = {"open": lambda x, n: x.reshape([n, -1])}
    sizes = [((2, 6, 1), n) for n in (3, 0, 12)] + [((0, 3, 2), 0), ((0, 3, 2), 2), ((3, 0, 2), 0)]
    calls = [[numbers(shape, "float32"), *scalars(n)] for shape, n in sizes]
    assert_agree(ops, calls, any_size=True)


def test_slices_with_any_bounds():
    ops = {
        "forwards": lambda x, a, b: (x[a:b], x[a:b:2], x[a:], x[:b]),
        "backwards": lambda x, a, b: (x[a:b:-1], x[a::-2], x[:b:-1]),
        "write": lambda x, a, b: (put(x, slice(a, b), 9), put(x, slice(a, b, -2), 9)),
    }
    bounds = itertools.product(scalars(1, 4, 0, -1, 5, -5, -6, 9), repeat=2)
    assert_agree(ops, [[numbers((5,), "float32"), *pair] for pair in bounds], any_size=True)


def test_creation_of_any_size():
    ops = {
        "full": lambda n: (paddle.zeros([n, 3], "int32"), paddle.full([2, n], 1.5)),
        "arange": lambda n: (paddle.arange(n), paddle.arange(n, -3, -2)),
        "wrapped": lambda n: (paddle.full([n], 300, "uint8"), paddle.full([2], -1, "uint8")),
        "eye": lambda n: paddle.eye(n, 3),
        "linspace": lambda n: paddle.linspace(0, 1, (n + 1).astype("int32")),
    }
    assert_agree(ops, [[n] for n in scalars(3, 0, 1, 37)])


# Indices and masks


@pytest.mark.parametrize("dtype", WIDTHS)
def test_reads_and_writes_by_index(dtype):
    ops = {
        "rows": lambda x, i: x[i],
        "columns": lambda x, i: x[:, i],
        "points": lambda x, i: x[i, i.flip(0)],
        "strided": lambda x, i: x.T[::-1].index_select(i, 1),
        "write rows": lambda x, i: put(x, i, x[0]),
        "write columns": lambda x, i: put(x, (slice(None), i), x[:, :1]),
        "write points": lambda x, i: put(x, (i, i.flip(0)), x[0, 0]),
    }
    indices = index(2, 0, -1), index(1), numbers((37,), "int64") // 3
    calls = [[numbers(shape, dtype), i] for shape in [(3, 5), (17, 33)] for i in indices]
    assert_agree(ops, calls, any_size=True)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_repeated_indices_are_applied_in_order(dtype):
    ops = {
        "scatter": lambda x, i, v: [paddle.scatter(x, i, v, overwrite=o) for o in (True, False)],
        "index_add": lambda x, i, v: paddle.index_add(x, i, 0, v),
        "index_put": lambda x, i, v: paddle.index_put(x, (i,), v, accumulate=True),
        "amax": lambda x, i, v: paddle.put_along_axis(x, i, v, 0, "amax", broadcast=False),
    }
    calls = [
        [numbers((5,), dtype), abs(numbers((n,), "int32")) // 2, numbers((n,), dtype, 1)]
        for n in (3, 1, 70)
    ]
    calls.append([*calls[0][:2], edges(dtype)[:3]])
    assert_agree(ops, calls, any_size=True)


def test_items_by_scalar_index():
    ops = {
        "read": lambda x, i, j: (x[i], x[:, j], x[i, j], x[i][j]),
        "write": lambda x, i, j: (put(x, (i, j), 7), put(x, i, x[0]), put(x, (..., j), x[i, j])),
    }
    pairs = list(itertools.product(scalars(0, 2, -1, -3), repeat=2))
    calls = [[numbers(shape, "float64"), *pair] for shape in [(3, 3), (4, 19)] for pair in pairs]
    assert_agree(ops, calls, any_size=True)


def test_lookups_of_any_size():
    table = paddle.to_tensor(numbers((9, 19), "float32"))
    ops = {
        "embedding": lambda i: F.embedding(i, table, padding_idx=2),
        "one_hot": lambda i: F.one_hot(i, 9),
    }
    assert_agree(ops, [[abs(i)] for [i] in matrices("int64", MATRICES + EMPTY)], any_size=True)


def test_masks_of_any_size():
    dtype = "float32"
    ops = {
        "nonzero": paddle.nonzero,
        "select": lambda x: x[x > 0],
        "rows": lambda x: x[x.sum(1) > 0],
        "fill": lambda x: put(x, x > 0, 3),
        "write": lambda x: put(x, x > 0, x[x > 0] * 2),
    }
    constant = [[np.full((3, 19), fill, dtype)] for fill in (0, 1)]
    calls = matrices(dtype) + constant + [with_edges((17, 33), dtype)]
    assert_agree(ops, calls, any_size=True)


# Products


@pytest.mark.parametrize("dtype", [*FLOATS, "int64"])
def test_products_of_any_size(dtype):
    ops = {"plain": paddle.matmul}
    if dtype == "float32":
        ops["transposed"] = lambda a, b: paddle.matmul(b, a, True, True)
        ops["vectors"] = lambda a, b: (a @ b.sum(1), a.sum(0) @ b)
    sizes = [*itertools.product((5, 1, 13), (3, 1, 40), (17, 1, 64, 131)), (0, 3, 2), (2, 0, 3)]
    calls = [[numbers((m, k), dtype), numbers((k, n), dtype, 1)] for m, k, n in sizes]
    assert_agree(ops, calls, any_size=True)


@pytest.mark.parametrize("any_size", [False, True])
def test_batched_products(any_size):
    ops = {
        "plain": paddle.matmul,
        "strided": lambda a, b: a[:, ::-2] @ b[..., 1::3],
        "shared": lambda a, b: (a @ b[0], a[0] @ b),
        "einsum": lambda a, b: paddle.einsum("...ik,...kj->...ji", a, b),
    }
    ops = {"plain": paddle.matmul} if any_size else ops
    batches = [(3, 3), (1, 3), (3, 1)] if any_size else [(3, 1)]
    calls = [[numbers((m, 9, 7), "float32"), numbers((n, 7, 35), "float32")] for m, n in batches]
    assert_agree(ops, calls, any_size=any_size)


def test_parts_of_products():
    def both(product):
        return product[:, 3:], product.sum()

    ops = {
        "columns": lambda a, b: ((a @ b)[:, 5:22], (a[0] @ b)[-3:], (a @ b)[:, 9:9]),
        "transposed": lambda a, b: paddle.matmul(b[:, :9], a.T[:, :9], False, True)[:, 2:-1],
        "batched": lambda a, b: (paddle.stack([a, -a]) @ b)[..., 130:],
        "others": lambda a, b: ((a @ (b + 1))[2:5], (a @ (b + 2))[:, 7], (a @ (b + 3))[1:, 1:]),
        "read whole too": lambda a, b: both(a @ -b),
        "transposed left": lambda a, b: paddle.matmul(b[:, :20], b, True),
    }
    assert_agree(ops, [[numbers((9, 12), "float32"), numbers((12, 133), "float32", 1)]])


def test_products_by_parts_of_a_weight_in_a_loop():
    def iterate(h, w, count):
        for step in range(count):
            h = (h @ w[2:9, 30:37] + h @ w[:7, 1:8].T + h @ w[::2, 3:17:2][:7] + w[step, :7]).sin()
            h = (h @ w[:7])[:, 20:27].cos()
        return h

    h, w = numbers((3, 7), "float64"), numbers((14, 40), "float64", 1)
    assert_agree({"loop": iterate}, [[h, w, count] for count in scalars(2, 0, 1)])


@pytest.mark.parametrize("columns", [32, 133])
def test_a_loop_packs_a_weight_once_for_all_its_products(columns):
    def ops_before_the_loop(uses):
        def iterate(h, w, count):
            for step in range(count):
                for _ in range(uses):
                    if step > 0:
                        h = (h @ w).sin().mean(1, keepdim=True) + h
                    h = (h @ w).cos().mean(1, keepdim=True) * h
            return h

        h, w, stages = numbers((3, 7), "float64"), numbers((7, columns), "float64", 1), {}
        with observing(stages.__setitem__):
            assert_agree({"loop": iterate}, [[h, w, count] for count in scalars(2, 0)])
        return [op.name for op in stages["plan_memory"].body.ops].index("while")

    assert ops_before_the_loop(3) == ops_before_the_loop(1)


def test_products_spread_nan_and_infinity():
    [a], [b] = with_edges((17, 33), "float32"), with_edges((33, 19), "float32")
    ops = {"matmul": paddle.matmul, "unread": lambda a, b: paddle.addmm(b[:17], a, b, beta=0.0)}
    assert_agree(ops, [[a, b]])

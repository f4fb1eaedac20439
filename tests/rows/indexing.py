"""Reading and writing by index."""

import paddle
import paddle.nn.functional as F
from paddle import geometric

from .cases import DTYPES, row, using
from .samples import bools, ints, scalar

CUBE = (3, 4, 5)
NO_HALF = DTYPES[1:]  # `gather` has no float16 kernel to trace with


def put(x, index, value):
    y = x.clone()
    y[index] = value
    return y


def put_along(reduce, include_self=True):
    return lambda x, index, values: x.put_along_axis(index, values, 1, reduce, include_self, False)


EDGES = ints(0, 1, 2, 0, 3), ints(1, 2, 1, 0, 1)

ROWS = [
    row("slice", lambda x: (x[0], x[-1, 1:], x[:, -2, :-1], x[..., 9:], x[1, 2, 3]), [CUBE]),
    row(
        "slice",
        lambda x, i: (x[i], x[:, i:], x[1, :i]),
        [CUBE, scalar(1)],
        [CUBE, scalar(-2)],
        dtypes=NO_HALF,
    ),
    row("slice", lambda x: x[:, 1], [(0, 3)]),
    row("strided_slice", lambda x: (x[::-1], x[1, ::2], x[:, 3:0:-2, -1], x[:, -2::-1]), [CUBE]),
    row("crop", lambda x: paddle.crop(x, [2, -1, 3], [1, 1, 0]), [CUBE]),
    row(
        "gather",
        lambda x, i: (x.gather(i), x.gather(i, 2)),
        *([CUBE, ints(2, 0, 2)], [CUBE, scalar(1)], [CUBE, ints([1], [0])], [CUBE, ints()]),
    ),
    row("index_select", lambda x, i: x.index_select(i, -1), [CUBE, ints(4, 0)], [CUBE, ints(-1)]),
    row(
        "gather_nd",
        paddle.gather_nd,
        [CUBE, ints([1, 2], [0, -1])],
        [CUBE, ints(1, 2, 3)],
        any_size=False,
    ),
    row("gather_nd", lambda x, i: (x[i], x[:, i], x[i, :, i]), [CUBE, ints(2, -1)], dtypes=NO_HALF),
    row("take_along_axis", lambda x, i: x.take_along_axis(i, 1), [(2, 4), ints([3, 0], [1, -1])]),
    row("index_sample", paddle.index_sample, [(2, 4), ints([3, 0], [1, 1])]),
    row(
        "embedding",
        F.embedding,
        [ints([3, 0], [1, 1]), (4, 3)],
        [scalar(2), (4, 3)],
        any_size=False,
    ),
    row(
        "embedding",
        lambda i, w: F.embedding(i, w, padding_idx=1),
        [ints(3, 1), (4, 3)],
        any_size=False,
    ),
    row("masked_select", paddle.masked_select, [(2, 3), bools(1, 0, 1)], [(2,), bools(0, 0)]),
    row("nonzero", paddle.nonzero, [[[0, 2], [3, 0]]], [[0, 0]], [(0, 3)], [()]),
    row(
        "multiplex",
        lambda x, y, i: paddle.multiplex([x, y], i),
        [(2, 3), (2, 3), ints([1], [0]).astype("int32")],
    ),
    row(
        "set_value_with_tensor",
        lambda x: [put(x, at, 1) for at in (0, (1, -1), (..., slice(1, None, 2)), slice(2, 2))],
        [CUBE],
    ),
    row(
        "set_value",
        lambda x: paddle._C_ops.set_value(x, [1], [2], [1], [1], [1], [], [1], [1]),
        [CUBE],
    ),
    row(
        "set_value_with_tensor",
        lambda x, i: put(x, (slice(None), i), 0),
        [CUBE, scalar(2)],
        [CUBE, scalar(-1)],
    ),
    row(
        "set_value_with_tensor",
        lambda x, v: [put(x, at, v) for at in (1, (slice(None), 2), slice(None, None, -2), ...)],
        *([CUBE, (5,)], [CUBE, ()], [CUBE, (1, 1, 5)]),
    ),
    row("set_value_with_tensor", lambda x, v: put(x, (..., 1), v), [CUBE, (3, 4)], [CUBE, (3, 1)]),
    row("set_value_with_tensor", lambda x, v: put(x, (0, None), v), [CUBE, (1, 4, 5)]),
    row(
        "index_put",
        lambda x, i, v: x.index_put((i,), v),
        *([CUBE, ints(2, 0), (2, 4, 5)], [CUBE, ints(-1), (5,)], [CUBE, bools(1, 0, 1), (1,)]),
        *([(2, 2), bools([1, 0], [1, 1]), (3,)], [CUBE, bools(0, 0, 0), (5,)]),
    ),
    row("index_put", lambda x, i, v: x.index_put((i, i), v, True), [CUBE, ints(1, 0, 1), (3, 5)]),
    row(
        "scatter_nd_add",
        paddle.scatter_nd_add,
        [CUBE, ints([1, 2], [0, 0], [1, 2]), (3, 5)],
        any_size=False,
    ),
    row(
        "scatter",
        lambda x, i, v: (paddle.scatter(x, i, v), paddle.scatter(x, i, v, overwrite=False)),
        *([(4, 2), ints(1, 3, 1), (3, 2)], [(4,), scalar(2), ()], [(4,), ints([0], [2]), (2,)]),
    ),
    row("index_add", lambda x, i, v: paddle.index_add(x, i, 1, v), [(2, 4), ints(3, 3), (2, 2)]),
    *(
        row("put_along_axis", put_along(*how), [(2, 4), ints([3, 0], [1, 1]), (2, 2)])
        for how in (["assign"], ["add"], ["mul"], ["amax"], ["amin", False], ["add", False])
    ),
    row(
        "put_along_axis",
        put_along("mean"),
        [(2, 4), ints([3, 0], [1, 1]), (2, 2)],
        dtypes=("float32",),
    ),
    row(
        "fill_diagonal_tensor",
        lambda x, v: x.fill_diagonal_tensor(v, 1, 2, 0),
        [(3, 2, 4), (2, 2)],
    ),
    row("fill_diagonal_tensor", lambda x, v: x.fill_diagonal_tensor(v, -1), [(3, 4), (2,)]),
    row("fill_diagonal", lambda x: paddle._C_ops.fill_diagonal(x, 1, 1, False), [(3, 4)], [(5, 3)]),
    *(
        row(
            "segment_pool", getattr(paddle.geometric, f"segment_{kind}"), [(4, 2), ints(0, 0, 2, 2)]
        )
        for kind in ("sum", "mean", "max", "min")
    ),
    *(
        row("send_u_recv", using(geometric.send_u_recv, *how), [(4, 3), *EDGES])
        for how in [("sum",), ("mean", 5), ("max",), ("min",)]
    ),
    *(
        row("send_ue_recv", using(geometric.send_ue_recv, *how), [(4, 2, 3), edge, *EDGES])
        for how, edge in [(("sub", "max", 5), (5, 1, 3)), (("mul", "sum"), (5, 2, 3))]
    ),
    row("send_uv", using(geometric.send_uv, "mul"), [(4, 2, 3), (4, 1), *EDGES]),
    row("shard_index", using(paddle.shard_index, 20, 3, 1), [[[16], [7], [13], [6]]]),
    row(
        "unpool3d",
        lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, return_mask=True), 2),
        [(1, 2, 4, 2, 6)],
        any_size=False,
    ),
    row(
        "unpool",
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2),
        [(2, 2, 4, 6)],
        dtypes=("float32",),
        any_size=False,
        native=False,
    ),
    row(
        "frame",
        lambda x: (paddle.signal.frame(x, 3, 2), paddle.signal.frame(x, 2, 1, 0)),
        [CUBE],
        any_size=False,
    ),
    row(
        "overlap_add",
        lambda x: [paddle.signal.overlap_add(x, 2, at) for at in (0, -1)],
        [CUBE],
        dtypes=NO_HALF,
    ),
]

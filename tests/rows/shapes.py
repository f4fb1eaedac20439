"""Creating tensors and rearranging them."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import _C_ops

from .cases import row
from .samples import REALS, SINGLE, UNARY, ints, scalar

ANY = UNARY[:3]
CUBE = [(2, 3, 4)]

ROWS = [
    row("full", lambda x: (paddle.full([2, 50], 3, x.dtype), paddle.ones([], x.dtype)), [()]),
    row("full_int_array", lambda x: x.reshape([4, 3]), [(3, 4)]),
    row(
        "assign_value",
        lambda x: paddle.assign(np.array([[1, 0], [3, 4]], "float32")),
        [()],
        dtypes=SINGLE,
    ),
    row("full_with_tensor", lambda x, n: paddle.full([n, 2], x, x.dtype), [(), scalar(3)]),
    row("full_with_tensor", lambda n: paddle.ones([2, n]), [scalar(0)], dtypes=SINGLE),
    row("full_like", lambda x: (paddle.ones_like(x), paddle.full_like(x, 2, "int32")), *ANY),
    row("fill", lambda x: _C_ops.fill(x, 1), *ANY),
    row("empty", lambda x: paddle.shape(paddle.empty([2, 3], x.dtype)), [()]),
    row(
        "empty_like", lambda x: paddle.shape(_C_ops.empty_like(x, x.dtype, paddle.CPUPlace())), *ANY
    ),
    row(
        "arange",
        lambda a, b, c: paddle.arange(a, b, c, dtype=a.dtype),
        *([[1], [8], [3]], [[5], [-1], [-2]], [[2], [2], [1]]),
    ),
    row("arange", paddle.arange, [[0], [7], [0.7]], dtypes=("float32",)),
    row("range_v2", lambda x: paddle.range(3, 9, 2, dtype=x.dtype), [()]),
    row("range_v2", lambda x: paddle.range(1, -0.3, -0.25, dtype=x.dtype), [()], dtypes=REALS),
    row("arange", lambda x: paddle.arange(0.5, 2, 0.25, dtype=x.dtype), [()], dtypes=REALS),
    row("linspace", lambda x: [paddle.linspace(-1, 9, n, x.dtype) for n in (1, 4, 7)], [()]),
    row("logspace", lambda x: paddle.logspace(0, 3, 4, 2, x.dtype), [()], dtypes=REALS),
    row("eye", lambda x: (paddle.eye(2, 3, x.dtype), paddle.eye(3, dtype=x.dtype)), [()]),
    row("one_hot", lambda x: F.one_hot(x, 4), [[[0, 3], [1, 1]]], dtypes=("int32", "int64")),
    row("meshgrid", paddle.meshgrid, [(2,), (3,), (4,)]),
    row("tril_indices", lambda: paddle.tril_indices(3, 4, 1), [], dtypes=SINGLE),
    row("triu_indices", lambda: paddle.triu_indices(3, 4, -1), [], dtypes=SINGLE),
    row("shape64", paddle.shape, *ANY),
    row("shape", lambda x: _C_ops.shape(x), *ANY),
    row("numel", paddle.numel, *ANY),
    row("is_empty", paddle.is_empty, *ANY),
    row("reshape", lambda x: (x.reshape([0, -1]), x.reshape([-1]), x.reshape([4, 6])), CUBE),
    row("reshape", lambda x: (x.reshape([3, 0]), x.reshape([-1, 3])), [(0, 3)]),
    row("reshape", lambda x: (x.reshape([1, 1]), x.reshape([])), [()], [(1,)]),
    row("reshape", lambda x, n: x.reshape([n, -1]), [*CUBE, scalar(6)], [*CUBE, scalar(0)]),
    row("view_shape", lambda x: _C_ops.view_shape(x, [4, 6]), CUBE),
    row("flatten", lambda x: (x.flatten(), x.flatten(0, -1)), *ANY),
    row("flatten", lambda x: (x.flatten(1), x.flatten(0, 1)), CUBE, [(0, 3, 2)]),
    row("squeeze", lambda x: (x.squeeze(1), x.squeeze([1, -1])), [(2, 1, 3, 1)]),
    row("squeeze", lambda x: (x.squeeze(), x.squeeze(0)), [(2, 1, 3)], [()], any_size=False),
    row("unsqueeze", lambda x: [x.unsqueeze(at) for at in (0, -1, [0, 0], [0, -1, 1])], *ANY),
    row("transpose", lambda x: x.transpose([2, 0, 1]), CUBE, [(0, 3, 2)]),
    row("concat", lambda *xs: paddle.concat(xs, -2), [(2, 3), (1, 3)], [(0, 3), (2, 3)]),
    row("stack", lambda x: (paddle.stack([x, x]), paddle.stack([x, x], -1)), *ANY),
    row("unbind", lambda x: x.unbind(1), CUBE, any_size=False),
    row("unstack", lambda x: paddle.unstack(x, -1), CUBE, any_size=False),
    row("split", lambda x: x.split([1, -1, 1], -1), CUBE),
    row("split", lambda x, n: x.split([n, -1], 1), [*CUBE, scalar(2)]),
    row("split_with_num", lambda x: x.split(2, 2), CUBE, [(0, 3, 2)]),
    row("expand", lambda x: x.expand([2, -1, 4]), [(3, 1)], [(0, 4)]),
    row("expand", lambda x, n: x.expand([n, 2]), [(), scalar(3)], [(1, 2), scalar(0)]),
    row("expand_as", paddle.expand_as, [(3, 1), (2, 3, 4)]),
    row("broadcast_tensors", lambda *xs: paddle.broadcast_tensors(xs), [(3, 1), (2, 1, 4), ()]),
    row("tile", lambda x: (x.tile([2]), x.tile([2, 1, 3])), *ANY),
    row("tile", lambda x, n: x.tile([n, 2]), [(2, 3), scalar(3)]),
    row("flip", lambda x: x.flip([0, -1]), CUBE, [(0, 3)]),
    row("roll", lambda x: (x.roll(5), x.roll([1, -6], [0, 2]), x.roll(0, 1)), CUBE),
    row("repeat_interleave", lambda x: (x.repeat_interleave(2, 1), x.repeat_interleave(3)), CUBE),
    row(
        "repeat_interleave_with_tensor_index",
        lambda x, n: x.repeat_interleave(n, 1),
        [*CUBE, ints(2, 0, 3)],
    ),
    row("tril", lambda x: (x.tril(), x.tril(-1)), CUBE, [(0, 3)]),
    row("triu", lambda x: (x.triu(), x.triu(2)), CUBE, [(0, 3)]),
    row("pad", lambda x: F.pad(x, [1, 0, 0, 2, 1, 1], value=3), CUBE),
    *(
        row("pad3d", lambda x, how=how: F.pad(x, [1, 2, 0, 1], how[0], 1.0, how[1]), [(2, 3, 4, 5)])
        for how in zip(
            ["constant", "reflect", "replicate", "circular"], ["NCHW", "NHWC"] * 2, strict=True
        )
    ),
    row("constant", lambda x: paddle.add(x, EAGER), [(2, 600)], dtypes=SINGLE),
]
EAGER = paddle.to_tensor(np.arange(600, dtype="float32"))

"""Gradient ops, as `paddle.grad` makes them."""

import paddle
import paddle.nn.functional as F

from dy2st.bridge.recorder import active

from .cases import row
from .samples import BINARY, REALS, bools, ints

CUBE = (2, 3, 4)
POSITIVE = [0.5, 1, 3]


def gradient(op, function, *samples):
    def gradients(*tensors):
        floats = [x for x in tensors if x.is_floating_point()]
        for x in floats:
            x.stop_gradient = False
        y = function(*tensors)
        dy = paddle.cos(y.detach())
        if not (recorder := active()):
            return paddle.grad(y, floats, dy)
        ys, dys, xs = (tuple(map(recorder.var, one)) for one in ([y], [dy], floats))
        dxs = recorder.add("grad", [ys, dys, xs], [x.type for x in xs], create_graph=False)
        return [recorder.value(dx) for dx in dxs]

    return row(f"{op}_grad", gradients, *samples, dtypes=REALS, tolerance=1e-6)


ROWS = [
    *(
        gradient(name, getattr(paddle, name), [POSITIVE], [()])
        for name in "abs cos erf exp log log1p reciprocal rsqrt sin sqrt square tanh".split()
    ),
    *(
        gradient(name, getattr(F, name), [CUBE])
        for name in "relu sigmoid leaky_relu silu softplus gelu softmax log_softmax".split()
    ),
    gradient("gelu", lambda x: F.gelu(x, True), [CUBE]),
    *(
        gradient(name, getattr(paddle, name), *BINARY[:3], [[1, 2], [1, 3]])
        for name in "add subtract multiply divide maximum minimum".split()
    ),
    gradient("elementwise_pow", paddle.pow, [POSITIVE, (2, 3)]),
    gradient("pow", lambda x: paddle.pow(x, 3), [CUBE]),
    gradient("where", paddle.where, [bools(1, 0, 1), (3,), (3,)]),
    gradient("clip", lambda x: x.clip(-1, 1), [CUBE], [[-1, 1, 0]]),
    gradient("layer_norm", lambda x, *w: F.layer_norm(x, 4, *w), [CUBE, (4,), (4,)], [CUBE]),
    gradient("matmul", paddle.matmul, [CUBE, (4, 5)], [(4,), (4,)], [CUBE, (4,)], [(3,), CUBE]),
    gradient("matmul", lambda x, y: paddle.matmul(x, y, True, True), [CUBE, (5, 3)]),
    gradient("linear_v2", lambda *xs: paddle._C_ops.linear_v2(*xs, False), [CUBE, (4, 5), (5,)]),
    gradient("dot", paddle.dot, [(4,), (4,)]),
    *(
        gradient(name, lambda x, f=f: f(x, -1) + f(x), [CUBE], [[[1, 1]]])
        for name in ("sum", "mean", "max", "min")
        for f in [getattr(paddle, name)]
    ),
    gradient("cumsum", lambda x: x.cumsum(1), [CUBE]),
    gradient("reshape", lambda x: x.reshape([-1, 2]), [CUBE]),
    gradient("flatten", paddle.flatten, [CUBE]),
    gradient("squeeze", lambda x: x.squeeze(1), [(2, 1)]),
    gradient("unsqueeze", lambda x: x.unsqueeze(1), [CUBE]),
    gradient("expand", lambda x: x.expand(CUBE), [(3, 1)]),
    gradient("transpose", lambda x: x.transpose([1, 2, 0]), [CUBE]),
    gradient("concat", lambda *xs: paddle.concat(xs, 1), [(2, 3), (2, 1)]),
    gradient("stack", lambda *xs: paddle.stack(xs, 1), [(2, 3), (2, 3)]),
    gradient("slice", lambda x: x[-1, :, 1:], [CUBE]),
    gradient("strided_slice", lambda x: x[:, ::2], [CUBE]),
    gradient("gather", lambda x, i: x.gather(i, 1), [CUBE, ints(2, 2, 0)]),
    gradient("gather_nd", paddle.gather_nd, [CUBE, ints([1], [1])]),
    gradient(
        "take_along_axis", lambda x, i: x.take_along_axis(i, 1), [(2, 3), ints([1, 1], [0, 2])]
    ),
    gradient(
        "embedding", lambda i, w: paddle._C_ops.embedding(i, w, 0, False), [ints(2, 2, 0), (3, 4)]
    ),
    gradient("dropout", lambda x: F.dropout(x, training=False, mode="downscale_in_infer"), [CUBE]),
    gradient("cross_entropy_with_softmax", F.cross_entropy, [(3, 4), ints(3, -100, 0)]),
    gradient("fft_r2c", lambda x: paddle.as_real(paddle.fft.rfft(x)), [(2, 5)], [(8,)]),
    gradient("fft_r2c", lambda x: paddle.as_real(paddle.fft.fft(x, norm="ortho")), [(6,)]),
]

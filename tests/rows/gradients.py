"""The gradients of ops, as `paddle.grad` makes them."""

import paddle
import paddle.nn.functional as F

from dy2st.bridge.recorder import active

from .cases import row
from .indexing import put
from .samples import BINARY, REALS, bools, ints

CUBE = (2, 3, 4)
POSITIVE = [0.5, 1, 3]
KINKS = [-4, -3, -1, -0.5, 0, 1, 2, 3, 6, 7]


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

    return row(op, gradients, *samples, dtypes=REALS, tolerance=1e-6)


ROWS = [
    *(
        gradient(name, getattr(paddle, name), [POSITIVE], [()])
        for name in """abs atan ceil cos cosh erf exp expm1 floor log log2 log10 log1p reciprocal
        round rsqrt sin sinh sqrt square tan tanh""".split()
    ),
    gradient("asin", paddle.asin, [[-0.7, 0, 0.2]]),
    gradient("acos", paddle.acos, [[-0.7, 0, 0.2]]),
    *(
        gradient(name, getattr(F, name), [KINKS])
        for name in "elu hardsigmoid hardswish hardtanh relu6 swish".split()
    ),
    gradient("logsigmoid", F.log_sigmoid, [KINKS]),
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
        for name in ("sum", "mean", "max", "min", "amax", "amin", "logsumexp")
        for f in [getattr(paddle, name)]
    ),
    gradient("p_norm", lambda x: x.norm(2, -1) + x.norm(1, -1) + x.norm(), [[[0, 0], [3, -4]]]),
    gradient("bmm", paddle.bmm, [CUBE, (2, 4, 5)]),
    gradient("mv", paddle.mv, [(3, 4), (4,)]),
    gradient("addmm", lambda *xs: paddle.addmm(*xs, beta=0.5, alpha=2), [(1, 2), (3, 4), (4, 2)]),
    gradient("lerp", lambda x, y: paddle.lerp(x, y, 0.25), [(3, 4), (4,)]),
    gradient("masked_fill", lambda x, mask: x.masked_fill(mask, 2), [(2, 3), bools(1, 0, 1)]),
    gradient("mean_all", lambda x: paddle._C_ops.mean_all(x), [CUBE]),
    gradient("expand_as", lambda x: x.expand_as(paddle.ones(CUBE, x.dtype)), [(3, 1)]),
    gradient("tile", lambda x: x.tile([2, 1, 3]), [(2, 3)], [(2, 2, 2, 2)]),
    gradient("roll", lambda x: x.roll(5) * x.roll([1, -1], [0, 2]), [CUBE]),
    gradient("pad", lambda x: F.pad(x, [1, 0, 0, 2, 1, 1]), [CUBE]),
    gradient("tril", lambda x: x.tril(-1), [CUBE]),
    gradient("triu", lambda x: x.triu(1), [CUBE]),
    gradient("unstack", lambda x: paddle.unstack(x, 1)[0], [(3, 1)]),
    gradient("index_select", lambda x, i: x.index_select(i, 1), [CUBE, ints(2, 2, 0)]),
    gradient("index_sample", paddle.index_sample, [(2, 3), ints([1, 1], [0, 2])]),
    gradient("topk", lambda x: x.topk(2, 1)[0], [CUBE]),
    gradient("argsort", lambda x: x.sort(1), [CUBE]),
    gradient("masked_select", paddle.masked_select, [(2, 3), bools(1, 0, 1)]),
    gradient(
        "set_value_with_tensor",
        lambda x, v: put(x, (-1, slice(None, None, 2)), v) * put(x, (slice(1), 1), v),
        *([CUBE, (4,)], [CUBE, ()]),
    ),
    gradient(
        "index_put",
        lambda x, i, v: x.index_put((i,), v) * x.index_put((i,), v, True),
        *([CUBE, ints(1), (3, 4)], [CUBE, bools(1, 0), (1,)]),
    ),
    gradient(
        "scatter",
        lambda x, i, v: paddle.scatter(x, i, v) * paddle.scatter(x, i, v, overwrite=False),
        *([(4, 2), ints(1, 3), (2, 2)], [(4,), ints(2, 0, 2), (3,)]),
    ),
    gradient(
        "index_add", lambda x, i, v: paddle.index_add(x, i, 1, v), [(2, 4), ints(3, 3), (2, 2)]
    ),
    gradient("scatter_nd_add", paddle.scatter_nd_add, [(3, 2), ints([1], [1]), (2, 2)]),
    gradient("bce_loss", lambda x: F.binary_cross_entropy(x, x.detach().flip(0)), [[0.1, 0, 0.7]]),
    gradient(
        "sigmoid_cross_entropy_with_logits",
        lambda x: F.binary_cross_entropy_with_logits(x, x.detach().cos()),
        [(3, 4)],
    ),
    gradient("diagonal", lambda x: x.diagonal(1, 2, 1), [CUBE]),
    gradient("huber_loss", lambda x, y: F.smooth_l1_loss(x, y, "none", 0.5), [(3, 4), (3, 4)]),
    *(
        gradient(
            "nll_loss",
            lambda x, y, how=how: paddle._C_ops.nll_loss(x, y, x[0].detach().exp(), 1, how)[0],
            [(3, 4), ints(3, 1, 0)],
        )
        for how in ("mean", "none")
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
    gradient("fft_r2c_grad", lambda x: paddle.as_real(paddle.fft.rfft(x)), [(2, 5)], [(8,)]),
    gradient("fft_r2c_grad", lambda x: paddle.as_real(paddle.fft.fft(x, norm="ortho")), [(6,)]),
]

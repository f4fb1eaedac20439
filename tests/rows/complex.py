"""Ops on complex tensors, between real inputs and outputs."""

import numpy as np
import paddle

from .cases import row
from .samples import BINARY, REALS, ints

PAIR = [(2, 3, 4), (2, 3, 4)]
TURN = paddle.to_tensor(np.array([1j, 2, -1, 1 - 1j], "complex64"))


def on_complex(op, function, *samples, **options):
    """`function` takes one complex tensor."""

    def through(real, imag):
        y = function(paddle.complex(real, imag))
        return paddle.as_real(y) if paddle.is_complex(y) else y

    # ONNX Runtime scales an inverse transform in single precision.
    return row(op, through, *samples or [PAIR], **{"dtypes": REALS, "tolerance": 1e-6, **options})


ROWS = [
    *(
        on_complex(name, getattr(paddle, name))
        for name in "real imag conj abs angle assign as_real sum mean flatten".split()
    ),
    on_complex("complex", paddle.abs, *BINARY[:4]),
    on_complex("as_complex", lambda z: paddle.as_complex(paddle.as_real(z))),
    on_complex("cast", lambda z: z.real().cast(z.dtype).cast("complex128")),
    on_complex("cast", lambda z: z.cast("float32")),
    on_complex("add", lambda z: z + z[0]),
    on_complex("subtract", lambda z: z - z[0]),
    on_complex("multiply", lambda z: z * z[0]),
    on_complex("multiply", lambda z: z * TURN, dtypes=("float32",)),
    on_complex("divide", lambda z: z / z[0]),
    on_complex("scale", lambda z: paddle.scale(z, 2, 1)),
    on_complex("concat", lambda z: paddle.concat([z, z[:1]], -3)),
    on_complex("stack", lambda z: paddle.stack([z, z.conj()], -1)),
    on_complex("expand", lambda z: z.expand([2, -1, -1, -1])),
    on_complex("flip", lambda z: z.flip(-1)),
    on_complex("roll", lambda z: z.roll(1, -1)),
    on_complex("gather", lambda z: z.gather(paddle.to_tensor(ints(2, 0)), 1)),
    on_complex("reshape", lambda z: z.reshape([0, -1])),
    on_complex("slice", lambda z: z[..., 1:]),
    on_complex("strided_slice", lambda z: z[..., ::2]),
    on_complex("unsqueeze", lambda z: z.unsqueeze(-1)),
    on_complex("squeeze", lambda z: z.unsqueeze(1).squeeze(1)),
    on_complex("transpose", lambda z: z.transpose([2, 0, 1])),
    on_complex("add_n", lambda z: paddle.add_n([z, z.conj(), z])),
    on_complex("cumsum", lambda z: z.cumsum(-1)),
    on_complex("frame", lambda z: paddle.signal.frame(z, 2, 1)),
    on_complex("overlap_add", lambda z: paddle.signal.overlap_add(z, 2)),
    on_complex("gather_nd", lambda z: z.gather_nd(paddle.to_tensor([[1, 2], [0, 0]]))),
    on_complex("index_select", lambda z: z.index_select(paddle.to_tensor(ints(2, 0)), -1)),
    on_complex("split", lambda z: z.split([1, -1], -1)[1]),
    on_complex("unbind", lambda z: z.unbind(-1)[1], any_size=False),
    on_complex("tile", lambda z: z.tile([2])),
    on_complex("where", lambda z: paddle.where(z.real() > 0, z, z.conj())),
    on_complex("set_value_with_tensor", lambda z: z.slice_scatter(z[:1], [0], [1], [2], [1])),
    on_complex("matmul", lambda z: paddle.matmul(z, z[0].conj(), transpose_y=True)),
    on_complex("einsum", lambda z: paddle.einsum("bij,kj->bki", z, z[0])),
    on_complex("einsum", lambda z: paddle.einsum("bij->jb", z)),
    on_complex("exp", paddle.exp),
    on_complex("pow", lambda z: z.pow(3) + z.pow(0.3), tolerance=1e-5),
    on_complex("numel", paddle.numel),
    on_complex("shape64", paddle.shape),
    on_complex("empty", lambda z: paddle.empty([2, 0], z.dtype)),
    on_complex("full", lambda z: z + paddle._C_ops.full([4], 2, z.dtype, paddle.CPUPlace())),
    on_complex("full_like", lambda z: paddle.ones_like(z) * paddle.ones_like(z, z.real().dtype)),
    on_complex("full_with_tensor", lambda z: paddle.full(paddle.shape(z), 3, z.dtype)),
    on_complex("fft_r2c", lambda z: paddle.fft.rfft(z.real()), PAIR, [(5,), (5,)]),
    on_complex("fft_r2c", lambda z: paddle.fft.fft2(z.real(), norm="ortho")),
    on_complex("fft_r2c", lambda z: paddle.signal.stft(z.real(), 8), [(2, 20), ()], any_size=False),
    on_complex("fft_c2c", paddle.fft.ifft),
    on_complex("fft_c2r", paddle.fft.irfft2),
]

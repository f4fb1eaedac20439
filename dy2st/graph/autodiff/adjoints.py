"""The gradients of Paddle's gradient kernels, for ops that are linear in each operand.

The kernel `dx = f_grad(w, dy)` of such an op is the adjoint of `f(., w)`, which is to say that
`<seed, dx> = <f(seed, w), dy>`. So its gradient for `dy` is `f(seed, w)`, and that for `w` comes
from the op's own rule. No new kernel appears, and so any order can be reached.
"""

from __future__ import annotations

from collections.abc import Mapping

from ...bridge.signatures import pir_signature
from ...ir import Op, Operand, Var
from ...ir.ops import base_name

_LINEAR = """affine_grid bicubic_interp bilinear_interp channel_shuffle conv2d conv2d_transpose
    conv3d conv3d_transpose cross depthwise_conv2d depthwise_conv2d_transpose diag diagonal fft_c2c
    fft_c2r fft_r2c fold frame gather imag kron linear_interp masked_select matmul multiply
    nearest_interp overlap_add pad3d pixel_shuffle pixel_unshuffle pool2d pool3d real
    repeat_interleave_with_tensor_index roll temporal_shift tile trace trilinear_interp unfold
    """.split()
# The attributes that hold a constant term, which the linear part of an op lacks.
_OFFSETS = {"pad_value": 0.0, "padding_value": 0.0}


def transposed(kernel: Op, seeds: Mapping[Var, Var]) -> tuple[Var, list[Op]] | None:
    """A kernel's operand `dy`, and for each gradient that it makes, the op `f(seed, w)`.

    Returns None if the kernel is not that of a linear op.
    """
    name = base_name(kernel).removesuffix("_grad")
    forward, backward = pir_signature(name), pir_signature(base_name(kernel))
    if name not in _LINEAR or kernel.attrs.get("pooling_type") == "max":
        return None
    if forward is None or backward is None:
        return None
    given = dict(zip(backward.operands, kernel.inputs, strict=True))
    [dy] = (operand for key, operand in given.items() if "grad" in key)
    keys = [one.name for one in forward.parameters if one.name not in forward.operands]
    known = kernel.attrs | _OFFSETS
    if not isinstance(dy, Var) or not known.keys() >= set(keys):
        return None
    ops = []
    for position, gradient in enumerate(kernel.outputs):
        if isinstance(gradient, Var):
            operands: list[Operand] = [given.get(key) for key in forward.operands]
            operands[position] = seeds[gradient]
            ops.append(Op(f"pd_op.{name}", operands, [Var(dy.type)], {k: known[k] for k in keys}))
    return dy, ops

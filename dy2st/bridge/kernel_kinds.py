"""What Paddle's kernels do with memory. One that is not listed is taken to do the worst."""

from __future__ import annotations

from ..ir import Op


def _ops(names: str) -> frozenset[str]:
    return frozenset(f"pd_op.{name}" for name in names.split())


_FILLING = _ops("""
    abs add all any arange argmax argmin assign bitwise_and bitwise_not bitwise_or bitwise_xor bmm
    cast ceil clip concat cos cumsum divide dot embedding equal erf exp expand flatten floor
    floor_divide full full_int_array full_like gather gelu greater_equal greater_than hardsigmoid
    hardswish is_empty isfinite isinf isnan layer_norm leaky_relu less_equal less_than log
    log_softmax logical_and logical_not logical_or logical_xor matmul max maximum mean min minimum
    multiply not_equal numel pow prod relu relu6 remainder reshape rsqrt scale shape shape64 sigmoid
    sign silu sin slice softmax split split_with_num sqrt square squeeze stack subtract sum swish
    tanh transpose unsqueeze where
""")
# Some of these, such as `index_put`, take a result that already has memory for their operand.
_ALLOCATING = _FILLING | _ops("""
    add_n argsort assign_value batch_norm batch_norm_grad concat_grad conv2d conv2d_grad
    conv2d_transpose depthwise_conv2d dropout elementwise_pow embedding_grad flip full_with_tensor
    gather_grad gather_nd gelu_grad group_norm index_put index_select layer_norm_grad logsumexp
    matmul_grad multiply_grad nonzero one_hot p_norm pad pool2d put_along_axis relu_grad scatter
    set_value set_value_with_tensor sigmoid_grad softmax_grad strided_slice take_along_axis
    tanh_grad tile topk transpose_grad tril triu
""")


def allocates(op: Op) -> bool:
    """Whether an op leaves nothing that shares memory with an operand, bar those it overwrites."""
    if op.template is None:
        return op.name.startswith("list.") or op.name in ("print", "raise")
    return op.name.removesuffix("_") in _ALLOCATING


def fills(op: Op) -> bool:
    """Whether a kernel also gives the right result in a buffer that is left from an earlier run."""
    return op.name.removesuffix("_") in _FILLING

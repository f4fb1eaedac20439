"""What is known of each op, for every pass and backend to ask.

An op is looked up without the `_` that ends an in-place form, which computes the same values. Each
property defaults to the answer that allows least, and an op that is not listed at all is also
taken to have effects.

To list one of Paddle's ops, put its name in `paddle_ops.PURE` or in a call of `_impure` below. Then
add it to each call of `_mark` whose property it has.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import re
from collections.abc import Callable

from .constants import Array
from .core import Op, Var, flat
from .paddle_ops import PURE


class Effect(enum.Enum):
    NONE = enum.auto()
    RANDOM = enum.auto()  # draws from a generator, so even an unused op changes later draws
    DROPOUT = enum.auto()  # random, unless its attributes turn dropout off
    OBSERVABLE = enum.auto()  # prints, raises, writes or talks to other processes
    UNKNOWN = enum.auto()


class Totality(enum.Enum):
    """When an op cannot fail, given operands of the known shapes that it was traced with."""

    NEVER = enum.auto()
    ALWAYS = enum.auto()
    WITH_CONSTANTS = enum.auto()  # when the shapes, axes and bounds that it takes are constants
    WITH_DIVISOR = enum.auto()  # when its divisor is a float, or a positive constant


class ViewKind(enum.Enum):
    """How eager's result shares the memory of the first operand. Found by experiment."""

    IDENTITY = enum.auto()
    CONTIGUOUS = enum.auto()  # the tensor itself if it is contiguous, and else a copy
    UNIT_RESHAPE = enum.auto()  # adds or drops axes of size 1
    RESHAPE = enum.auto()  # a copy where strides cannot express it
    TRANSPOSE = enum.auto()
    SLICE = enum.auto()
    STRIDED_SLICE = enum.auto()
    SELECT = enum.auto()  # `x[i]`
    UNBIND = enum.auto()
    DIAGONAL = enum.auto()
    RETYPE = enum.auto()  # between complex numbers and pairs of reals
    OPAQUE = enum.auto()  # in a way that no pass follows


class Memory(enum.IntEnum):
    """What a kernel does with memory under Paddle's executor. Each includes those before it."""

    MAY_ALIAS = enum.auto()
    ALLOCATES = enum.auto()  # No result shares memory with an operand, bar those it overwrites.
    FILLS = enum.auto()  # It also gives the right result in a buffer left from an earlier run.


@dataclasses.dataclass(frozen=True, slots=True)
class OpInfo:
    effect: Effect = Effect.NONE
    totality: Totality = Totality.NEVER
    checks_values: bool = (
        False  # It fails on some values: an index out of range, a singular matrix.
    )
    view: ViewKind | None = None
    memory: Memory = Memory.MAY_ALIAS
    # If its in-place form is worth using, the attributes which that takes after its operands.
    in_place: tuple[str, ...] | None = None
    predictor_keeps_operands: bool = False  # `paddle.inference` never makes it an in-place op.
    # The operands from this position on are parameters: only their values matter, not their ranks.
    first_parameter: int | None = None
    shape_operand: int | None = None  # the position of the operand that is its result's shape
    elementwise: bool = False  # on its operands before the parameters, which broadcast
    reduction: bool = False  # over the axes in an attribute `axis`, or in its second operand
    along_axis: bool = False  # It keeps its operand's shape, and works along one `axis`.
    reshapes: bool = False  # It keeps the elements and their order.
    joins: bool = False  # Its result holds each element of its operands once.
    splits: bool = False  # Its results hold each element of its operand once.
    regroups: bool = False  # An axis of its result need not be the same axis of an operand.
    normalizes: bool = False  # It shifts and scales its first operand, by statistics of that.
    multiplies: bool = False  # It is a sum of products: a matrix product or a convolution.
    ranks: bool = False  # It orders its elements, so a near tie may change its result outright.
    quantizes: bool = False  # It rounds to a few levels.
    has_statistics: bool = False  # Its results after the first are statistics, with no gradient.
    pairs_gradients: bool = False  # Eager gives one to both of its last two operands, or neither.
    updates_weight: bool = False  # It is an optimizer's step for its first operand.
    updates_items: bool = False  # It is its first operand with some items set, and has a `_` form.
    reads_shape: bool = False  # Its result is its operand's shape.
    is_literal: bool = False  # It has no operands, and is cheaper to run again than to save.
    on_lists: bool = False
    updates_list: bool = False  # Its result is its first operand, changed.
    moves: slice | None = None  # which of its `uses` its result holds, neither copied nor computed


_UNKNOWN = OpInfo(Effect.UNKNOWN)
_TABLE: dict[str, OpInfo] = {f"pd_op.{name}": OpInfo() for name in PURE}
_GRADIENT = re.compile(r"(pd_op\.\w+?)_?(_double|_triple|_grad)?_grad")


def _define(names: str, entry: OpInfo) -> None:
    _TABLE.update(dict.fromkeys(names.split(), entry))


def _impure(names: str, effect: Effect) -> None:
    _TABLE.update({f"pd_op.{name}": OpInfo(effect) for name in names.split()})


def _mark(names: str, **properties: object) -> None:
    for name in (f"pd_op.{name}" for name in names.split()):
        _TABLE[name] = dataclasses.replace(_TABLE[name], **properties)  # type: ignore[arg-type]


# Our own ops, which `core` describes

_LIST = OpInfo(memory=Memory.ALLOCATES, on_lists=True)
_define("if while grad backward raise.fail", OpInfo())
_define("raise.after", OpInfo(elementwise=True))
_define("constant", OpInfo(totality=Totality.ALWAYS, is_literal=True))
_define("undefined", OpInfo(totality=Totality.ALWAYS))
_define("detach", OpInfo(view=ViewKind.IDENTITY, elementwise=True))
_define("custom_gradient", OpInfo(view=ViewKind.IDENTITY))
_define("write", OpInfo(Effect.OBSERVABLE))
_define("print python raise", OpInfo(Effect.OBSERVABLE, memory=Memory.ALLOCATES))
_define("list.length list.stack list.concat", _LIST)
_define("list.new", dataclasses.replace(_LIST, moves=slice(None)))
_define("list.get", dataclasses.replace(_LIST, moves=slice(1)))
_define("list.append list.pop", dataclasses.replace(_LIST, moves=slice(None), updates_list=True))
_define("list.set", dataclasses.replace(_LIST, moves=slice(0, None, 2), updates_list=True))
_OWN = frozenset(name for name in _TABLE if not name.startswith("pd_op."))

# Effects

_impure(
    """bernoulli binomial class_center_sample dirichlet dpsgd exponential flash_attn
    flash_attn_qkvpacked flash_attn_unpadded flash_attn_v3 flash_attn_v3_varlen
    flash_attn_varlen_qkvpacked flashmask_attention flashmask_attention_v2 fractional_max_pool2d
    fractional_max_pool3d gaussian gaussian_inplace graph_khop_sampler graph_sample_neighbors
    gumbel_softmax memory_efficient_attention multinomial nce poisson pyramid_hash randint random
    random_routing randperm rrelu seed shuffle_batch standard_gamma tdm_sampler top_p_sampling
    truncated_gaussian_random uniform uniform_inplace uniform_random_batch_size_like
    weighted_sample_neighbors""",
    Effect.RANDOM,
)
_impure(
    """cudnn_lstm dropout fused_attention fused_bias_dropout_residual_layer_norm
    fused_dot_product_attention fused_dropout_add fused_feedforward fused_multi_transformer rnn""",
    Effect.DROPOUT,
)
_impure(
    """all_gather all_reduce all_to_all assert barrier broadcast c_allreduce_sum c_concat
    c_embedding c_identity c_scatter c_softmax_with_cross_entropy
    c_softmax_with_multi_label_cross_entropy c_split check_numerics global_gather global_scatter
    mp_allreduce_sum partial_allgather partial_recv partial_send print recv_v2 reduce
    reduce_scatter send_v2""",
    Effect.OBSERVABLE,
)

# What ops compute

_mark(
    """abs acos acosh add add_n angle asin asinh assign atan atan2 atanh bitwise_and
    bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor cast ceil celu clip
    complex conj copysign cos cosh digamma divide dropout elementwise_pow elu empty_like equal erf
    erfinv exp expm1 floor floor_divide fmax fmin full_like gammaln gelu greater_equal greater_than
    hardshrink hardsigmoid hardswish hardtanh heaviside i0 i0e i1 i1e imag increment isclose
    isfinite isinf isnan leaky_relu lerp less_equal less_than lgamma log log10 log1p log2
    logical_and logical_not logical_or logical_xor logit logsigmoid masked_fill maximum minimum mish
    multiply nextafter not_equal pow real reciprocal relu relu6 remainder rint round rsqrt scale
    selu sigmoid sign silu sin sinh softplus softshrink softsign sqrt square stanh subtract swish
    tan tanh tanh_shrink thresholded_relu trunc trunc_divide where""",
    elementwise=True,
)
_mark("all amax amin any argmax argmin logsumexp max mean min prod sum", reduction=True)
_mark("argsort cumsum log_softmax softmax", along_axis=True)
_mark("flatten reshape squeeze unsqueeze", reshapes=True)
_mark("einsum flatten gather_nd matmul reshape stack", regroups=True)
_mark("batch_norm group_norm instance_norm layer_norm rms_norm", normalizes=True)
_mark(
    """bmm conv2d conv2d_transpose conv3d conv3d_transpose depthwise_conv2d
    depthwise_conv2d_transpose linear_v2 matmul""",
    multiplies=True,
)
_mark(
    """argmax argmin argsort cummax cummin generate_proposals kthvalue matrix_nms mode
    multiclass_nms3 nms topk unique viterbi_decode""",
    ranks=True,
)
_mark(
    """fake_channel_wise_quantize_dequantize_abs_max fake_quantize_dequantize_abs_max
    fake_quantize_dequantize_moving_average_abs_max quantize_linear""",
    quantizes=True,
)
_mark("batch_norm sync_batch_norm", has_statistics=True)
_mark("batch_norm instance_norm", pairs_gradients=True)
_mark("adagrad adam adamw momentum rmsprop sgd", updates_weight=True)
_mark("index_add put_along_axis scatter set_value set_value_with_tensor", updates_items=True)
_mark("concat stack", joins=True)
_mark("split split_with_num unstack", splits=True)
_mark("shape shape64", reads_shape=True)
_mark("full full_int_array", is_literal=True)
_mark("arange empty full_with_tensor gaussian linspace randint uniform", first_parameter=0)
_mark(
    """argmax argmin clip concat cumsum dropout expand full_like max mean min one_hot pad prod
    reshape scale set_value slice split split_with_num squeeze strided_slice sum tile topk
    unsqueeze""",
    first_parameter=1,
)
_mark("gather isclose set_value_with_tensor", first_parameter=2)
_mark("empty gaussian randint uniform", shape_operand=0)
_mark("expand full_with_tensor reshape", shape_operand=1)

# When they cannot fail

_mark(
    """abs add all any assign bitwise_and bitwise_not bitwise_or bitwise_xor cast ceil cos equal exp
    flatten floor full full_int_array full_like gelu greater_equal greater_than isfinite isinf isnan
    less_equal less_than log logical_and logical_not logical_or logical_xor matmul maximum minimum
    multiply not_equal relu rsqrt scale shape shape64 sigmoid silu sin sqrt square stack subtract
    tanh transpose tril triu where""",
    totality=Totality.ALWAYS,
)
_mark(
    "argmax argmin concat expand max mean min reshape slice split split_with_num squeeze sum "
    "unsqueeze",
    totality=Totality.WITH_CONSTANTS,
)
_mark("divide floor_divide remainder", totality=Totality.WITH_DIVISOR)
_mark(
    """cholesky embedding gather gather_nd index_sample index_select inverse matrix_power one_hot
    solve take_along_axis""",
    checks_values=True,
)

# Views in eager mode. `split`, `unstack`, `expand` and indexing by tensors copy.

_mark("squeeze unsqueeze", view=ViewKind.UNIT_RESHAPE)
_mark("flatten reshape view_shape", view=ViewKind.RESHAPE)
_mark("transpose", view=ViewKind.TRANSPOSE)
_mark("slice", view=ViewKind.SLICE)
_mark("strided_slice", view=ViewKind.STRIDED_SLICE)
_mark("unbind", view=ViewKind.UNBIND)
_mark("diagonal", view=ViewKind.DIAGONAL)
_mark("as_complex as_real", view=ViewKind.RETYPE)
_mark("as_strided imag real tensor_unfold view_dtype", view=ViewKind.OPAQUE)
# Tracing sets the attribute `view` on an op that stands for something that shares memory.
_MARKED_VIEWS = {"pd_op.gather": ViewKind.SELECT, "pd_op.reshape": ViewKind.CONTIGUOUS}

# Memory under Paddle's executor

_mark(
    """abs add all any arange argmax argmin assign bitwise_and bitwise_not bitwise_or bitwise_xor
    bmm cast ceil clip concat cos cumsum divide dot embedding equal erf exp expand flatten floor
    floor_divide full full_int_array full_like gather gelu greater_equal greater_than hardsigmoid
    hardswish is_empty isfinite isinf isnan layer_norm leaky_relu less_equal less_than log
    log_softmax logical_and logical_not logical_or logical_xor matmul max maximum mean min minimum
    multiply not_equal numel pow prod relu relu6 remainder reshape rsqrt scale shape shape64 sigmoid
    sign silu sin slice softmax split split_with_num sqrt square squeeze stack subtract sum swish
    tanh transpose unsqueeze where""",
    memory=Memory.FILLS,
)
# Some of these, such as `index_put`, take a result that already has memory for their operand.
_mark(
    """add_n argsort assign_value batch_norm conv2d conv2d_transpose depthwise_conv2d dropout
    elementwise_pow flip full_with_tensor gather_nd group_norm index_put index_select logsumexp
    nonzero one_hot p_norm pad pool2d put_along_axis scatter set_value set_value_with_tensor
    strided_slice take_along_axis tile topk tril triu""",
    memory=Memory.ALLOCATES,
)
_define(
    """pd_op.batch_norm_grad pd_op.concat_grad pd_op.conv2d_grad pd_op.embedding_grad
    pd_op.gather_grad pd_op.gelu_grad pd_op.layer_norm_grad pd_op.matmul_grad pd_op.multiply_grad
    pd_op.relu_grad pd_op.sigmoid_grad pd_op.softmax_grad pd_op.tanh_grad pd_op.transpose_grad""",
    OpInfo(memory=Memory.ALLOCATES),
)
_mark(
    """abs add clip divide exp logical_and logical_not logical_or multiply relu reshape rsqrt
    sigmoid sqrt squeeze subtract tanh unsqueeze""",
    in_place=(),
)
_mark("flatten", in_place=("start_axis", "stop_axis"))
_mark("leaky_relu", in_place=("negative_slope",))
_mark("scale", in_place=("bias", "bias_after_scale"))
# These run in oneDNN, or have no in-place form.
_mark(
    """add batch_norm concat conv2d conv2d_transpose depthwise_conv2d gather layer_norm linear_v2
    matmul max mean multiply pool2d relu shape64 sigmoid slice subtract sum""",
    predictor_keeps_operands=True,
)


def info(op: Op) -> OpInfo:
    return named(op.name)


@functools.cache
def named(name: str) -> OpInfo:
    """The entry for an op's name. A gradient kernel is pure, unless its op is observable."""
    name = name.removesuffix("_")
    if name in _TABLE:
        return _TABLE[name]
    if (match := _GRADIENT.fullmatch(name)) and (forward := _TABLE.get(match[1])):
        return OpInfo(Effect.OBSERVABLE if forward.effect is Effect.OBSERVABLE else Effect.NONE)
    return _UNKNOWN


def is_kernel(op: Op) -> bool:
    """Whether one of Paddle's kernels runs the op: true of every op that is not our own."""
    return op.name not in _OWN


def is_gradient_kernel(op: Op) -> bool:
    return _GRADIENT.fullmatch(op.name.removesuffix("_")) is not None


def base_name(op: Op) -> str:
    """An op's name without `pd_op.`, and without the `_` of an in-place form."""
    return op.name.removeprefix("pd_op.").removesuffix("_")


def is_random(op: Op) -> bool:
    effect = info(op).effect
    if effect is Effect.DROPOUT:
        return not op.attrs.get("is_test") and op.attrs.get("dropout_prob") != 0
    return effect is Effect.RANDOM


def has_effect(op: Op) -> bool:
    """Whether the op itself, not counting its blocks, must run as often as it is reached."""
    effect = info(op).effect
    return is_random(op) if effect is Effect.DROPOUT else effect is not Effect.NONE


def calls_python(op: Op) -> bool:
    """True for `print`, `python` and `raise`, which hand their operands to an `action`."""
    return op.name in ("print", "python", "raise")


def view_of(op: Op) -> ViewKind | None:
    if op.attrs.get("view"):
        return _MARKED_VIEWS.get(op.name.removesuffix("_"), ViewKind.OPAQUE)
    return info(op).view


def allocates(op: Op) -> bool:
    return info(op).memory >= Memory.ALLOCATES


def fills(op: Op) -> bool:
    return info(op).memory is Memory.FILLS


def moved(op: Op) -> list[Var]:
    """The lists and tensors that the result of a list op holds as they are."""
    which = info(op).moves
    return op.uses[which] if which else []


def keeps_state(op: Op) -> bool:
    """Whether an op that names its running statistics as outputs only reads them."""
    is_test = op.attrs.get("is_test") and not op.attrs.get("trainable_statistics")
    return bool(is_test or op.attrs.get("use_global_stats"))


def data_operands(op: Op) -> list[Var]:
    """An op's operands, less its parameters."""
    return list(flat(op.inputs[: info(op).first_parameter]))


def cannot_fail(op: Op, known: Callable[[Var], Array | None]) -> bool:
    """Whether an op may run where the program would not have reached it.

    Paddle checked all the shapes that it knew when the op was traced. `known` gives constants.
    """
    about = info(op)
    if about.totality is Totality.NEVER:
        return False
    if about.reads_shape or op.name in ("constant", "undefined"):
        return True
    if not all(var.tensor.size for var in flat(op.inputs[:1])):
        return False
    if any(var.tensor.size is None for var in op.uses + op.results):
        return False
    if not about.elementwise and not all(var.tensor.is_rank_exact for var in op.uses):
        return False
    if about.totality is Totality.WITH_CONSTANTS:
        return all(known(var) is not None for var in flat(op.inputs[1:]))
    if about.totality is Totality.WITH_DIVISOR and not op.uses[1].type.is_inexact:
        divisor = known(op.uses[1])
        return divisor is not None and bool(divisor.min().item() > 0)
    return True

"""What an op may do besides giving its results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..ir import Op, Var, flat

_RANDOM = (
    *("bernoulli", "binomial", "class_center_sample", "dirichlet", "exponential", "gaussian"),
    *("gumbel", "multinomial", "poisson", "rand", "rrelu", "sampl", "shuffle", "standard_gamma"),
    *("uniform", "fractional_max_pool", "flash_attn", "memory_efficient_attention", "seed"),
)
_COLLECTIVE = (
    *("c_", "all_gather", "all_reduce", "all_to_all", "barrier", "p_send", "p_recv", "send_v2"),
    *("recv_v2", "reduce_scatter", "global_gather", "global_scatter", "mp_allreduce", "partial_"),
)
_OBSERVABLE = {"print", "raise", "write"} | {
    f"pd_op.{name}" for name in ("print", "assert", "check_numerics", "broadcast", "reduce")
}


def is_random(op: Op) -> bool:
    """Whether the op draws from a generator, so that even an unused one changes later draws."""
    name = op.name
    if name.endswith("_grad"):
        return False
    if "dropout" in name or "dropout_prob" in op.attrs:
        return not op.attrs.get("is_test") and op.attrs.get("dropout_prob") != 0
    return name != "pd_op.index_sample" and "grid_" not in name and any(w in name for w in _RANDOM)


def has_effect(op: Op) -> bool:
    """Whether the op itself, not counting its blocks, must run as often as it is reached."""
    if op.name in _OBSERVABLE:
        return True
    if op.template is None:
        return False
    dialect, _, name = op.name.partition(".")
    return dialect != "pd_op" or name.startswith(_COLLECTIVE) or is_random(op)


_TOTAL = {
    f"pd_op.{name}"
    for name in """abs add all any assign bitwise_and bitwise_not bitwise_or bitwise_xor
    cast ceil concat cos equal exp expand flatten floor full full_int_array full_like gelu
    greater_equal greater_than isfinite isinf isnan less_equal less_than log logical_and
    logical_not logical_or logical_xor matmul maximum minimum multiply not_equal relu reshape rsqrt
    scale shape shape64 sigmoid silu sin slice split split_with_num sqrt square squeeze stack
    subtract sum tanh transpose tril triu unsqueeze where""".split()
}
_REDUCTIONS = {f"pd_op.{name}" for name in ("argmax", "argmin", "max", "mean", "min")}
_DIVISIONS = {f"pd_op.{name}" for name in ("divide", "floor_divide", "remainder")}
# These take a shape, an axis or an index as a tensor, which must be a constant.
_STEERED = {
    f"pd_op.{name}"
    for name in "concat expand reshape slice split split_with_num squeeze sum unsqueeze".split()
} | _REDUCTIONS


def cannot_fail(op: Op, known: Callable[[Var], Any]) -> bool:
    """Whether an op may run where the program would not have reached it.

    Paddle checked all the shapes that it knew when the op was traced. `known` gives constants.
    """
    if op.name in ("constant", "undefined"):
        return True
    if any(None in var.tensor.shape or 0 in var.tensor.shape for var in flat(op.inputs[:1])):
        return op.name in ("pd_op.shape", "pd_op.shape64")
    if any(None in var.tensor.shape for var in op.uses + op.results):
        return False
    if op.name in _STEERED and any(known(var) is None for var in flat(op.inputs[1:])):
        return False
    if op.name in _DIVISIONS:
        divisor = known(op.uses[1])
        return op.uses[1].type.is_inexact or (divisor is not None and bool((divisor > 0).all()))
    return op.name in _TOTAL or op.name in _REDUCTIONS

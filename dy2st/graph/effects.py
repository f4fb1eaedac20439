"""What an op may do besides giving its results."""

from __future__ import annotations

from ..ir import Op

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

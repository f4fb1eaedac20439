"""The tables of rules for ONNX: its own, which come first, and those that all backends share."""

from __future__ import annotations

import functools
from collections import ChainMap

from ..graph.lower.decompose import Rule, registry

_OWN_RULES: dict[str, Rule] = {}
RULES = ChainMap(_OWN_RULES, registry.RULES)
# For an op with a complex operand or result, which is held as a real tensor with a last axis of 2.
COMPLEX_RULES: dict[str, Rule] = {}

lowers = functools.partial(registry.registrar, _OWN_RULES)
lowers_complex = functools.partial(registry.registrar, COMPLEX_RULES)


def rule_for(name: str, *, is_complex: bool = False) -> Rule | None:
    """The rule for an op. One whose name ends in `_` is just as pure, and has the same rule."""
    return (COMPLEX_RULES if is_complex else RULES).get(name.removesuffix("_"))

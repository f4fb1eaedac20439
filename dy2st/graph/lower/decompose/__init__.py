"""Decompose Paddle's ops into the few primitives that a code generator has to know.

A *rule* writes one of Paddle's ops with primitives and composites. A *composite* has a formula in
primitives, and a backend with a kernel for it may keep it whole. A backend subclasses `Builder`,
walks its graph, and calls `apply_rule` on each op for which `rule_for` finds a rule.
"""

from . import composites, rules
from .builder import Builder, Value
from .primitives import PRIMITIVES
from .registry import Rule, Unsupported, apply_rule, rule_for

__all__ = [
    "PRIMITIVES",
    "Builder",
    "Rule",
    "Unsupported",
    "Value",
    "apply_rule",
    "composites",
    "rule_for",
    "rules",
]

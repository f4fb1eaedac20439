"""The table from an op's name to the rule that decomposes it, and how a rule is called."""

from __future__ import annotations

import inspect
from collections.abc import Callable, MutableMapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from ....ir import Op, TensorType, Var, dtypes, flat
from .builder import Builder, Value

# What stands for one operand or output of an op: a list for a vector, None for one that is absent.
Lowered: TypeAlias = Value | list[Value] | None
RuleFunction: TypeAlias = Callable[..., Lowered | tuple[Lowered, ...]]
_Function = TypeVar("_Function", bound=RuleFunction)


class Unsupported(Exception):
    """A rule raises this for a use of its op that it cannot lower: "with a run-time `axis`"."""


class Rule(NamedTuple):
    """A function of the builder, the op's operands, and by keyword the attributes that it wants.

    It may also ask for all `attrs`, and for `result`, the type of the op's first result. It returns
    a value for each output, a list for a vector of them, and may leave out trailing ones that only
    Paddle's own kernels read. Results are cast to their declared dtypes.
    """

    function: RuleFunction
    family: str  # the name of its module, by which the docs group the ops
    keywords: frozenset[str]


RULES: dict[str, Rule] = {}


def registrar(table: MutableMapping[str, Rule], *names: str) -> Callable[[_Function], _Function]:
    """A decorator that enters a function in `table` as the rule for these ops."""

    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(one.name for one in parameters if one.kind is one.KEYWORD_ONLY)
        family = getattr(function, "func", function).__module__.rpartition(".")[2]
        for name in names:
            assert name not in table, f"{name} has two rules"
            table[name] = Rule(function, family, keywords)
        return function

    return register


def lowers(*names: str) -> Callable[[_Function], _Function]:
    """A decorator that makes a function the rule that all backends share for these ops."""
    return registrar(RULES, *names)


def rule_for(name: str) -> Rule | None:
    """The rule for an op. One whose name ends in `_` is just as pure, and has the same rule."""
    return RULES.get(name.removesuffix("_"))


def apply_rule(
    rule: Rule, builder: Builder, op: Op, operands: Sequence[Lowered]
) -> dict[Var, Value]:
    """The value of each result of `op`, but for those that its rule leaves out.

    `operands` has an entry for each of `op.inputs`. The rule may raise `Unsupported`.
    """
    attrs = {"result": op.results[0].tensor if op.results else None, "attrs": op.attrs, **op.attrs}
    keywords = {name: attrs[name] for name in rule.keywords & attrs.keys()}
    made = rule.function(builder, *operands, **keywords)
    results: dict[Var, Value] = {}
    for output, given in zip(op.outputs, made if isinstance(made, tuple) else [made], strict=False):
        if output is not None and given is not None:
            values = given if isinstance(given, list) else [given]
            for var, value in zip(flat([output]), values, strict=True):
                results[var] = _as_declared(value, var)
    return results


def _as_declared(value: Value, var: Var) -> Value:
    declared = var.type
    if not isinstance(declared, TensorType) or dtypes.is_complex(declared.dtype):
        return value  # Each backend holds lists and complex numbers in its own way.
    value = value.to(declared.dtype)
    if {value.shape, declared.shape} == {(), (1,)}:
        return value.graph.Reshape(value, declared.shape)
    return value

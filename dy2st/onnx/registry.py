"""The tables from an op's name to the rule that lowers it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Unsupported(Exception):
    """Raised by a rule for a form of its op that it cannot lower: "with a run-time `axis`"."""


class Rule(NamedTuple):
    """A function of the builder, the op's operands, and by keyword the attributes that it wants.

    It may also ask for `result`, the type of the op's first result. It returns a value for each
    output, a list for a vector of them, and may leave out trailing ones that only Paddle's own
    kernels read. Results are cast to their declared dtypes.
    """

    function: Callable[..., Any]
    family: str
    keywords: frozenset[str]
    elementwise: bool  # it does not depend on the ranks of its operands


RULES: dict[str, Rule] = {}
# For an op with a complex operand or result, which is held as a real tensor with a last axis of 2.
COMPLEX_RULES: dict[str, Rule] = {}


def _registrar(
    table: dict[str, Rule], *names: str, elementwise: bool = False
) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(one.name for one in parameters if one.kind is one.KEYWORD_ONLY)
        family = getattr(function, "func", function).__module__.rpartition(".")[2]
        for name in names:
            assert name not in table, f"{name} has two rules"
            table[name] = Rule(function, family, keywords, elementwise)
        return function

    return register


def lowers(*names: str, elementwise: bool = False) -> Callable[[_Function], _Function]:
    return _registrar(RULES, *names, elementwise=elementwise)


def lowers_complex(*names: str) -> Callable[[_Function], _Function]:
    return _registrar(COMPLEX_RULES, *names)


def rule_for(name: str, *, is_complex: bool = False) -> Rule | None:
    """An op whose name ends in `_` is as pure as its twin, and shares its rule."""
    return (COMPLEX_RULES if is_complex else RULES).get(name.removesuffix("_"))

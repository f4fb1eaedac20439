"""The table from an op's name to the formula for its gradient, and how a formula is called."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

from ....ir import Op, Operand, Var, dtypes, flat
from ....ir.ops import base_name, data_operands, info
from ..cotangents import Algebra
from .notation import NoFormula, Tensor, unbroadcast

Gradient: TypeAlias = Tensor | list[Tensor] | None
Function: TypeAlias = Callable[..., Gradient | tuple[Gradient, ...]]
_Function = TypeVar("_Function", bound=Function)


class Formula(NamedTuple):
    """A function of a result's gradient, that result, the op's operands, and keywords.

    The keywords are the attributes that it wants, and `side` for the op's second result. It may
    read that only if it is an index or a mask: no gradient passes through a side result, so a
    formula computes again the statistics that it needs.

    It returns a gradient for each operand, and may leave out trailing ones that have none. That of
    an elementwise op has the result's shape, and is then summed to its operand's.
    """

    function: Function
    keywords: frozenset[str]
    output: int  # the position of the result that has a gradient
    takes_complex: bool


FORMULAS: dict[str, Formula] = {}


def gradient_of(
    *names: str, output: int = 0, takes_complex: bool = False
) -> Callable[[_Function], _Function]:
    """A decorator that enters a function as the formula for these of Paddle's ops."""

    def register(function: _Function) -> _Function:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(one.name for one in parameters if one.kind is one.KEYWORD_ONLY)
        for name in names:
            assert name not in FORMULAS, f"{name} has two formulas"
            FORMULAS[name] = Formula(function, keywords, output, takes_complex)
        return function

    return register


def define(table: Mapping[str, Function], *, takes_complex: bool = False) -> None:
    """Enter a table of formulas. A key may name several ops."""
    for names, function in table.items():
        gradient_of(*names.split(), takes_complex=takes_complex)(function)


def apply_formula(
    algebra: Algebra, op: Op, seeds: Mapping[Var, Var], wanted: Container[Var]
) -> list[tuple[Var, Var]]:
    """Emit the gradients of `op`'s `wanted` operands, or raise `NoFormula`."""
    formula = FORMULAS.get(base_name(op))
    if formula is None or not _suits(formula, op):
        raise NoFormula

    def tensors(operand: Operand, names: Mapping[Var, Var] | None = None) -> Gradient:
        found = [Tensor(names[var] if names else var, algebra) for var in flat([operand])]
        return None if operand is None else found[0] if isinstance(operand, Var) else found

    result = op.outputs[formula.output]
    attrs = {"side": tensors(op.outputs[1]) if op.outputs[1:] else None, **op.attrs}
    keywords = {name: attrs[name] for name in formula.keywords & attrs.keys()}
    operands = map(tensors, op.inputs)
    made = formula.function(tensors(result, seeds), tensors(result), *operands, **keywords)
    terms = []
    for operand, given in zip(op.inputs, made if isinstance(made, tuple) else [made], strict=False):
        gradients = given if isinstance(given, list) else [given]
        for var, gradient in zip(flat([operand]), gradients, strict=False):
            if gradient is None or var not in wanted:
                continue
            if info(op).elementwise:
                partners = [one.tensor.shape for one in data_operands(op) if one is not var]
                gradient = unbroadcast(gradient, Tensor(var, algebra), partners)
            terms.append((var, gradient.var))
    return terms


def _suits(formula: Formula, op: Op) -> bool:
    """Formulas are for real numbers, unless they only move or add gradients."""
    if any(dtypes.is_complex(var.tensor.dtype) for var in op.uses + op.results):
        return formula.takes_complex
    return all(var.type.is_inexact for var in flat([op.outputs[formula.output]]))

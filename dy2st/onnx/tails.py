"""Find each `sigmoid` and `softmax` that ONNX's own operator can compute, 2 to 4 times as quickly.

Those operators lose the *tail*, the results near 0: one is off by up to 1e-7 however small it is,
and the other lacks Paddle's floor. A logarithm, a quotient or a ranking would show that. In a sum
of products, as after attention or a gate, it is no more than the sum's own rounding.

>>> from dy2st.ir.text import parse
>>> graph = parse('''
... (%x: float32[2, 2]) {
...   %gate: float32[2, 2] = pd_op.sigmoid(%x)
...   %mixed: float32[2, 2] = pd_op.matmul(%gate, %x)
...   %chance: float32[2, 2] = pd_op.sigmoid(%mixed)
... } -> %chance''')
>>> drop_tails(graph.body, {})
>>> [op.attrs.get("keeps_tail") for op in graph.body.ops]
[False, None, None]
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..ir import Block, Op, Var
from ..ir.constants import Array
from ..ir.flow import closure, flows
from ..ir.ops import base_name, info

# A small error in an operand of these stays small, and moderate operands give a moderate result.
_STEADY = frozenset(
    """add add_n assign concat dropout expand gather gelu hardswish leaky_relu masked_fill mean
    multiply pad pool2d relu relu6 roll scale silu split split_with_num stack subtract sum swish
    tanh tile tril triu where""".split()
)
# The results of these are of order 1, however small their operands are.
_RESCALING = frozenset({"sigmoid", "softmax", "log_softmax", "hardsigmoid"})
_HUGE = 1e18  # The product of two smaller numbers is finite.


def drop_tails(body: Block, weights: Mapping[int, Array]) -> None:
    """Set `keeps_tail` to False where nothing shows it. `weights` go by an input's position."""
    ops = [op for op in body.walk() if base_name(op) in ("sigmoid", "softmax")]
    if not ops:
        return
    sources = _Sources(body, weights)
    shown = sources.showing_tails()
    for op in ops:
        # Paddle's softmax of a row of -inf is not ONNX's either.
        may_be_masked = base_name(op) == "softmax" and sources.may_be_infinite(op.uses[0])
        if op.results[0] not in shown and not may_be_masked:
            op.attrs = op.attrs | {"keeps_tail": False}


def _is_steady(op: Op) -> bool:
    if base_name(op) == "cast":
        return op.results[0].type.is_inexact
    return base_name(op) in _STEADY or info(op).view is not None or info(op).on_lists


def _rescales(op: Op) -> bool:
    return base_name(op) in _RESCALING or info(op).normalizes


class _Sources:
    """Follows variables back through control flow and steady ops."""

    def __init__(self, body: Block, weights: Mapping[int, Array]) -> None:
        self._body, self._ops = body, list(body.walk())
        self._weights = {body.args[at]: array for at, array in weights.items()}
        self._makers = {var: op for op in self._ops for var in op.results}
        self._origins = {var: origins for op in self._ops for var, origins in flows(op)}
        self._origins |= {var: op.uses for var, op in self._makers.items() if _is_steady(op)}

    def showing_tails(self) -> set[Var]:
        """The variables whose tail reaches a result unsummed, or an op that may magnify it."""
        shown, magnified = list(self._body.results), list[Var]()
        for op in self._ops:
            if _rescales(op):
                shown += op.uses
            elif not (op.blocks or _is_steady(op) or info(op).multiplies or info(op).reads_shape):
                magnified += op.uses
        return closure(shown, self._before) | closure(magnified, self._before_products)

    def may_be_infinite(self, var: Var) -> bool:
        """A product or a norm is taken to be finite: a mask is added after those."""
        return not all(map(self._is_moderate, closure([var], self._before)))

    def _before(self, var: Var) -> list[Var]:
        return self._origins.get(var, []) if var.type.is_inexact else []

    def _before_products(self, var: Var) -> list[Var]:
        op = self._makers.get(var)
        return op.uses if op and info(op).multiplies else self._before(var)

    def _is_moderate(self, var: Var) -> bool:
        """Whether a variable is far from infinite, given that its origins are."""
        if var.tensor.dtype not in ("float32", "float64"):
            return not var.type.is_inexact
        if (op := self._makers.get(var)) is None:
            return var in self._origins or _is_small(self._weights.get(var, np.inf))
        is_known = var in self._origins or info(op).multiplies or info(op).is_literal
        numbers = (one for one in op.attrs.values() if isinstance(one, float | np.ndarray))
        return (is_known or _rescales(op)) and all(map(_is_small, numbers))


def _is_small(numbers: Array | float) -> bool:
    return bool((np.abs(numbers) < _HUGE).all())

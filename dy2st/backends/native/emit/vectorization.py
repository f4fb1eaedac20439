"""Choose the loop of a kernel that runs a vector at a time, and the width of the vector.

A second loop may be *jammed*: several of its iterations run together. Those of a reduction then
share the loads that they have in common, as a depthwise convolution's pixels share its weights.
Those of a transposing kernel are loaded as whole vectors, and turned in registers.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from ....ir import dtypes
from ....ir.sizes import Size, coefficient, estimate, product, symbols, terms
from ..array_ops import BIT
from ..kernels import Expression, Kernel, Reduction
from ..target import Target
from .elementary import FUNCTIONS
from .parts import is_divisible
from .vectors import WIDEST_SHUFFLE, lanes_for

INSTRUCTION = 16  # units of work. One is what a lane of the widest vector does in an instruction.
_TYPICAL_SIZE = 100  # what an unknown size is taken for
# Costs, in simple instructions.
_ELEMENTARY, _GATHER_LANE, _SCATTER_LANE, _ACROSS_LANES, _TURNED = 20, 1.0, 2.0, 12, 3
_MOST_TOTALS = 8  # registers. So many multiply-adds can be under way at once.
_FEWEST_JAMMED_TERMS, _WIDEST_TURN = 8, 8


class Vectorization(NamedTuple):
    axis: int | None  # None if every loop runs an element at a time
    lanes: int = 1
    jammed: int | None = None  # the loop, and how many of its iterations run together
    copies: int = 1


class Lanes:
    """How an expression differs from lane to lane, if the lanes lie along the loop `axis`."""

    def __init__(self, expression: Expression, axis: int | None) -> None:
        self.axis, self._varying = axis, set[int]()
        for number, step in enumerate(expression.steps):
            moves = step.op == "total" or self.stride(step.index) != 0
            if moves or not self._varying.isdisjoint(step.args):
                self._varying.add(number)

    def stride(self, offset: Size) -> Size | None:
        """How far apart the lanes' offsets are. None if that depends on the data."""
        if any(name[0] == "v" and int(name[1:]) in self._varying for name in symbols(offset)):
            return None
        return coefficient(offset, f"i{self.axis}")


@functools.lru_cache(maxsize=4)
def vectorize(kernel: Kernel, target: Target) -> Vectorization:
    loops = reversed(range(len(kernel.extents + kernel.inner)))
    options = [_along(kernel, axis, target) for axis in loops]
    legal = [option for option in options if _is_legal(kernel, option)]
    legal = [option if kernel.total else _with_turns(kernel, option, target) for option in legal]
    best = min([Vectorization(None), *legal], key=lambda option: _cost(kernel, option))
    return _with_shared_loads(kernel, best, target)


def turned_loads(kernel: Kernel, axis: int, across: int) -> list[int]:
    """The loads that would be gathers along `axis`, and read adjacent elements along `across`."""
    return [
        number
        for number, step in enumerate(kernel.element.steps)
        if step.op == "load"
        and not any(name[0] == "v" for name in symbols(step.index))
        and coefficient(step.index, f"i{across}") == 1
        and estimate(coefficient(step.index, f"i{axis}"), _TYPICAL_SIZE) > WIDEST_SHUFFLE
        and not is_likely_one(coefficient(step.index, f"i{axis}"))
    ]


def work(kernel: Kernel, plan: Vectorization) -> Size:
    """Roughly how much a whole kernel does."""
    return kernel.points * math.ceil(INSTRUCTION * _cost(kernel, plan))


def is_likely_one(size: Size) -> bool:
    """Whether a stride is 1, or else 0 where an unknown dimension turns out to be broadcast."""
    return [n for _, n in terms(size)] == [1] and all(name[0] == BIT for name in symbols(size))


def _is_long_chain(expression: Expression) -> bool:
    return any(step.op.lower() in FUNCTIONS for step in expression.steps)


def _innermost(kernel: Kernel) -> Expression:
    return kernel.total.terms if isinstance(kernel.total, Reduction) else kernel.element


def _along(kernel: Kernel, axis: int, target: Target) -> Vectorization:
    steps, extent = _innermost(kernel).steps, (kernel.extents + kernel.inner)[axis]
    sizes = [dtypes.itemsize(step.dtype) for step in steps if step.dtype != "bool"]
    lanes = target.vector_bytes // max(min(sizes, default=4), 4)
    # Where each step waits for the one before, there is time for a second register.
    widest = 2 * lanes if kernel.total or _is_long_chain(kernel.element) else lanes
    if isinstance(extent, int) and (
        extent <= widest or extent >= 4 * widest or extent % widest == 0
    ):
        lanes = min(lanes_for(extent), widest)
    return Vectorization(axis, lanes)


def _with_turns(kernel: Kernel, plan: Vectorization, target: Target) -> Vectorization:
    assert plan.axis is not None
    lanes = min(plan.lanes, _WIDEST_TURN, target.vector_bytes // 4)
    for across, extent in enumerate(kernel.extents):
        is_ample = estimate(extent, _TYPICAL_SIZE) >= lanes
        if is_ample and is_divisible(kernel) and turned_loads(kernel, plan.axis, across):
            return Vectorization(plan.axis, lanes, across, lanes)
    return plan


def _with_shared_loads(kernel: Kernel, plan: Vectorization, target: Target) -> Vectorization:
    others = [axis for axis in range(len(kernel.extents)) if axis != plan.axis]
    total, terms = kernel.total, estimate(product(kernel.inner), _TYPICAL_SIZE)
    if plan.axis is None or not others or not isinstance(total, Reduction) or total.is_scan:
        return plan
    steps, lanes = total.terms.steps, Lanes(total.terms, others[-1])
    is_shared = any(step.op == "load" and lanes.stride(step.index) == 0 for step in steps)
    if not is_shared or [step.op for step in steps] != ["load", "load", "Mul"]:
        return plan
    if terms < _FEWEST_JAMMED_TERMS or total.combine != "Add":
        return plan
    width = min(plan.lanes, target.vector_bytes // max(dtypes.itemsize(total.terms.dtype), 4))
    extent = kernel.extents[others[-1]]
    if not isinstance(extent, int):
        return Vectorization(plan.axis, plan.lanes, others[-1], _MOST_TOTALS // 2)
    if extent < 2:
        return plan
    copies = math.ceil(extent / math.ceil(extent / _MOST_TOTALS))
    has_room = copies * plan.lanes <= _MOST_TOTALS * width
    return Vectorization(plan.axis, plan.lanes if has_room else width, others[-1], copies)


def _is_inner(kernel: Kernel, plan: Vectorization) -> bool:
    return plan.axis is not None and plan.axis >= len(kernel.extents)


def _is_scan(kernel: Kernel) -> bool:
    return isinstance(kernel.total, Reduction) and kernel.total.is_scan


def _is_legal(kernel: Kernel, plan: Vectorization) -> bool:
    if plan.lanes == 1 or any(dtypes.itemsize(step.dtype) > 8 for step in kernel.element.steps):
        return False
    if _is_inner(kernel, plan):
        return not _is_scan(kernel)
    # Where the data picks the targets, two lanes may pick one, and then their order matters.
    is_chosen = any(name[0] == "v" for name in symbols(kernel.target))
    step = Lanes(kernel.element, plan.axis).stride(kernel.target)
    return step == 1 or (step != 0 and not is_chosen and kernel.combine is None)


def _cost(kernel: Kernel, plan: Vectorization) -> float:
    """The instructions that one point of the loop nest costs."""
    expression = _innermost(kernel)
    lanes = Lanes(expression, plan.axis)

    def access(offset: Size, each_lane: float) -> float:
        step = lanes.stride(offset)
        if step == 0 or (step is not None and is_likely_one(step)):
            return 1
        if isinstance(step, int) and abs(step) <= WIDEST_SHUFFLE and each_lane == _GATHER_LANE:
            return 2 * abs(step)
        return plan.lanes * each_lane

    cost = 2.0  # the loop itself
    turned = []
    if plan.axis is not None and plan.jammed is not None and not kernel.total:
        turned = turned_loads(kernel, plan.axis, plan.jammed)
    for number, step in enumerate(expression.steps):
        if step.op == "load":
            cost += _TURNED if number in turned else access(step.index, _GATHER_LANE)
        elif step.args:
            cost += _ELEMENTARY if step.op.lower() in FUNCTIONS else 1
    reduced = 1 if _is_scan(kernel) else product(kernel.inner)
    between_stores = max(estimate(reduced, _TYPICAL_SIZE), 1)
    if plan.axis is None:
        return cost + 1 / between_stores
    extent = max(estimate((kernel.extents + kernel.inner)[plan.axis], _TYPICAL_SIZE), 1)
    share = math.ceil(extent / plan.lanes) / extent
    if _is_inner(kernel, plan):
        return cost * share + _ACROSS_LANES / between_stores
    return (cost + access(kernel.target, _SCATTER_LANE) / between_stores) * share

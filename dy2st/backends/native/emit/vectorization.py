"""Choose the loop of a kernel that runs a vector at a time, and the width of the vector."""

from __future__ import annotations

import math
from typing import NamedTuple

from ....ir import dtypes
from ....ir.sizes import Size, coefficient, estimate, product, symbols, terms
from ..array_ops import BIT
from ..kernels import Loops
from ..target import Target
from .elementary import FUNCTIONS
from .vectors import WIDEST_SHUFFLE, lanes_for

INSTRUCTION = 16  # units of work. One is what a lane of the widest vector does in an instruction.
_TYPICAL_SIZE = 100  # what an unknown size is taken for
# Costs, in simple instructions.
_ELEMENTARY, _GATHER_LANE, _SCATTER_LANE, _ACROSS_LANES = 20, 1.0, 2.0, 12


class Vectorization(NamedTuple):
    axis: int | None  # None if every loop runs an element at a time
    lanes: int = 1
    varying: frozenset[int] = frozenset()  # the steps that differ from lane to lane


def vectorize(kernel: Loops, target: Target) -> Vectorization:
    options = [_along(kernel, axis, target) for axis in reversed(range(len(kernel.extents)))]
    legal = [option for option in options if _is_legal(kernel, option)]
    return min([Vectorization(None), *legal], key=lambda option: _cost(kernel, option))


def work(kernel: Loops, plan: Vectorization) -> Size:
    """Roughly how much a whole kernel does."""
    return product(kernel.extents) * math.ceil(INSTRUCTION * _cost(kernel, plan))


def stride(offset: Size, plan: Vectorization) -> Size | None:
    """How far apart the lanes' offsets are. None if that depends on the data."""
    if any(name[0] == "v" and int(name[1:]) in plan.varying for name in symbols(offset)):
        return None
    return coefficient(offset, f"i{plan.axis}")


def is_likely_one(size: Size) -> bool:
    """Whether a stride is 1, or else 0 where an unknown dimension turns out to be broadcast."""
    return [n for _, n in terms(size)] == [1] and all(name[0] == BIT for name in symbols(size))


def _along(kernel: Loops, axis: int, target: Target) -> Vectorization:
    varying: set[int] = set()
    for number, step in enumerate(kernel.steps):
        moves = stride(step.index, Vectorization(axis, 1, frozenset(varying))) != 0
        if moves or not varying.isdisjoint(step.args):
            varying.add(number)
    sizes = [dtypes.itemsize(step.dtype) for step in kernel.steps if step.dtype != "bool"]
    lanes, extent = target.vector_bytes // max(min(sizes, default=4), 4), kernel.extents[axis]
    # Each step of a reduction waits for the one before, so it has time for a second register.
    widest = lanes if kernel.action == "store" else 2 * lanes
    if isinstance(extent, int) and (extent <= widest or extent >= 4 * widest):
        lanes = min(lanes_for(extent), widest)
    return Vectorization(axis, lanes, frozenset(varying))


def _is_inner(kernel: Loops, plan: Vectorization) -> bool:
    return plan.axis is not None and plan.axis >= len(kernel.extents) - kernel.inner


def _is_legal(kernel: Loops, plan: Vectorization) -> bool:
    if plan.lanes == 1 or any(dtypes.itemsize(step.dtype) > 8 for step in kernel.steps):
        return False
    if kernel.action != "store":
        return kernel.action == "reduce" or not _is_inner(kernel, plan)
    # Where the data picks the targets, two lanes may pick one, and then their order matters.
    is_chosen = any(name[0] == "v" for name in symbols(kernel.target))
    step = stride(kernel.target, plan)
    return step == 1 or (step != 0 and not is_chosen and kernel.combine is None)


def _cost(kernel: Loops, plan: Vectorization) -> float:
    """The instructions that one point of the loop nest costs."""

    def access(offset: Size, each_lane: float) -> float:
        step = stride(offset, plan)
        if step == 0 or (step is not None and is_likely_one(step)):
            return 1
        if isinstance(step, int) and abs(step) <= WIDEST_SHUFFLE and each_lane == _GATHER_LANE:
            return 2 * abs(step)
        return plan.lanes * each_lane

    cost = 2.0  # the loop itself
    for step in kernel.steps:
        if step.op == "load":
            cost += access(step.index, _GATHER_LANE)
        elif step.args:
            cost += _ELEMENTARY if step.op.lower() in FUNCTIONS else 1
    reduced = kernel.extents[len(kernel.extents) - kernel.inner :] * (kernel.action == "reduce")
    between_stores = max(estimate(product(reduced), _TYPICAL_SIZE), 1)
    if plan.axis is None:
        return cost + 1 / between_stores
    extent = max(estimate(kernel.extents[plan.axis], _TYPICAL_SIZE), 1)
    share = math.ceil(extent / plan.lanes) / extent
    if _is_inner(kernel, plan):
        return cost * share + _ACROSS_LANES / between_stores
    return (cost + access(kernel.target, _SCATTER_LANE) / between_stores) * share

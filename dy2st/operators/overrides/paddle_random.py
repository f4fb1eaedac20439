"""`randperm` of a run-time size, which Paddle's op takes only as an attribute.

The CPU kernel is `std::shuffle`: step `i` swaps item `i` with a *target* at or before it. The graph
makes the same draws as GNU's does, so a seed gives eager's permutation and leaves the generator
as eager would. It then works out where all the items end up at once. A draw has 53 bits here and 64
there, which can change a swap once there are about 100,000 items. A run in which it may have warns.
"""

from __future__ import annotations

import types

import paddle

from ...bridge.ops import dtype_named
from .. import tensors
from ..staging import while_loop
from ..state.graph_value import Value
from ..state.places import Cell
from ..state.registry import Overrides
from ..state.staged_effects import warn_if
from ..state.statement import Statement
from ..tensors.scalars import Scalar, check
from ..tensors.values import cast

OVERRIDES = Overrides()

_ROUNDING = 2.0**-52  # the most by which a draw and its product are off, together


@OVERRIDES.paddle_function(paddle.randperm)
def _randperm(
    n: object, dtype: object = "int64", name: str | None = None, **more: object
) -> object:
    if not tensors.is_staged(n) or more.keys() - {"device"}:
        return paddle.randperm(n, dtype, **more)
    size = tensors.scalar(n, int)
    check(size < 0, ValueError("the size of a permutation must not be negative"))
    return cast(_shuffled(_targets(size), size.tensor), dtype_named(dtype))


def _targets(size: Scalar) -> Value:
    """One draw serves two steps. If the size is odd, the first step has none."""
    odd = (size % 2).tensor
    choices = paddle.arange((size // 2).tensor, dtype="int64") * 2 + odd + 1  # of the first step
    draws = paddle.uniform(paddle.shape(choices), "float64", 0.0, 1.0)
    counts = cast(choices * (choices + 1), "float64")
    both = cast(scaled := draws * counts, "int64")
    warn_if(
        ((scaled - scaled.round()).abs() <= counts * _ROUNDING).any(),
        "this permutation is so long that rounding may have made it another than eager's",
    )
    pairs = paddle.stack([both // (choices + 1), both % (choices + 1)], 1)
    targets: Value = paddle.concat([paddle.zeros([odd], "int64"), pairs.flatten()])
    return targets


def _shuffled(targets: Value, size: Value) -> Value:
    """A place ends with the last step that targets it, or else with what its own step moved there.

    That is the last earlier step with the same target, or else what the target's own step moved.
    """
    steps = paddle.arange(size, dtype="int64")
    keys = paddle.sort(paddle.concat([paddle.full([1], -1, "int64"), targets * size + steps]))

    def last_to_target(places: Value, before: Value) -> Value:
        """Negative where there is no such step."""
        found: Value = keys.gather(paddle.searchsorted(keys, places * size + before) - 1)
        return found - places * size

    earlier, last = last_to_target(targets, steps), last_to_target(steps, size)
    moved = earlier.gather(_chain_ends(paddle.where(earlier < 0, targets, steps)))
    shuffled: Value = paddle.where(last < 0, moved, last)
    return shuffled


def _chain_ends(links: Value) -> Value:
    """Follow each link until it leads to itself, twice as far in each iteration."""
    state = Cell(types.CellType(links), "the links")

    def jump() -> Value:
        before: Value = state.get()
        state.set(after := before.gather(before))
        return (after != before).any()

    while_loop.stage(Statement.implicit("while").with_cell(state), True, jump)
    ends: Value = state.get()
    return ends

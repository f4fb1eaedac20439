"""Assignment to a slice as a pure op, from the operands of the op that took the slice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from paddle import _C_ops


def with_slice(
    whole: Any, part: Any, bounds: Sequence[Any], axes: Sequence[int], dropped: Sequence[int]
) -> Any:
    """`whole` with `part` in place of a slice. `bounds` holds its starts, ends and steps."""
    return _C_ops.set_value_with_tensor(whole, part, *bounds, list(axes), list(dropped), [])

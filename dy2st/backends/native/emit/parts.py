"""Divide a kernel among threads.

Only outer loops are divided, so each element is computed as one thread would compute it.
"""

from __future__ import annotations

from typing import NamedTuple

from ....ir.sizes import symbols
from ..kernels import Kernel
from .code import Register

_FEWEST_SHARED = 8  # iterations of a loop that divides evenly enough


class Part(NamedTuple):
    number: Register
    total: Register

    def of(self, extent: int | Register, step: int = 1) -> tuple[Register, Register]:
        """Where this part of a loop starts and stops. All parts start at multiples of `step`."""
        code = self.number.code
        steps = (code.integer(extent) + step - 1) // step
        start, stop = (steps * n // self.total * step for n in (self.number, self.number + 1))
        return code.intrinsic("smin", start, extent), code.intrinsic("smin", stop, extent)


def is_divisible(kernel: Kernel) -> bool:
    """Whether a kernel has an outer loop, and no two of its points write one element."""
    targets = symbols(kernel.target)
    moves = all(f"i{axis}" in targets or n == 1 for axis, n in enumerate(kernel.extents))
    is_chosen = any(name[0] == "v" for name in targets)
    return bool(kernel.extents) and moves and not is_chosen and kernel.combine is None


def shared_axis(kernel: Kernel, vectorised: int | None) -> int:
    """The loop to divide. An unknown extent that comes first is often a batch of one."""
    loops = [axis for axis in range(len(kernel.extents)) if axis != vectorised] or [0]
    known = {axis: n for axis in loops if isinstance(n := kernel.extents[axis], int)}
    unknown = [axis for axis in loops if axis not in known]
    ample = [axis for axis, extent in known.items() if extent >= _FEWEST_SHARED]
    return (ample[:1] or unknown or loops)[-1]

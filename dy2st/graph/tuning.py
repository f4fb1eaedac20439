"""The trade-offs in the shared passes that each backend decides for itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

# Paddle's kernels that stack and gather lack these dtypes, and the wider ones hold them exactly.
WIDE_TAPES = dict.fromkeys(("bool", "uint8", "int8", "int16"), "int32")
WIDE_TAPES |= dict.fromkeys(("float16", "bfloat16"), "float32")


@dataclass(frozen=True)
class Tuning:
    """What is cheap on one backend. No choice changes a result by more than its rounding."""

    # The most ops and selects that if-conversion may run in place of one branch.
    speculated_ops: int = 5
    # Residuals of up to this many elements are concatenated, and saved as one tensor.
    packed_elements: int = 0
    # Residuals of this many elements or more, and taped ones, are computed again if that is cheap.
    recomputed_elements: int | None = None
    # The wider dtype in which a tape stores a dtype that the backend cannot stack or index.
    tape_dtypes: Mapping[str, str] = field(default_factory=dict)
    # A loop's residuals of unknown size share a tape, since joining one takes loops of its own.
    shares_ragged_tapes: bool = False
    # Save what follows from a convolution with its channels last, as the backend stores it.
    saves_channels_last: bool = False
    # Compute gradients with Paddle's kernels, and so round as eager does, in place of formulas.
    gradient_kernels: bool = False
    # Sum the gradient of a bias by a matrix product with ones, in place of a reduction.
    sums_by_matmul: bool = False
    # Give a gradient kernel an `empty` tensor for an operand of which it reads only the shape.
    saves_shapes_only: bool = True
    # Compute the gradient of a weight that a loop multiplies by as one product, after the loop.
    defers_matmul: bool = True
    # Run `nn.LSTM` and its kind as a loop of ordinary ops, in place of one kernel.
    expands_recurrences: bool = False


DEFAULT_TUNING = Tuning()
# For a graph that may go to any backend or file: its tapes hold what all can store.
PORTABLE = Tuning(tape_dtypes=WIDE_TAPES, shares_ragged_tapes=True)

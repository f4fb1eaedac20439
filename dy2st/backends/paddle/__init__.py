"""The default backend: eager's own kernels, run by Paddle's executor."""

from __future__ import annotations

import paddle

from ...errors import ConversionError, Site
from ...graph.simplify.pipeline import optimize
from ...graph.tuning import WIDE_TAPES, Tuning
from ...ir import Graph
from ...ir.ops import is_kernel
from ...ir.passes import run_passes
from ..base import Backend
from .buffer_reuse import reuse_dead_operands
from .empty_results import shape_empty_results
from .executor import Executable
from .item_writes import write_in_place
from .long_blocks import split_long_blocks
from .tuning import ready_constants, use_faster_kernels
from .writer import write

_TUNING = Tuning(
    speculated_ops=5,  # Entering a branch costs about two ops, and half of these are wasted.
    packed_elements=4096,  # Handling a tensor costs more than copying one of this size.
    tape_dtypes=WIDE_TAPES,
    shares_ragged_tapes=True,
    gradient_kernels=True,
    sums_by_matmul=True,  # On a CPU, a reduction over leading axes is many times slower.
)
_PASSES = (
    shape_empty_results,
    use_faster_kernels,
    write_in_place,
    ready_constants,
    reuse_dead_operands,
    split_long_blocks,
)
_SAFE_IN_BFLOAT16 = ("pd_op.cast", "pd_op.assign", "pd_op.shape64")


def compile_graph(graph: Graph, *, freeze_params: bool = False) -> Executable:
    """Weights are read in place on each call, so there is nothing to gain by freezing them."""
    optimize(graph, _TUNING)
    run_passes(graph, _PASSES)
    return Executable(write(graph))


def _check_bfloat16(graph: Graph) -> None:
    """On a CPU, Paddle's executor hands bfloat16 to oneDNN kernels that can end the process."""
    if paddle.get_device() != "cpu":
        return
    for op in graph.body.walk():
        is_computation = is_kernel(op) and op.name not in _SAFE_IN_BFLOAT16
        if is_computation and any(var.tensor.dtype == "bfloat16" for var in op.uses):
            raise ConversionError(
                "Paddle's executor cannot compute in bfloat16 on a CPU",
                'Cast with `.astype("float32")` first.',
                [Site(op.location)],
            )


BACKEND = Backend(compile_graph, _TUNING, check=_check_bfloat16)

"""Open the batch size of a method that is saved for its last call.

Paddle's readers check no sizes, so its users save a Layer as it was last trained, and call the file
on other batches. A program that was traced for one size may have that size among its constants.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from ...concurrency.silence import silenced
from ...ir import Graph, Op, TensorType
from ...tracing.snapshot import Snapshot
from ...tracing.specs import Dim


def for_any_batch(sized: Snapshot, retake: Callable[..., Snapshot]) -> Snapshot:
    """A trace for any batch size, unless that needs more control flow or checks than `sized` has.

    The batch is the first axis of the first input that has one, and of all that match it there.
    They may match by chance, so each gets a name of its own.
    """
    passed = sized.graph.body.args[: len(sized.examples)]
    sizes = {at: var.tensor.shape[0] for at, var in enumerate(passed) if var.tensor.shape}
    if not sizes or any(sized.dims.values()):
        return sized
    first, *others = (at for at, size in sizes.items() if size == sizes[min(sizes)])
    axes = {first: {0: Dim("batch")}} | {at: {0: Dim(f"batch_{at}")} for at in others}
    try:
        with silenced():
            general = retake(dynamic_axes=axes)
    except Exception:  # The code needs to know the size.
        return sized
    is_alike = general.result_paths == sized.result_paths
    return general if is_alike and _control(general.graph) <= _control(sized.graph) else sized


def _control(graph: Graph) -> Counter[str]:
    ops = (op for op in graph.body.walk() if op.blocks or op.name == "raise")
    return Counter(op.name for op in ops if not _picks_sizes(op))


def _picks_sizes(op: Op) -> bool:
    """True for an `if` that gives only ints, like the one with which `nn.LSTM` reads its batch."""
    size = TensorType("int64", ())
    return op.name == "if" and {var.type for var in op.results} == {size}

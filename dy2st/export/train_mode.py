"""Warn where a Layer is in train mode, and it matters which of its modes a file holds."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable

from ..concurrency.silence import silenced
from ..graph.simplify.pipeline import optimize
from ..ir import Graph
from ..ir.hashing import fingerprint
from ..ir.ops import info
from ..tracing.snapshot import Snapshot

_MODE_ATTRIBUTES = ("is_test", "use_global_stats", "trainable_statistics")


def warn_of_train_mode(snapshot: Snapshot, retake: Callable[..., Snapshot]) -> None:
    """`retake` traces the same subject again, given more of the options of `snapshot`."""
    if not snapshot.in_train_mode:
        return
    try:
        in_eval_mode = _computation(retake(eval_mode=True, warns=False).graph)
    except Exception:  # Then it does something else in eval mode, whatever that is.
        in_eval_mode = None
    if in_eval_mode != _computation(snapshot.graph.copy()):
        warnings.warn(
            "a Layer is in train mode, so the file computes what training does, such as dropout "
            "or a batch's own statistics. Call `eval()` on it first",
            stacklevel=3,
        )


def warn_of_eval_mode(snapshot: Snapshot, retake: Callable[..., Snapshot]) -> None:
    """A snapshot of eval mode may lack a result of training, such as a loss."""
    paths = snapshot.result_paths
    if snapshot.in_train_mode:
        # Training may need other arguments, and then it is not what was meant.
        with contextlib.suppress(Exception), silenced():
            paths = retake(warns=False).result_paths
    if paths != snapshot.result_paths:
        warnings.warn(
            "a Layer is in train mode, where it has other outputs. The file has those of eval mode",
            stacklevel=5,
        )


def _computation(graph: Graph) -> str:
    """A fingerprint that leaves out a mode which changes nothing, as that of a frozen norm."""
    optimize(graph)
    for op in graph.body.walk():
        if "is_test" in op.attrs:
            is_test, is_frozen, stays_live = (op.attrs.get(name) for name in _MODE_ATTRIBUTES)
            if info(op).has_statistics:
                trains = not is_frozen and (stays_live or not is_test)
            else:
                trains = not is_test and op.attrs.get("dropout_prob") != 0
            op.attrs |= dict.fromkeys(_MODE_ATTRIBUTES, bool(trains))
    return fingerprint(graph)

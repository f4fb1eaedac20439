"""The native backend: a whole graph, with its control flow, as one function of machine code.

`pipeline.translate` lists the stages, and `docs/native.md` describes them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...graph.tuning import Tuning
from ...ir import Graph
from ..base import Backend
from .executable import NativeExecutable
from .target import Target, this_processor

if TYPE_CHECKING:
    from .inspection import Inspector

_TUNING = Tuning(
    packed_elements=4096,  # A new tensor costs Paddle more than such a copy costs us.
    recomputed_elements=1 << 19,  # Fewer stay in the cache from one pass to the other.
    saves_channels_last=True,
    expands_recurrences=True,
)


def backend_for(
    target: Target | None = None, *, guarded: bool = False, inspector: Inspector | None = None
) -> Backend:
    """The backend for a processor, by default this one.

    With `guarded`, an access outside any buffer ends the process. That is for tests. An
    `inspector` is shown every compile.
    """

    def compile_graph(graph: Graph, *, freeze_params: bool = False) -> NativeExecutable:
        return NativeExecutable(
            graph,
            target or this_processor(),
            freeze_params=freeze_params,
            guarded=guarded,
            inspector=inspector,
        )

    return Backend(compile_graph, _TUNING, exact_ranks=True)


BACKEND = backend_for()

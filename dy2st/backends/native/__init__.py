"""The native backend: a whole graph, with its control flow, as one function of machine code.

`executable.translate` lists the stages, and `docs/native.md` describes them.
"""

from __future__ import annotations

from ...ir import Graph
from ..base import Backend
from .executable import NativeExecutable
from .target import Target, this_processor


def backend_for(target: Target | None = None, *, guarded: bool = False) -> Backend:
    """The backend for a processor, by default this one.

    With `guarded`, an access outside any buffer ends the process. That is for tests.
    """

    def compile_graph(graph: Graph, *, freeze_params: bool = False) -> NativeExecutable:
        return NativeExecutable(graph, target or this_processor(), guarded=guarded)

    return Backend(compile_graph, exact_ranks=True)


BACKEND = backend_for()

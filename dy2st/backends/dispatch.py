"""Compile a traced graph with a backend, with exact ranks wherever they can be had."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence

import paddle

from ..graph.lower.ranks import Squeeze, make_ranks_exact, squeezed
from ..ir import Graph
from .base import DEFAULT, Backend, Executable, Fallback, backend_named


def compile_with(
    backend: Backend, graph: Graph, run: Callable[[Backend], Executable]
) -> Executable:
    """Prepare `graph` for a backend, and then have `run` compile it with that or the default."""
    squeezes, inexpressible = make_ranks_exact(graph)
    if inexpressible and backend.exact_ranks:
        name, location = inexpressible[0]
        warnings.warn(
            f"this function runs on the default backend, because `{name.rpartition('.')[2]}` "
            f"at {location} is given a tensor that has one axis more on some paths than on "
            "others. Integer `//` turns a shape [] into [1]: `.reshape([])` turns it back.",
            stacklevel=2,
        )
        backend = backend_named(DEFAULT)
    if backend.check:
        backend.check(graph)
    if backend.tuning.expands_recurrences:
        _expand_recurrences(graph, backend)
    return _Squeezing(run(backend), squeezes) if squeezes else run(backend)


def _expand_recurrences(graph: Graph, backend: Backend) -> None:
    """The imports are here, so that `import dy2st` does not pay for them."""
    from ..graph.recurrent import expand_recurrences, is_recurrence

    if any(map(is_recurrence, graph.body.walk())):
        from ..graph.autodiff import expand_gradients

        expand_recurrences(graph)
        expand_gradients(graph, backend.tuning)


class _Squeezing:
    """Drops from an executable's results the axes that eager would not have."""

    def __init__(self, inner: Executable, squeezes: list[Squeeze]) -> None:
        self._inner, self._squeezes = inner, squeezes

    def __call__(self, inputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        return squeezed(self._inner(inputs), self._squeezes)

    @property
    def program(self) -> paddle.static.Program | None:
        return self._inner.program

    @property
    def left_to_paddle(self) -> Sequence[Fallback]:
        return self._inner.left_to_paddle

"""Run passes over a graph, and let observers see it after each: the verifier, or `print`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from ..concurrency import interrupts
from .core import Graph

Pass: TypeAlias = Callable[[Graph], object]  # It changes the graph in place.
Observer: TypeAlias = Callable[[str, Graph], None]

_observers: list[Observer] = []


def run_passes(graph: Graph, passes: Iterable[Pass]) -> None:
    for run in passes:
        run(graph)
        after_pass((run.func if isinstance(run, functools.partial) else run).__name__, graph)


def after_pass(name: str, graph: Graph) -> None:
    """Show a graph to the observers. A step that `run_passes` does not run calls this itself."""
    interrupts.poll()
    for observer in _observers:
        observer(name, graph)


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Call `observer` after every pass, in any thread, with the pass's name and the graph."""
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def print_graph(name: str, graph: Graph) -> None:
    """An observer that prints each stage."""
    print(f"after {name}:\n{graph}")

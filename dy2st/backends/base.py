"""What a backend is, and the table of them.

A backend is a package that exports one `Backend` as `BACKEND`. It compiles pure graphs, and knows
nothing of tracing or of autograd: `training` hands it a forward and a backward graph in turn.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ..graph.executable import Executable, Fallback
from ..graph.tuning import DEFAULT_TUNING, Tuning
from ..ir import Graph

__all__ = [
    "DEFAULT",
    "NAMES",
    "VARIABLE",
    "Backend",
    "Executable",
    "Fallback",
    "backend_named",
    "check_name",
    "name_in_effect",
]

# Each name's package, which is imported on first use. "CINN" is for code written for Paddle.
_PACKAGES = {"paddle": "paddle", "CINN": "paddle", "native": "native", "onnxruntime": "onnxruntime"}
NAMES = tuple(_PACKAGES)
DEFAULT = "paddle"
VARIABLE = "DY2ST_BACKEND"


class Compiler(Protocol):
    def __call__(self, graph: Graph, /, *, freeze_params: bool = False) -> Executable:
        """Compile a pure graph, or raise `ConversionError`.

        The graph has not been simplified, and is the compiler's to change. With `freeze_params`,
        it may fold in the `weight` of each input that has one. Holding a weight keeps it alive.
        """


@dataclass(frozen=True)
class Backend:
    compile: Compiler
    tuning: Tuning = DEFAULT_TUNING
    # If false, `compile` is also given graphs whose inputs require gradients, and must refuse the
    # backward pass itself.
    trains: bool = True
    # If true, `compile` sees only graphs in which the rank of every type is exact, and the rest
    # go to the default backend with a warning.
    exact_ranks: bool = False
    # Raises `ConversionError` for a traced graph that the backend must not be given.
    check: Callable[[Graph], None] | None = None


def check_name(name: object) -> None:
    """Raise ValueError unless `name` is None or names a backend."""
    if name is not None and name not in NAMES:
        raise ValueError(f"unknown backend {name!r}: use None, {_choices()}")


def name_in_effect(name: str | None) -> str:
    """A backend's name. None means the one in `DY2ST_BACKEND`, or else the default."""
    check_name(name)
    if name is None:
        name = os.environ.get(VARIABLE) or DEFAULT
        if name not in NAMES:
            raise ValueError(f"{VARIABLE} names the unknown backend {name!r}: use {_choices()}")
    return name


def backend_named(name: str | None) -> Backend:
    package = _PACKAGES[name_in_effect(name)]
    backend: Backend = importlib.import_module(f".{package}", __package__).BACKEND
    return backend


def _choices() -> str:
    return f"{', '.join(map(repr, NAMES[:-1]))} or {NAMES[-1]!r}"

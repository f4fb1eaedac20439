"""What the backends that honour `freeze_params` share."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TypeVar

from paddle import Tensor

from ..bridge.memory import is_parameter
from ..ir import Graph

_T = TypeVar("_T")
_MOST_LAYERS = 8  # One graph can serve several layers of a class, and each has its own weights.


def parameter_positions(graph: Graph) -> list[int]:
    """The inputs that may be frozen. Buffers and arguments never are."""
    return [position for position, one in enumerate(graph.inputs) if is_parameter(one.weight)]


def once_for_weights(
    make: Callable[[list[Tensor]], _T], positions: Sequence[int]
) -> Callable[[Sequence[Tensor]], _T]:
    """Given all inputs, call `make` on those at `positions`, unless it has had those tensors."""
    cached = functools.lru_cache(_MOST_LAYERS)(lambda weights: make(weights.tensors))
    return lambda inputs: cached(_Identities([*map(inputs.__getitem__, positions)]))


class _Identities:
    """Tensors as a cache key. Their own `==` compares elements."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors

    def __hash__(self) -> int:
        return hash(tuple(map(id, self.tensors[:1])))

    def __eq__(self, other: object) -> bool:
        assert isinstance(other, _Identities)
        return all(map(operator.is_, self.tensors, other.tensors))

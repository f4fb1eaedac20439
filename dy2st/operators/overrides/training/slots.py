"""Values that a guard gets by calling a function on a captured object, anew for each call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import paddle

from ....bridge.recorder import eager_mode, type_of
from ....ir import TensorType
from ...capture.environment import captured
from ...state.access_paths import AccessPath, Step
from ...state.graph_value import Value
from ...state.places import Place
from ...state.trace import tracing

_T = TypeVar("_T")


class IsSet(Place):
    """Whether the gradient or the accumulators in a slot exist."""

    __slots__ = ()

    def get(self) -> Any:
        return self.owner.is_set

    def set(self, value: object) -> None:
        self.owner.is_set = value

    def replay(self, value: bool) -> None:
        self.owner.commit(value)


@contextmanager
def eagerly() -> Iterator[None]:
    with eager_mode(), tracing(None):
        yield


def applied(
    function: Callable[[Any], _T], path: AccessPath, value: object, label: str
) -> tuple[AccessPath, _T]:
    """The path to `function` of the value at `path`, and what it gives now."""
    with eagerly():
        return AccessPath(Step.APPLY, function, label, path), function(value)


def state_input(path: AccessPath, tensor: paddle.Tensor, kind: TensorType | None = None) -> Value:
    """Add an input for a tensor that only a slot leads to."""
    with eagerly():
        kind = kind or type_of(tensor)
    return captured().inputs.add(path, tensor, kind)

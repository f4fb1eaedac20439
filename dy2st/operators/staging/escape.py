"""Escape analysis: which values existed before a staged block, and which were made inside it.

Only writes to the first kind, the *older* objects, have to be merged. A value of the second kind
can leave the block only as a result of its op.
"""

from __future__ import annotations

import gc
import types
from collections.abc import Iterable

import numpy as np
import paddle

from ...bridge.recorder import Recorder
from .. import tensors
from ..capture.environment import captured
from ..state.graph_value import Value
from ..state.journal import Journal, Outcome
from ..state.pytree import is_immutable
from ..state.sentinels import Marker, Undefined
from ..state.trace import Trace, current

_LEAVES = (
    *(types.ModuleType, types.CodeType, type, Value, paddle.Tensor),
    *(Trace, Journal, Outcome, Recorder),
)


def is_simple(value: object) -> bool:
    """True if `OuterValues.holds` can answer for a value without a search of the heap."""
    return tensors.is_staged(value) or isinstance(value, (Marker, Undefined)) or is_immutable(value)


class OuterValues:
    """The objects that are older than a staged block.

    A display such as `[]` calls no operator, so new objects cannot be logged. The older ones are
    searched for instead: a block can reach them only through its functions, which are the `roots`,
    or through a place that the trace has written to.
    """

    def __init__(self, roots: Iterable[object] = ()) -> None:
        self._roots = list(roots)
        self._reached: dict[int, object] | None = None

    def survey(self) -> None:
        """Find the older objects. Call it while the block's writes are undone."""
        if self._reached is None:
            self._search([place.get() for place in current().journal.written()])

    def reaches(self, kind: type | tuple[type, ...]) -> bool:
        return bool(self.find(kind))

    def find(self, kind: type | tuple[type, ...]) -> list[object]:
        """The objects of a kind that the roots lead to."""
        return [value for value in self._search([]) if isinstance(value, kind)]

    def _search(self, more: list[object]) -> Iterable[object]:
        self._reached = {}
        pending = self._roots + more
        while pending:
            value = pending.pop()
            if id(value) in self._reached or type(value) in (str, int, float):
                continue
            self._reached[id(value)] = value
            if isinstance(value, types.FunctionType):
                pending += [*(value.__closure__ or ()), value.__defaults__]
            elif isinstance(value, _LEAVES) or (type(value) is dict and "__builtins__" in value):
                continue
            elif not captured().has(value) or isinstance(value, (list, dict, tuple)):
                pending += (
                    [value.base] if isinstance(value, np.ndarray) else gc.get_referents(value)
                )
        return self._reached.values()

    def is_older(self, value: object) -> bool:
        return id(value) in (self._reached or ()) or captured().has(value)

    def holds(self, value: object) -> bool:
        """True if `value` can be used after the block as it is, without being carried."""
        if isinstance(value, tensors.Array):
            value = value.value
        if isinstance(value, Value):
            recorder = current().recorder
            return recorder.is_visible(recorder.var(value))
        return is_simple(value) or self.is_older(value)


class _ListItems(OuterValues):
    """The view for a dynamic list's items, whose numbers and tensors are always carried."""

    def holds(self, value: object) -> bool:
        if tensors.is_staged(value) or isinstance(value, (int, float, list, tuple, dict)):
            return False
        return super().holds(value)


ITEMS: OuterValues = _ListItems()

"""Sizes that keep changing, which become unknown dimensions by themselves.

A *sized* program is for the very sizes that it was traced with. A *general* one has an unknown
dimension wherever its function has met different sizes. It leaves three kinds of call to sized
programs: those that have one, those with an empty tensor, and those whose sizes have settled.
"""

from __future__ import annotations

import collections
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import paddle

from ..bridge.memory import is_parameter
from ..errors import Location
from ..ir import TensorType
from ..operators.state.access_paths import AccessPath, GraphInput
from .guards import Check

DECLINED = sys.maxsize  # in a miss, for the guard's line: no guard gets further
_MISSES = 2  # One other size is common: that of the last batch.
_SETTLED = 64  # calls in a row, before a size first gets a program of its own


class Sizes:
    """What one function has seen of its tensors' sizes."""

    def __init__(self) -> None:
        self.is_refused = False  # whether a general trace has failed
        self.approximations: set[Location | None] = set()  # those of the sized programs
        self._missed = collections.defaultdict[str, set[tuple[int, ...]]](set)
        self.sized: collections.deque[dict[str, Sequence[int]]] = collections.deque(maxlen=32)
        self.patience = _SETTLED

    def keeps_changing(self, subject: str, found: object) -> bool:
        """Record a miss, and tell whether it calls for a general program."""
        if self.is_refused or not isinstance(found, (paddle.Tensor, np.ndarray)):
            return False
        self._missed[subject].add(tuple(found.shape))
        return len(self._missed[subject]) >= _MISSES

    def note_sized(
        self, inputs: Sequence[GraphInput], approximations: set[Location | None]
    ) -> None:
        self.approximations |= approximations
        shapes = {one.path.label: one.example.shape for one in inputs if _may_vary(one.example)}
        self.sized.append(shapes)

    def widened(self, path: AccessPath, example: object, kind: TensorType) -> TensorType:
        """The type of an input of a general program."""
        if path.is_computed or not _may_vary(example):
            return kind
        seen = [one[path.label] for one in self.sized if path.label in one]
        seen = [shape for shape in seen if len(shape) == kind.rank]
        shape = (
            None if size and any(other[axis] != size for other in seen) else size
            for axis, size in enumerate(kind.shape)
        )
        return replace(kind, shape=tuple(shape))


class GeneralCheck:
    """A general program's guard, which also misses where a sized program is better."""

    def __init__(self, check: Check, inputs: Sequence[GraphInput], sizes: Sizes) -> None:
        self._check, self._sizes = check, sizes
        self._unknown = [
            (position, axis)
            for position, one in enumerate(inputs)
            for axis, size in enumerate(one.type.shape)
            if size is None
        ]
        # The unknown sizes in the last call, and the number of calls in a row that had them.
        self.last = tuple(inputs[at].example.shape[axis] for at, axis in self._unknown)
        self._count = 0
        labels = [(inputs[at].path.label, axis) for at, axis in self._unknown]
        self._declined = {
            tuple(shapes[label][axis] for label, axis in labels)
            for shapes in sizes.sized
            if all(axis < len(shapes.get(label, ())) for label, axis in labels)
        } - {self.last}

    def __call__(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        if type(found := self._check(args, kwargs)) is not tuple:
            return found
        sizes = tuple([found[0][at].shape[axis] for at, axis in self._unknown])
        self.last, self._count = sizes, self._count + 1 if sizes == self.last else 1
        if self._count > self._sizes.patience and sizes not in self._declined:
            self._declined.add(sizes)
            self._sizes.patience *= 2  # Batches that are sorted by length settle again and again.
        if 0 in sizes:
            at = self._unknown[sizes.index(0)][0]
            return [DECLINED, ("an empty tensor", "a tensor is empty", found[0][at])]
        if sizes in self._declined:
            return [DECLINED, ("the sizes", f"the sizes {[*sizes]} get their own program", None)]
        return found


def _may_vary(example: object) -> bool:
    return isinstance(example, (paddle.Tensor, np.ndarray)) and not is_parameter(example)

"""The `returns` of `in_python`: the types that a trace goes on with, and the check of a result."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import paddle
from paddle.static import InputSpec

from ...bridge.buffers import contiguous_copy
from ...bridge.recorder import type_of
from ...ir import TensorType
from ...ir.dtypes import NUMBER_DTYPES
from ..state.pytree import Layout, flatten_one_level, is_nest, leaves, tree_map

_NUMBERS: dict[type, tuple[type, ...]] = {
    bool: (bool, np.bool_),
    int: (numbers.Integral,),
    float: (numbers.Real,),
}
_ARRAYS = (paddle.Tensor, np.ndarray)

_Leaf = TensorType | type | None


class Returns:
    """A nest whose leaves are tensor types, the types `int`, `float` and `bool`, and None."""

    def __init__(self, given: object) -> None:
        self._nest = tree_map(_leaf, given, is_nest)
        self.leaves = [leaf for leaf in leaves(self._nest, _is_node) if leaf is not None]

    @property
    def types(self) -> list[TensorType]:
        """The type of the tensor in which each of `leaves` travels through a graph."""
        return [
            leaf if isinstance(leaf, TensorType) else TensorType(NUMBER_DTYPES[leaf], ())
            for leaf in self.leaves
        ]

    def build(self, values: Iterable[object]) -> Any:
        """Nest a value for each of `leaves`."""
        remaining = iter(values)
        return tree_map(lambda leaf: leaf and next(remaining), self._nest, _is_node)

    def check(self, result: object, name: str) -> list[Any]:
        """The tensor or number that the function `name` has returned for each of `leaves`."""
        return list(_checked(self._nest, result, f"the result of `{name}`", ""))


def _is_node(value: object) -> bool:
    return is_nest(value) and not isinstance(value, TensorType)


def _leaf(given: object) -> _Leaf:
    if isinstance(given, InputSpec):
        return type_of(given)
    if given is None or (isinstance(given, type) and given in _NUMBERS):
        return given
    raise TypeError(f"`returns` nests InputSpecs, int, float and bool, not {given!r:.80}")


def _checked(wanted: Any, found: Any, whole: str, path: str) -> Iterator[object]:
    subject = f"`{path}` of {whole}" if path else whole
    if _is_node(wanted) and (pieces := flatten_one_level(wanted)):
        layout, children = pieces
        parts = _parts(layout, found, subject)
        for child, part, step in zip(children, parts, layout.labels(), strict=True):
            yield from _checked(child, part, whole, path + step)
    elif isinstance(wanted, TensorType):
        yield _tensor(wanted, found, subject)
    elif wanted is not None:
        yield _number(wanted, found, subject)
    # What `write` or `put` returns is of no interest, but a tensor was surely meant to be used.
    elif any(isinstance(leaf, _ARRAYS) for leaf in leaves(found, is_nest)):
        remedy = "Declare it, as in `returns=dy2st.InputSpec([None], 'float32')`"
        raise TypeError(f"{_mismatch(subject, _summary(found), None)}. {remedy}")


def _parts(layout: Layout, found: Any, subject: str) -> list[object]:
    """The children of a result. A list passes for a tuple, and a dict's keys have any order."""
    kind: Any = layout.kind
    if issubclass(layout.kind, (list, tuple, dict)):
        kind = Mapping if issubclass(layout.kind, dict) else (list, tuple)
    if not isinstance(found, kind):
        raise TypeError(_mismatch(subject, _summary(found), f"a {layout.kind.__name__}"))
    if isinstance(found, Mapping) and found.keys() != set(layout.keys):
        raise ValueError(_mismatch(subject, f"keyed by {[*found]}", [*layout.keys]))
    if isinstance(found, (list, tuple)) and len(found) != len(layout.keys):
        raise ValueError(_mismatch(subject, f"of length {len(found)}", len(layout.keys)))
    return [found[key] for key in layout.keys] + [getattr(found, name) for name in layout.fields]


def _tensor(wanted: TensorType, found: Any, subject: str) -> paddle.Tensor:
    """A copy, since the function may keep its result and the program may overwrite it."""
    if isinstance(found, paddle.Tensor):
        kind = type_of(found)
    elif isinstance(found, (np.ndarray, np.generic)):
        kind = TensorType(found.dtype.name, found.shape)
    else:
        raise TypeError(_mismatch(subject, _summary(found), wanted))
    if not wanted.admits(kind):
        error = ValueError if kind.dtype == wanted.dtype else TypeError
        raise error(_mismatch(subject, str(kind), wanted))
    if isinstance(found, paddle.Tensor):
        return contiguous_copy(found)
    return paddle.to_tensor(np.array(found, order="C"))


def _number(wanted: type, found: object, subject: str) -> object:
    if not isinstance(found, _NUMBERS[wanted]):
        raise TypeError(_mismatch(subject, _summary(found), wanted.__name__))
    number = wanted(found)
    if wanted is int and not -(2**63) <= number < 2**63:
        raise OverflowError(f"{subject} does not fit in 64 bits")
    return number


def _mismatch(subject: str, found: str, wanted: object) -> str:
    return f"{subject} is {found}, but `returns` says {wanted}"


def _summary(value: object) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"

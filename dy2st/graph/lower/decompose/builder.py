"""Write primitives the way one calls functions: `graph.Exp(x * 0.5)`.

Every value knows its dtype and what can be known of its shape. A node over small constants is
computed on the spot, and a composite is replaced by its formula. A backend sees only what is left.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ....errors import Location
from ....ir import Shape, dtypes
from .folding import Array, fold
from .primitives import PRIMITIVES

Attrs: TypeAlias = dict[str, Any]


def _operator(op: str, *, reflected: bool = False) -> Callable[[Value, Argument], Value]:
    if reflected:
        return lambda self, other: self.graph.node(op, other, self)[0]
    return lambda self, other: self.graph.node(op, self, other)[0]


@dataclass(eq=False, slots=True)
class Value:
    """A tensor in a rule. Its operators are primitives, and `/` truncates integers.

    `==` is identity, since values are keys of tables. To compare elements, use `graph.Equal`.
    """

    graph: Builder = field(repr=False)
    dtype: str
    shape: Shape
    constant: Array | None = None

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __mod__, __matmul__ = _operator("Mod"), _operator("MatMul")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")

    def __neg__(self) -> Value:
        return self.graph.Neg(self)

    def __invert__(self) -> Value:
        return self.graph.Not(self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)

    def to(self, dtype: str) -> Value:
        return self if dtype == self.dtype else self.graph.Cast(self, to=dtype)


# A number takes the dtype of the values beside it. None is an optional input that is left out.
Argument: TypeAlias = Value | float | Sequence[float] | NDArray[np.generic] | None


class Composite(NamedTuple):
    """The type of each operand, as in a primitive's signature, and the formula."""

    operands: tuple[str, ...]
    formula: Callable[..., Value | list[Value]]


COMPOSITES: dict[str, Composite] = {}  # filled by `composites`


class Builder(abc.ABC):
    """What a rule writes to. Each primitive and composite is a method of the same name."""

    def __init__(self) -> None:
        self.location: Location | None = None

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *inputs, **attrs: self.node(op, *inputs, **attrs)[0]

    @abc.abstractmethod
    def primitive(
        self, op: str, inputs: list[Value | None], attrs: Attrs, outputs: int, rank: int | None
    ) -> list[Value]:
        """Emit a primitive, with all its attributes, or a composite that this backend keeps.

        `rank` is that of the results, if the rule knows it and the operands may not tell.
        """

    def keeps(self, op: str) -> bool:
        """True if this backend takes a composite whole, in place of its formula."""
        return False

    def numpy_dtype(self, dtype: str) -> np.dtype[np.generic]:
        return np.dtype(dtype)

    def operand_types(self, op: str) -> Sequence[str]:
        return (COMPOSITES.get(op) or PRIMITIVES[op]).operands

    def constant(self, data: ArrayLike, dtype: str | None = None) -> Value:
        with np.errstate(all="ignore"):
            array = np.asarray(data, self.numpy_dtype(dtype) if dtype else None)
        return Value(self, array.dtype.name, array.shape, array)

    def refine(self, x: Value, shape: Sequence[int | None]) -> Value:
        """Note the dimensions of `x` that a rule knows and inference has missed."""
        x.shape = tuple(b if a is None else a for a, b in zip(x.shape, shape, strict=True))
        return x

    def require(self, condition: Value, message: str, error: type[Exception] = ValueError) -> None:
        """Raise `error` at run time unless all of `condition` holds."""
        if condition.constant is None or not condition.constant.all():
            self.node("Require", condition, outputs=0, error=error, message=message)

    def node(
        self, op: str, *arguments: Argument, outputs: int = 1, rank: int | None = None, **attrs: Any
    ) -> list[Value]:
        """The results of one primitive or composite."""
        inputs = self.coerce(op, arguments)
        if op in COMPOSITES and not self.keeps(op):
            made = COMPOSITES[op].formula(self, *inputs, **attrs)
            return made if isinstance(made, list) else [made]
        if op in PRIMITIVES:
            attrs = {**PRIMITIVES[op].attrs, **attrs}
        if outputs == 1 and all(x is None or x.constant is not None for x in inputs):
            known = {"to": self.numpy_dtype(attrs["to"])} if op == "Cast" else attrs
            array = fold(op, [x.constant if x else None for x in inputs], known)
            if array is not None:
                return [self.constant(array)]
        return self.primitive(op, inputs, attrs, outputs, rank)

    def coerce(self, op: str, arguments: Sequence[Argument]) -> list[Value | None]:
        """The arguments as values, without the trailing ones that are left out."""
        types = self.operand_types(op)
        typed = [(types[min(i, len(types) - 1)], x) for i, x in enumerate(arguments)]
        by_kind = {kind: x.dtype for kind, x in typed if isinstance(x, Value)} | {"int": "int64"}
        inputs: list[Value | None] = []
        for kind, x in typed:
            if x is None or isinstance(x, Value):
                inputs.append(x)
            else:
                empty = isinstance(x, Sequence) and not x
                inputs.append(self.constant(x, by_kind.get(kind, "int64" if empty else None)))
        while inputs and inputs[-1] is None:
            inputs.pop()
        return inputs

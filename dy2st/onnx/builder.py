"""Make ONNX nodes the way one calls functions: `graph.Softmax(x * 0.5, axis=-1)`.

Every value knows its dtype and what can be known of its shape. Nodes over small constants are
computed on the spot, and dtypes that ONNX Runtime has no kernel for are cast around.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import Location
from ..ir import Shape
from . import schemas
from .folding import fold
from .kernels import kernel_dtype


def _operator(op: str, *, reflected: bool = False) -> Callable[[Value, Argument], Value]:
    if reflected:
        return lambda self, other: self.graph.node(op, other, self)[0]
    return lambda self, other: self.graph.node(op, self, other)[0]


@dataclass(eq=False, slots=True)
class Value:
    """A tensor, or a sequence of them. Its operators are ONNX's: `/` truncates integers."""

    graph: Builder = field(repr=False)
    dtype: str
    shape: Shape
    constant: NDArray[Any] | None = None
    is_sequence: bool = False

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
        return "float" in self.dtype

    def to(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        return self.graph.Cast(self, to=schemas.element_type(dtype))


# A number takes the dtype of the values beside it. None is an optional input that is left out.
Argument: TypeAlias = Value | float | Sequence[float] | NDArray[Any] | None


@dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: list[Value | None]
    outputs: list[Value]
    attrs: dict[str, Any]
    label: str
    location: Location | None


@dataclass(eq=False, slots=True)
class Scope:
    """A graph or subgraph. It may use the values of the scopes around it."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)


class Builder:
    """Appends nodes to the current scope. Each ONNX operator is a method of the same name."""

    def __init__(self) -> None:
        self.scope = Scope()
        self.location: Location | None = None
        self.rankless: set[Value] = set()  # typed `[1]`, but perhaps `[]` at run time

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *inputs, **attrs: self.node(op, *inputs, **attrs)[0]

    def constant(self, data: Any, dtype: str | None = None) -> Value:
        with np.errstate(all="ignore"):
            array = np.asarray(data, dtype and schemas.numpy_dtype(dtype))
        return Value(self, array.dtype.name, array.shape, array)

    def node(
        self, op: str, *arguments: Argument, outputs: int = 1, rank: int | None = None, **attrs: Any
    ) -> list[Value]:
        """Append one node. Where ONNX infers no rank, it is `rank`, or that of the first input."""
        inputs = self._coerce(op, arguments)
        while inputs and inputs[-1] is None:  # ONNX Runtime can crash on a trailing empty name.
            inputs.pop()
        if outputs == 1 and all(x is None or x.constant is not None for x in inputs):
            array = fold(op, [x.constant if x else None for x in inputs], attrs)
            if array is not None:
                return [self.constant(array)]
        signature = schemas.signature(op)
        data = [x for i, x in enumerate(inputs) if x and signature.takes_data(i)]
        if data and (wider := kernel_dtype(op, data[0].dtype)) != data[0].dtype:
            widened = [
                x.to(wider) if x and signature.takes_data(i) else x for i, x in enumerate(inputs)
            ]
            results = self.node(op, *widened, outputs=outputs, rank=rank, **attrs)
            dtype = data[0].dtype
            return [y.to(dtype) if signature.gives_data(i) else y for i, y in enumerate(results)]
        known = [(x.dtype, x.shape, x.constant) if x else None for x in inputs]
        results = []
        for dtype, shape in schemas.infer(op, known, attrs, outputs):
            if shape is None:
                shape = (None,) * (data[0].rank if rank is None else rank)
            results.append(Value(self, dtype, shape))
        return self.emit(op, inputs, results, **attrs)

    def emit(
        self,
        op: str,
        inputs: Sequence[Value | None],
        outputs: list[Value],
        label: str = "",
        **attrs: Any,
    ) -> list[Value]:
        """Append one node just as it is given."""
        self.scope.nodes.append(Node(op, list(inputs), outputs, attrs, label or op, self.location))
        return outputs

    @contextlib.contextmanager
    def subgraph(self, inputs: Sequence[Value] = ()) -> Iterator[Scope]:
        outer, location = self.scope, self.location
        self.scope = Scope(list(inputs))
        try:
            yield self.scope
        finally:
            self.scope, self.location = outer, location

    def loop(
        self,
        step: Callable[..., Sequence[Value]],
        initial: Sequence[Value],
        *,
        trips: Value | None = None,
        test: Callable[..., Value] | None = None,
    ) -> list[Value]:
        """Repeat `state = step(trip, *state)`, `trips` times or while `test(*state)` holds.

        Only the ranks of the state need stay as they are.
        """
        fresh = functools.partial(Value, self)
        state = [fresh(x.dtype, (None,) * x.rank) for x in initial]
        trip, running = fresh("int64", ()), fresh("bool", ())
        with self.subgraph([trip, running, *state]) as body:
            following = step(trip, *state)
            body.outputs = [test(*following) if test else running, *following]
        first = test(*initial) if test else self.constant(True)
        final = [fresh(x.dtype, x.shape) for x in state]
        return self.emit("Loop", [trips, first, *initial], final, body=body)

    def _coerce(self, op: str, arguments: Sequence[Argument]) -> list[Value | None]:
        parameter = schemas.signature(op).parameter
        dtypes = {parameter(i): x.dtype for i, x in enumerate(arguments) if isinstance(x, Value)}
        inputs: list[Value | None] = []
        for i, x in enumerate(arguments):
            if x is None or isinstance(x, Value):
                inputs.append(x)
            else:
                empty = isinstance(x, Sequence) and not x
                inputs.append(
                    self.constant(x, dtypes.get(parameter(i), "int64" if empty else None))
                )
        return inputs

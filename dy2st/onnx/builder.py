"""Collect ONNX nodes. Beside the primitives, every operator of ONNX is a method of the builder.

A *spelling* writes a primitive or composite that ONNX lacks, or that ONNX Runtime gets wrong.
Dtypes that the runtime has no kernel for are cast around.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

import numpy as np

from ..errors import Location
from ..graph.lower import decompose
from ..graph.lower.decompose import PRIMITIVES, Value
from ..graph.lower.decompose.builder import COMPOSITES, Argument, Attrs
from ..ir.constants import Array
from . import schemas
from .kernels import kernel_dtype


class TensorSequence(Value):
    """A sequence of tensors of one dtype."""

    __slots__ = ()


class OptionalTensor(Value):
    """A tensor that is always present. As an output, it alone may be declared without a rank."""

    __slots__ = ()


# A function of the builder, the operands and the attributes. None means "as the operator".
Spelling: TypeAlias = Callable[..., Value | list[Value] | None]
_Spelling = TypeVar("_Spelling", bound=Spelling)
_SPELLINGS: dict[str, Spelling] = {}


def spells(*ops: str) -> Callable[[_Spelling], _Spelling]:
    def register(spelling: _Spelling) -> _Spelling:
        _SPELLINGS.update(dict.fromkeys(ops, spelling))
        return spelling

    return register


@dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: list[Value | None]
    outputs: list[Value]
    attrs: Attrs
    label: str
    location: Location | None


@dataclass(eq=False, slots=True)
class Scope:
    """A graph or subgraph. It may use the values of the scopes around it."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    def prune(self, live: set[Value | None]) -> None:
        """Drop the nodes that nothing uses, and add to `live` all that the others read."""
        live.update(self.outputs)
        kept = []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.outputs):
                kept.append(node)
                live.update(node.inputs)
                for inner in node.attrs.values():
                    if isinstance(inner, Scope):
                        inner.prune(live)
        self.nodes = kept[::-1]


class Builder(decompose.Builder):
    """Appends nodes to the current scope."""

    def __init__(self) -> None:
        super().__init__()
        self.scope = Scope()
        self.rankless: set[Value] = set()  # typed `[1]`, but perhaps `[]` at run time
        self.widened: set[Value] = set()  # cast from integers of at most 32 bits
        self.weights: dict[Value, Array] = {}  # what the model stores, in place of those inputs
        self.origins: dict[Value, Value] = {}  # a weight that `store_as` made -> the input
        self.levels: dict[
            Value, Value
        ] = {}  # a float -> the quantised tensor that it was cast from

    def keeps(self, op: str) -> bool:
        return True

    def numpy_dtype(self, dtype: str) -> np.dtype[np.generic]:
        return schemas.numpy_dtype(dtype)

    def operand_types(self, op: str) -> Sequence[str]:
        is_shared = op in PRIMITIVES or op in COMPOSITES
        return super().operand_types(op) if is_shared else schemas.signature(op).inputs

    def primitive(
        self, op: str, inputs: list[Value | None], attrs: Attrs, outputs: int, rank: int | None
    ) -> list[Value]:
        # The runtime has its own exceptions.
        attrs = {name: one for name, one in attrs.items() if name != "error" and one is not None}
        spelled = _SPELLINGS[op](self, *inputs, **attrs) if op in _SPELLINGS else None
        if spelled is None:
            return self.write(op, inputs, attrs, outputs, rank)
        return spelled if isinstance(spelled, list) else [spelled]

    def store_as(self, weight: Value, array: Array) -> Value:
        """Another form of a weight for the model to store. It takes the name of one left unused."""
        value = Value(self, array.dtype.name, array.shape)
        self.weights[value], self.origins[value] = array, self.origins.get(weight, weight)
        return value

    def verbatim(self, op: str, *arguments: Argument, **attrs: object) -> Value:
        """The result of ONNX's own operator, even if that has a spelling."""
        return self.write(op, self.coerce(op, arguments), attrs)[0]

    def write(
        self,
        op: str,
        inputs: Sequence[Value | None],
        attrs: Attrs,
        outputs: int = 1,
        rank: int | None = None,
    ) -> list[Value]:
        """Append one node. Where ONNX infers no rank, it is `rank`, or that of the first input."""
        signature = schemas.signature(op)
        data = [x for i, x in enumerate(inputs) if x and signature.takes_data(i)]
        if data and (wider := kernel_dtype(op, data[0].dtype)) != data[0].dtype:
            widened = [
                x.to(wider) if x and signature.takes_data(i) else x for i, x in enumerate(inputs)
            ]
            results = self.write(op, widened, attrs, outputs, rank)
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
        **attrs: object,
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


def builder_of(x: Value) -> Builder:
    assert isinstance(x.graph, Builder)
    return x.graph

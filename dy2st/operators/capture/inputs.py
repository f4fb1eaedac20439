"""The inputs of a trace's graph: the tensors and counters that the guard fetches on each call."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import paddle

from ...bridge.recorder import Recorder, eager_mode, type_of
from ...errors import ConversionError
from ...graph.integers.ranges import Range
from ...ir import TensorType, Var
from ..state.access_paths import AccessPath, GraphInput, Test
from ..state.graph_value import Value
from ..state.journal import Journal
from ..state.places import Binding
from .counters import LARGEST_COUNTER

if TYPE_CHECKING:
    from .environment import Environment


class Inputs(dict[Var, GraphInput]):
    """By the variable of each, in the graph's order."""

    def __init__(self, environment: Environment, recorder: Recorder, journal: Journal) -> None:
        self._environment, self._recorder, self._journal = environment, recorder, journal
        self._lifted: dict[int, Value] = {}

    def add(
        self, path: AccessPath, example: object, kind: TensorType, *, is_passed: bool = False
    ) -> Value:
        """Add an input to the graph, and return its value."""
        if isinstance(example, paddle.Tensor) and example.is_sparse():
            raise ConversionError(
                f"`{path.label}` is a sparse tensor, and a graph has only dense ones",
                "Call `to_dense()` on it outside the converted function.",
            )
        hints = self._environment.hints
        if hints.resized and (axes := hints.resized.get(path.identity)):
            shape = (None if axis in axes else size for axis, size in enumerate(kind.shape))
            kind = TensorType(kind.dtype, tuple(shape))
        var = Var(hints.widened(path, example, kind) if hints.widened else kind)
        requires_grad = isinstance(example, paddle.Tensor) and not example.stop_gradient
        self[var] = GraphInput(path, example, var, is_passed, requires_grad)
        self._environment.assume(path, Test.TYPE, type(example))
        value: Value = self._recorder.value(var, stop_gradient=not requires_grad)
        return value

    def lift(self, tensor: paddle.Tensor) -> Value:
        """The graph's input for a captured eager tensor."""
        if id(tensor) not in self._lifted:
            self._environment.add_root(tensor, "a captured tensor")
            with eager_mode():
                kind = type_of(tensor)
            self._lifted[id(tensor)] = self.add(self._environment.path(tensor), tensor, kind)
        return self._lifted[id(tensor)]

    def share(self, path: AccessPath, tensor: paddle.Tensor, make: Callable[[], Value]) -> Value:
        """Give a tensor one input, however often it is passed or captured. `make` adds it."""
        if id(tensor) in self._lifted:
            self._environment.assume(path, Test.ALIAS, self._environment.path(tensor))
        else:
            self._environment.register(tensor, path)
            self._lifted[id(tensor)] = make()
        return self._lifted[id(tensor)]

    def counters(self) -> dict[Var, Range]:
        """The inputs that are ints, with the range to which the guard keeps them."""
        limits = Range(-LARGEST_COUNTER, LARGEST_COUNTER)
        return {var: limits for var, one in self.items() if type(one.example) is int}

    def of(self, value: Value) -> GraphInput | None:
        """The input that a graph value is, if it is one."""
        return self.get(self._recorder.var(value))

    def behind(self, value: Value) -> GraphInput | None:
        """The input that a graph value is, or was until it was detached in place."""
        place = Binding(value)
        first: Any = value if self._journal.is_pristine(place) else self._journal.first_value(place)
        return self.of(first)

    def compare(self, first: GraphInput, second: GraphInput) -> bool:
        """Tell whether two inputs are one tensor object, and guard the answer."""
        is_same = first.example is second.example
        self._environment.assume(first.path, Test.ALIAS if is_same else Test.DISTINCT, second.path)
        return is_same

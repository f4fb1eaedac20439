"""The IR's builder, extended to call Paddle's functions and to convert between types."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import paddle

from ...bridge.recorder import Recorder, Value
from ...ir import ListType, TensorType, Type, Var, dtypes
from ..recording import RecordingBuilder
from ..tuning import Tuning


class Builder(RecordingBuilder):
    def __init__(self, recorder: Recorder, tuning: Tuning) -> None:
        super().__init__(recorder)
        self.tuning = tuning

    def call(self, function: Callable[..., Value], *args: object, **options: object) -> Var:
        """Call one of Paddle's functions, with variables in place of tensors."""

        def value(arg: object) -> object:
            if isinstance(arg, list):
                return [value(item) for item in arg]
            return self.recorder.value(arg) if isinstance(arg, Var) else arg

        return self.recorder.var(function(*map(value, args), **options))

    def filler(self, kind: TensorType) -> Var:
        """Zeros of this type, as a placeholder whose value is never read."""
        return self.call(paddle.zeros, [1 if n is None else n for n in kind.shape], kind.dtype)

    def fit(self, var: Var, kind: Type) -> Var:
        """Cast and reshape `var` to `kind`: the type that it is known to have, or its primal's."""
        if isinstance(kind, ListType) or var.type == kind:
            return var
        if dtypes.is_complex(var.tensor.dtype) and not dtypes.is_complex(kind.dtype):
            var = self.call(paddle.real, var)
        if var.tensor.dtype != kind.dtype:
            var = self.call(paddle.cast, var, kind.dtype)
        if None not in (sizes := {var.tensor.size, kind.size}) and len(sizes) > 1:
            # The forward pass fails on this path. Paddle must not find that out while we build.
            var = self.call(paddle.reshape, var, [-1])
            var.type = TensorType(kind.dtype, (None,))
            var = self.call(paddle.reshape, var, list(kind.shape))
        found = var.tensor.shape
        if len(found) != len(kind.shape):
            return self.call(paddle.reshape, var, [-1 if n is None else n for n in kind.shape])
        if any(n not in (None, m) for n, m in zip(kind.shape, found, strict=True)):
            # A 0 in the shape would keep a size, but not that of an empty tensor.
            lengths = [self._size(var, at) if n is None else n for at, n in enumerate(kind.shape)]
            var = self.call(paddle.reshape, var, lengths)
            var.type = TensorType(kind.dtype, kind.shape)
        return var

    def _size(self, var: Var, axis: int) -> Var:
        return self.row(self.call(paddle.shape, var), self.index(axis))

    def choose(
        self, test: Var, kind: Type, then: Callable[[], Var], otherwise: Callable[[], Var]
    ) -> Var:
        return super().choose(
            test, kind, lambda: self.fit(then(), kind), lambda: self.fit(otherwise(), kind)
        )

    def set(self, items: Var, index: Var, item: Var) -> Var:
        return super().set(items, index, self.fit(item, items.tensor))

    def append(self, items: Var, item: Var) -> Var:
        return super().append(items, self.fit(item, items.tensor))

    def split(self, var: Var, widths: Sequence[int | None], axis: int) -> list[Var]:
        parts = paddle.split(self.recorder.value(var), widths, axis % len(var.tensor.shape))
        return [self.recorder.var(part) for part in parts]

    def row(self, table: Var, index: Var, axis: int = 0) -> Var:
        """`table[index]`, along an axis."""
        if axis == 0:
            return self.call(paddle.gather, table, index, 0)
        # On other axes, the gradient kernel of `gather` mishandles a 0-d index.
        rows = self.call(paddle.gather, table, self.call(paddle.reshape, index, [1]), axis)
        return self.call(paddle.squeeze, rows, axis)

    def piece(self, whole: Var, ends: Var, index: Var, axis: int = 0) -> Var:
        """`whole[ends[index - 1] : ends[index]]`, along an axis."""
        start, end = self.row(ends, self.shift(index, -1)), self.row(ends, index)
        return self.call(paddle.slice, whole, [axis], [start], [end])

"""Loops, gradients and checks, written over Paddle's graph values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeAlias

import paddle

from ...bridge import ops as kernels
from ...bridge.recorder import Value
from ...errors import ConversionError, Location, Site
from ...ir import Block, TensorType, Var
from ..recording import RecordingBuilder

Size: TypeAlias = int | Value


class Builder(RecordingBuilder):
    def values(self, variables: Sequence[Var]) -> list[Value]:
        return [self.recorder.value(var) for var in variables]

    def variables(self, values: Sequence[Value]) -> tuple[Var, ...]:
        return tuple(map(self.recorder.var, values))

    def loop(self, count: Size, step: Callable[..., list[Value]], *initial: Value) -> list[Value]:
        """`for i in range(count): state = step(i, *state)`."""
        end = self.index(count) if isinstance(count, int) else self.recorder.var(count)

        def iterate(*args: Var) -> tuple[Var, ...]:
            return self.variables(step(*self.values(args)))

        return self.values(self.repeat(end, iterate, *self.variables(initial)))

    def gradients(self, ys: list[Value], dys: list[Value], xs: list[Value]) -> list[Value]:
        operands = [self.variables(group) for group in (ys, dys, xs)]
        kinds = [var.type for var in operands[-1]]
        return self.values(self.add("grad", operands, kinds, create_graph=True))

    def with_gradient(
        self, xs: list[Value], ys: list[Value], backward: Callable[..., list[Value]]
    ) -> list[Value]:
        """`ys`, whose gradients `backward(*dys)` takes to those of `xs`."""
        operands = [self.variables(xs), self.variables(ys)]
        kinds = [var.type for var in operands[-1]]
        with self.block(*kinds) as block:
            block.results = list(self.variables(backward(*self.values(block.args))))
        return self.values(self.add("custom_gradient", operands, kinds, [block]))

    def require(self, condition: Value, message: str) -> None:
        """Raise a ValueError at run time unless all of `condition` holds."""
        with self.block() as failing:
            action = functools.partial(_fail, message, self.location)
            self.add("raise", [(), ()], action=action, text=f"ValueError: {message}")
        self.add("if", self.variables([paddle.all(condition)]), [], [Block(), failing])

    def conform(self, x: Value, sizes: Sequence[Size], what: str) -> Value:
        """Check that `x` has these sizes, and return it as a tensor that is known to."""
        message = f"{what} of a recurrent layer does not have the shape {_spelt(sizes)}"
        pairs = list(zip(sizes_of(x), sizes, strict=False))
        known = [a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int)]
        if x.ndim != len(sizes) or not all(known):
            raise ConversionError(message, sites=[Site(self.location)])
        for found, wanted in pairs:
            if not (isinstance(found, int) and isinstance(wanted, int)):
                self.require(found == wanted, message)
        return x if len(known) == x.ndim else self.reshape(x, sizes)

    def reshape(self, x: Value, sizes: Sequence[Size]) -> Value:
        return self._known_as(paddle.reshape(x, list(sizes)), sizes)

    def buffer(self, rows: Size, like: Value) -> Value:
        """Room for that many tensors of the type of `like`."""
        sizes = [rows, *sizes_of(like)]
        return self._known_as(paddle.empty(sizes, like.dtype), sizes)

    def _known_as(self, x: Value, sizes: Sequence[Size]) -> Value:
        """Give a new result the sizes that Paddle's inference has missed."""
        var = self.recorder.var(x)
        shape = tuple(n if isinstance(n, int) else None for n in sizes)
        var.type = TensorType(var.tensor.dtype, shape)
        return self.recorder.value(var)


def sizes_of(x: Value) -> list[Size]:
    return [n if n >= 0 else row(paddle.shape(x), axis) for axis, n in enumerate(x.shape)]


def row(table: Value, index: Size) -> Value:
    return kernels.run("slice", table, [0], [index], [index + 1], [1], [0])


def with_row(table: Value, index: Size, item: Value) -> Value:
    return kernels.with_slice(table, item, [[index], [index + 1], [1]], [0], [0])


def _spelt(sizes: Sequence[Size]) -> str:
    return f"[{', '.join(str(n) if isinstance(n, int) else '?' for n in sizes)}]"


def _fail(message: str, location: Location | None, *operands: list[paddle.Tensor]) -> NoReturn:
    raise ValueError(f"{message}\n  {location}  {location.text.strip()}" if location else message)

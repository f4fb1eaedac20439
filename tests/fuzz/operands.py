"""Make the arguments of a chain of tensor ops from their descriptions."""

import zlib
from typing import NamedTuple

import numpy as np
import paddle

COUNTS = (2, 0, 3, 1)  # the argument `n` of each call
LAYOUTS = ("dense", "transposed", "stepped", "offset")


class Operand(NamedTuple):
    """One argument, over all the calls of a program."""

    dtype: str
    shapes: list  # one for each call
    layout: str = "dense"
    below: list | None = None  # for an index: its bound in each call
    special: bool = False  # holds NaNs and infinities
    unknown: tuple = ()  # the axes whose size the converter is not told

    def array(self, name, call):
        """Small multiples of a half, whose sums and products are exact in any order."""
        random = np.random.default_rng([zlib.crc32(name.encode()), call])
        shape = self.shapes[call]
        if self.below:
            return np.asarray(random.integers(0, max(self.below[call], 1), shape), self.dtype)
        if self.dtype == "bool":
            return np.asarray(random.random(shape) < 0.5)
        values = np.asarray(random.integers(-4, 6, shape), self.dtype)
        if values.dtype.kind == "f":
            values[random.random(shape) < 0.2] += 0.5
        if self.special:
            chosen = random.random(shape) < 0.1
            values[chosen] = random.choice([np.nan, np.inf, -np.inf], shape)[chosen]
        return values

    def tensors(self, name, call, grad=False):
        """A leaf that takes the gradient, and a view of a copy of it, to be passed."""
        array = self.array(name, call)
        layout = self.layout if array.ndim and array.size else "dense"
        store, view = {
            "dense": (lambda a: a, lambda t: t),
            "transposed": (np.transpose, lambda t: t.transpose(list(range(t.ndim))[::-1])),
            "stepped": (lambda a: a.repeat(2, -1), lambda t: t[..., ::2]),
            "offset": (lambda a: np.concatenate([a[-1:], a]), lambda t: t[1:]),
        }[layout]
        leaf = paddle.to_tensor(store(array).copy())
        leaf.stop_gradient = not (grad and array.dtype.kind == "f")
        return leaf, view(leaf.clone())

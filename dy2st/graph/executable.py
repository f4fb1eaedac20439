"""The contract between a compiled graph and whoever calls it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import paddle

from ..errors import Location


class Fallback(NamedTuple):
    """An op that a backend has no code for, and runs with Paddle's eager kernel."""

    name: str
    location: Location | None


class Executable(Protocol):
    """A compiled graph.

    - It takes a tensor for each input. That has the input's dtype and known dimensions, and may be
      strided, empty, or the same as another.
    - It returns a new list with a tensor for each result, which shares memory with nothing else.
      For one of the graph's `numbers`, it may give an int instead.
    - It may write a result to the input that `receives` it, and return that input. It does so only
      once nothing else can fail. It writes to no other input, and records no gradients.
    - It calls the `action` of each `print` and `raise` that is reached, in order, with new tensors.
      What an action raises leaves the call as the same object.
    - An op that fails raises an exception that names the op's location. Later calls still work.
    - Several threads may call it, and so may an action.
    """

    def __call__(self, inputs: list[paddle.Tensor], /) -> list[paddle.Tensor]: ...

    @property
    def program(self) -> paddle.static.Program | None:
        """The PIR program that it runs, if it runs one."""

    @property
    def left_to_paddle(self) -> Sequence[Fallback]:
        """The ops that fall back to eager kernels, for `explain` to list."""

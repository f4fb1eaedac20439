"""Turning on, for the length of a trace, the overrides that reach into Paddle itself."""

from __future__ import annotations

import collections.abc
import contextlib
import functools
from collections.abc import Iterator

from ...bridge.patches import intercepting_ops, patched
from ..state.graph_value import Value
from ..state.registry import REGISTRY
from .wrappers import make_op

_patches = functools.cache(REGISTRY.make_patches)


@contextlib.contextmanager
def eager_behaviour() -> Iterator[None]:
    """Make tensor code mean what it does in eager mode. Enter it inside `recording`."""
    patches = _patches()
    if vars(patches[0].owner)[patches[0].name] is patches[0].replacement:
        yield  # An outer trace has installed them.
        return
    # A tensor is no `Iterable`. Asking before `__iter__` appears makes Python remember that.
    issubclass(Value, collections.abc.Iterable)
    with patched(patches), intercepting_ops(make_op):
        yield

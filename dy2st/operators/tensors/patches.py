"""Turning on, for the length of a trace, the overrides that reach into Paddle itself."""

from __future__ import annotations

import collections.abc
import contextlib
import functools
from collections.abc import Iterator

from ...bridge.patches import intercepting_ops, patched
from ...concurrency.changes import SharedChange
from ..state.graph_value import Value
from ..state.registry import REGISTRY
from .values import recorder
from .wrappers import make_op

_patches = functools.cache(REGISTRY.make_patches)


@contextlib.contextmanager
def _installed() -> Iterator[None]:
    # A tensor is no `Iterable`. Asking before `__iter__` appears makes Python remember that.
    issubclass(Value, collections.abc.Iterable)
    with patched(_patches()), intercepting_ops(make_op):
        yield


_INSTALLED = SharedChange(_installed)


@contextlib.contextmanager
def eager_behaviour() -> Iterator[None]:
    """Make tensor code mean what it does in eager mode. Enter it inside `recording`."""
    with _INSTALLED:
        recorder().is_routed = True
        yield

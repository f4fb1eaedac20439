"""Calls that look up hidden state, such as `os.getenv`. The guard repeats them on each call."""

from __future__ import annotations

import contextvars
import functools
import logging
import os
import weakref
from typing import Any

from ...bridge.recorder import eager_mode
from ...errors import user_location
from ..capture.environment import captured
from ..python import proxies
from ..python.calls import callee
from ..state.access_paths import AccessPath, Step
from ..state.caveats import warn
from ..state.conversions import is_convertible
from ..state.places import class_attribute
from ..state.pytree import is_immutable
from ..state.registry import Function, Overrides
from ..state.sentinels import MISSING
from ..state.trace import tracing

OVERRIDES = Overrides()


@OVERRIDES.family
def _cached(target: Any) -> Function | None:
    """Override `functools.cache` and its kin, which must never keep a graph value.

    With immutable arguments the cache is used eagerly, and with others it is bypassed.
    """
    if class_attribute(type(target), "cache_clear") is MISSING:
        return None

    def call(*args: object, **kwargs: object) -> object:
        if not is_immutable((*args, *kwargs.values())):
            warn(
                user_location(),
                f"the cache of `{target.__name__}` is bypassed, because not all its arguments are "
                "numbers or strings, so each call of the program computes this anew",
            )
            return callee(target.__wrapped__)(*args, **kwargs)
        captured().drafts.open_all()
        with eager_mode(), tracing(None):
            found = target(*args, **kwargs)
        path = AccessPath(Step.OBJECT, functools.partial(target, *args, **kwargs), target.__name__)
        return _called(path, found)

    return call if is_convertible(getattr(target, "__wrapped__", None)) else None


def _called(function: AccessPath, result: object, *args: object) -> object:
    """Capture the result of a call, under a path that makes the guard call it again."""
    path = AccessPath(Step.CALL, args, f"{function.label}()", function)
    return proxies.loaded(captured().capture(path, result))


@OVERRIDES.family
def _weak_reference(target: object) -> Function | None:
    if isinstance(target, weakref.ref) and captured().has(target):
        return lambda: _called(captured().path(target), target())
    return None


@OVERRIDES.call(logging.getLogger)
def _get_logger(name: str | None = None) -> logging.Logger:
    """A name always gives the same logger, so only what is read of that needs a guard."""
    captured().add_root(logger := logging.getLogger(name), f"getLogger({name!r})")
    return logger


def _asked_again(function: Function) -> None:
    def call(*args: object) -> object:
        return _called(AccessPath(Step.OBJECT, function, function.__name__), function(*args), *args)

    OVERRIDES.call(function)(call)


_asked_again(os.getenv)
_asked_again(contextvars.ContextVar.get)

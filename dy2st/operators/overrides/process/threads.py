"""The objects by which threads signal to each other: events, queues, and what can be waited for."""

from __future__ import annotations

import functools
import threading
import types
from typing import Any

from ....concurrency import interrupts
from ....errors import ConversionError, Location, Site, user_location
from ....user_code import is_within, module_of
from ... import tensors
from ...capture.environment import captured
from ...python import containers, unconverted_calls
from ...staging import mutation
from ...staging.escape import OuterValues
from ...state.graph_value import Value
from ...state.places import Attribute
from ...state.registry import Function, Overrides
from ...state.staged_effects import defer
from ...state.staged_strings import StagedString
from ...state.trace import current

OVERRIDES = Overrides()

_QUEUES = ("queue", "_queue", "multiprocessing.queues")
_WAITED_FOR = ("threading", "concurrent.futures")
_WAITS = ("wait", "join", "result", "exception")


class _Deferred(dict[int, Location | None]):
    """The queues that get their items when the program runs, by id, with the first such line."""


class _Changed(set[int]):
    """The ids of the queues that have changed while tracing."""


@OVERRIDES.family
def _method(target: Any) -> Function | None:
    if not isinstance(target, (types.MethodType, types.BuiltinMethodType)):
        return None
    owner, name = target.__self__, getattr(target, "__name__", "")
    if not captured().has(owner):
        return None
    home = target.__module__ or module_of(type(owner))
    if isinstance(owner, threading.Event) and home == "threading" and name != "wait":
        return _of_event(target)
    if is_within(home, _QUEUES):
        return functools.partial(_put if name in ("put", "put_nowait") else _use_queue, target)
    if is_within(home, _WAITED_FOR) and name in _WAITS:
        return functools.partial(_wait, target)
    return None


def _of_event(method: Any) -> Function | None:
    """Under a staged test a change is a draft alone, so that it wakes nobody."""
    flag, name = Attribute(method.__self__, "_flag"), method.__name__
    drafts = captured().drafts
    if name == "is_set" and drafts.is_kept(flag):
        return lambda: containers.read(flag)
    if name in ("set", "clear") and (current().in_staged_block or drafts.is_kept(flag)):
        drafts.keep(flag, flag.get())
        return lambda: mutation.write(flag, name == "set")
    return None


@interrupts.gate
def _wait(method: Any, /, *args: object, **kwargs: object) -> object:
    """What changes during a wait is another thread's write, and not the function's."""
    _check_nothing_is_deferred()
    answer = method(*args, **kwargs)
    if not isinstance(method.__self__, (threading.Thread, threading.Barrier)):
        captured().guard_reachable(method.__self__)
    return answer


def _put(method: Any, /, *args: object, **kwargs: object) -> None:
    """Put an item that depends on a tensor, and all after it, when the program runs."""
    trace, queue = current(), method.__self__
    deferred = trace.side_table(_Deferred)
    is_staged = OuterValues([args, kwargs]).reaches((Value, tensors.Array, StagedString))
    if trace.in_staged_block or not (is_staged or id(queue) in deferred):
        _use_queue(method, *args, **kwargs)
        return
    if id(queue) in trace.side_table(_Changed):
        raise _out_of_order(user_location())
    deferred.setdefault(id(queue), user_location())
    defer(method, *args, **kwargs)


def _use_queue(method: Any, /, *args: object, **kwargs: object) -> object:
    if method.__name__ in ("get", "join") or id(method.__self__) in current().side_table(_Deferred):
        _check_nothing_is_deferred()
    if method.__name__.startswith(("put", "get")):
        current().side_table(_Changed).add(id(method.__self__))
    return unconverted_calls.call_of(method)(*args, **kwargs)


def _check_nothing_is_deferred() -> None:
    for line in current().side_table(_Deferred).values():
        raise _out_of_order(line)


def _out_of_order(line: Location | None) -> ConversionError:
    return ConversionError(
        "a tensor goes into a queue when the program runs, but waits and other uses of queues "
        "happen before that, while tracing",
        "Make these calls in `dy2st.in_python`.",
        [Site(one) for one in dict.fromkeys([line, user_location()])],
    )

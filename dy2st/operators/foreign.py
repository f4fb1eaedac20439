"""Calls into code that is not converted, whose reads and writes go unseen."""

from __future__ import annotations

import collections
import functools
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import ConversionError, user_location
from . import calls, choices, containers, iteration, runs, tensors, text, writes
from .conversions import is_convertible
from .libraries import is_library, is_within, module_of
from .places import Contents, Item, Place
from .sentinels import MISSING, Conflict
from .structures import CONTAINERS
from .trace import current

Function = Callable[..., Any]

# These move the items of a container about, and do not look inside them.
_SHALLOW = ("builtins", "itertools", "collections", "operator", "_operator", "functools", "typing")
_UNREPEATABLE = ("random", "_random", "numpy.random", "time", "uuid", "secrets")


def call_of(target: Any) -> Function:
    owner = getattr(target, "__self__", None)
    home = type(owner) if owner is not None and not isinstance(owner, types.ModuleType) else target
    module = getattr(home, "__module__", None) or module_of(type(target))
    if replacement := tensors.override(target):
        return by_choice(replacement)
    if is_within(module, ("paddle",)):
        return paddle_call(target)
    if is_within(module, ("inspect", "dy2st.operators.attributes")):
        return target  # type: ignore[no-any-return]
    return by_choice(functools.partial(_call, target, module))


def paddle_call(target: Any) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        for argument in (*args, *kwargs.values()):
            _check(argument)
            current().outside.observe(argument)
        named = {name: _converted(one) for name, one in kwargs.items()}
        return text.text(tensors.call_library(target, [*map(_converted, args)], named))

    return by_choice(call)


def by_choice(function: Function) -> Function:
    """Unconverted code gets one option of a choice at a time."""

    def call(*args: Any, **kwargs: Any) -> Any:
        for key, argument in (*enumerate(args), *kwargs.items()):
            if found := _first_choice(argument):
                return found[0].apply(functools.partial(with_option, args, kwargs, key, found[0]))
        return function(*args, **kwargs)

    def with_option(args: Any, kwargs: Any, key: Any, choice: Any, option: Any) -> Any:
        given = {**dict(enumerate(args)), **kwargs}
        old = given[key]
        given[key] = (
            option if old is choice else type(old)(option if x is choice else x for x in old)
        )
        try:
            return call(*[given.pop(n) for n in range(len(args))], **given)
        except ConversionError as error:
            if tensors.is_staged(option) and not choices.is_number(option):
                raise
            raise TypeError(f"a tensor is needed here, not {type(option).__name__}") from error

    return call


def _first_choice(argument: Any) -> list[choices.Choice]:
    parts = argument if type(argument) in (list, tuple) else (argument,)
    return [part for part in parts if type(part) is choices.Choice][:1]


def _check(argument: Any) -> None:
    if isinstance(argument, Conflict):
        argument.refuse()
    if type(argument) in (list, tuple):
        for item in argument:
            if isinstance(item, (Conflict, runs.Run)):
                item.refuse()


def _converted(argument: Any) -> Any:
    """A callback, such as the `key` of a sort."""
    function = argument.__func__ if type(argument) is types.MethodType else argument
    return calls.callee(argument) if is_convertible(function) else argument


def _call(target: Any, module: str, /, *args: Any, **kwargs: Any) -> Any:
    outside, is_shallow = current().outside, is_within(module, _SHALLOW)
    if is_within(module, _UNREPEATABLE):
        warnings.warn(
            f"{user_location()}: this call into `{module}` is made once, while tracing, and its "
            "result is part of the program. Paddle's random functions draw anew on each call",
            stacklevel=3,
        )
    if not is_library(module):
        outside.depend_on(target)
    owner = getattr(target, "__self__", None)
    given = [owner, *args, *(() if target is dict else kwargs.values())]
    for argument in given:
        if is_library(module):
            _check(argument)
        if isinstance(argument, CONTAINERS) and is_shallow:
            containers.whole(argument)
        else:
            outside.depend_on(containers.whole(argument))
        writes.advance(argument)
    if isinstance(owner, np.ndarray) and target.__name__ in ("fill", "sort", "put", "resize"):
        writes.untracked(owner, "a NumPy array")
    if is_library(module) and module != "functools":
        args = tuple(_converted(one) for one in args)
        kwargs = {name: one if target is dict else _converted(one) for name, one in kwargs.items()}
    if module == "itertools":
        args = tuple(iteration.as_list(one) if tensors.is_staged(one) else one for one in args)
    before = {place: place.get() for argument in given for place in _places_of(argument)}
    try:
        return text.text(target(*args, **kwargs))
    finally:
        _log_changes(given, before)


def _places_of(value: Any) -> list[Place]:
    if isinstance(value, dict):
        return [Item(value, key) for key in dict.keys(value)]
    if isinstance(value, (list, set, collections.deque)):
        return [Contents(value)]
    return []


def _log_changes(given: list[Any], before: dict[Place, Any]) -> None:
    """`heapq.heappush` and its like change their arguments. Redo that through the journal."""
    for place in dict.fromkeys([*before, *(p for value in given for p in _places_of(value))]):
        old, new = before.get(place, MISSING), place.get()
        if type(place) is Contents and len(old) == len(new):
            if all(one is other for one, other in zip(old, new, strict=True)):
                continue
        if old is not new:
            place.set(old)
            writes.write(place, new)

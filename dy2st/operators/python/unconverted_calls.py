"""Calls into code that is not converted, such as a library's.

Such code reads and writes objects without calling an operator. So all that it can reach is guarded
before the call, and compared afterwards to find its writes.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import operator
import sys
import traceback
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import paddle

from ...bridge.patches import Patch, patched
from ...concurrency import interrupts
from ...concurrency.changes import SharedChange
from ...errors import ConversionError, is_users, user_location
from ...user_code import is_library, is_within, module_of
from .. import tensors
from ..capture import lookups, reachability
from ..capture.environment import captured
from ..staging import choice, dynamic_lists, mutation
from ..staging.escape import OuterValues
from ..state import staged_strings
from ..state.conversions import is_convertible
from ..state.graph_value import Value
from ..state.places import HeapPlace, Place, Untracked
from ..state.pytree import CONTAINERS, is_immutable, is_plain_object
from ..state.registry import REGISTRY, Function, Kind
from ..state.sentinels import MISSING, Poison
from ..state.trace import current, running
from . import attributes, calls, containers, outside_effects, paddle_code

_STAND_INS = (Value, tensors.Array, staged_strings.StagedString, choice.Choice)
# An error that passes through here is a tensor's own, as from `operator.add(x, y)`.
_LIKE_EAGER = (tensors.__name__,)


# These move the items of a container about, and do not look inside them.
_SHALLOW = ("builtins", "itertools", "collections", "operator", "_operator", "functools", "typing")
_UNREPEATABLE = ("random", "_random", "numpy.random", "time", "uuid", "secrets")


def call_of(target: Function) -> Function:
    """Wrap a callee that is not converted, in the way that suits its library."""
    owner = getattr(target, "__self__", None)
    home = type(owner) if owner is not None and not isinstance(owner, types.ModuleType) else target
    module = getattr(home, "__module__", None) or module_of(type(target))
    if REGISTRY.find(target, Kind.PADDLE_FUNCTION):
        return for_each_option(lambda *args, **kwargs: tensors.call_library(target, args, kwargs))
    if is_within(module, ("paddle",)):
        outside_effects.check_saving(target)
        return paddle_call(target)
    if is_within(module, ("inspect",)):
        captured().drafts.open_all()
    if is_within(module, ("inspect", "dy2st.operators.python.attributes")):
        return target
    if lookups.is_black_box(owner) and not is_within(module, _UNREPEATABLE):
        return for_each_option(functools.partial(_call_black_box, target, module))
    return for_each_option(functools.partial(_call, target, module))


def paddle_call(target: Function, using: Function | None = None) -> Function:
    """Wrap one of Paddle's functions or methods. `using` is as for `tensors.call_library`."""
    owner = _owner(target)

    def call(*args: object, **kwargs: object) -> object:
        for argument in (*args, *kwargs.values()):
            check_usable(argument)
            captured().guard_contents(argument)
            captured().show(argument)
        named = {name: _converted(one) for name, one in kwargs.items()}
        retry = paddle_code.second_try(target)
        # An optimizer, a schedule or a metric has state that its methods read and change.
        try:
            with watching(*([] if owner is None or tensors.is_staged(owner) else [owner])):
                return staged_strings.text(
                    tensors.call_library(target, [*map(_converted, args)], named, using)
                )
        except ConversionError as refusal:
            # An op may need an axis or a flag as a Python value. Try one call for each it can be.
            given = [_as_choice(one) for one in (*args, *kwargs.values())]
            if all(map(operator.is_, given, (*args, *kwargs.values()))):
                return retry(refusal)(*args, **kwargs)
        named = dict(zip(kwargs, given[len(args) :], strict=True))
        return for_each_option(call)(*given[: len(args)], **named)

    return for_each_option(call)


def for_each_option(function: Function) -> Function:
    """Wrap a function so that an argument like `a if tensor else None` gives one call for each."""

    def call(*args: object, **kwargs: object) -> object:
        for key, argument in _by_key(args, kwargs).items():
            if found := _first_choice(argument):
                return found[0].apply(functools.partial(with_option, args, kwargs, key, found[0]))
        return function(*args, **kwargs)

    def with_option(
        args: tuple[object, ...],
        kwargs: dict[str, object],
        key: int | str,
        chosen: object,
        option: object,
    ) -> object:
        given = _by_key(args, kwargs)
        old = given[key]
        given[key] = (
            option if old is chosen else type(old)(option if x is chosen else x for x in old)
        )
        try:
            positional = [given[n] for n in range(len(args))]
            return call(*positional, **{name: given[name] for name in kwargs})
        except ConversionError as error:
            if tensors.is_staged(option) and not choice.is_number(option):
                raise
            raise TypeError(f"a tensor is needed here, not {type(option).__name__}") from error

    return call


def _by_key(args: tuple[object, ...], kwargs: dict[str, object]) -> dict[int | str, Any]:
    """A call's arguments, by position or by name."""
    return dict([*enumerate(args), *kwargs.items()])


def _as_choice(value: object) -> object:
    if not isinstance(value, tensors.Scalar):
        return value
    numbers = (False, True) if value.kind is bool else value.candidates
    if len(numbers) < 2:
        return value
    return choice.Choice(sum((value == one) * n for n, one in enumerate(numbers)), numbers)


def _first_choice(argument: object) -> list[choice.Choice]:
    parts = argument if type(argument) is list or type(argument) is tuple else (argument,)
    return [part for part in parts if type(part) is choice.Choice][:1]


def _owner(target: object) -> object:
    """The object whose method this is, or which is itself being called."""
    if isinstance(target, (type, types.FunctionType, np.ufunc)):
        return None
    owner = getattr(target, "__self__", target)
    return None if isinstance(owner, (type, types.ModuleType)) else owner


def check_usable(argument: object) -> None:
    """Refuse an argument that is, or holds, a failed merge or a dynamic list's segment."""
    if isinstance(argument, Poison):
        argument.refuse()
    if type(argument) is list or type(argument) is tuple:
        for item in argument:
            if isinstance(item, (Poison, dynamic_lists.Segment)):
                item.refuse()


def _converted(argument: object) -> object:
    """Convert an argument that is a callback of the user's, such as the `key` of a sort."""
    function = argument.__func__ if type(argument) is types.MethodType else argument
    return calls.callee(argument) if is_convertible(function) else argument


@interrupts.gate
def _call(target: Function, module: str, /, *args: object, **kwargs: object) -> object:
    if is_within(module, _UNREPEATABLE):
        outside_effects.check_one_off(f"is into `{module}`")
        warnings.warn(
            f"{user_location()}: this call into `{module}` is made once, while tracing, and its "
            "result is part of the program. Paddle's random functions draw anew on each call",
            stacklevel=3,
        )
    given = [_owner(target), *args, *(() if target is dict else kwargs.values())]
    for argument in given:
        if is_library(module):
            check_usable(argument)
        containers.prepare_read(argument)
        mutation.advance(argument)
    if not is_library(module):
        return run_as_it_is(target, args, kwargs)

    if any(one is id for one in given):
        captured().hand_over(*given)
    if any(one is formats for one in (target, *given) for formats in (str, repr, ascii, format)):
        captured().show(given)
    if module != "functools":
        args = tuple(_converted(one) for one in args)
        kwargs = {name: one if target is dict else _converted(one) for name, one in kwargs.items()}
    moved = [one for one in given if isinstance(one, CONTAINERS) and is_within(module, _SHALLOW)]
    looked_into = [one for one in given if all(one is not other for other in moved)]
    captured().drafts.show([one for one in looked_into[1:] if callable(one)])
    looked_into[1:] = [one for one in looked_into[1:] if not callable(one)]
    try:
        with watching(*looked_into, shallow=moved):
            return staged_strings.text(outside_effects.call(target, module, args, kwargs))
    except (TypeError, ValueError) as error:
        if not _met_staged_value(error, given):
            raise
        raise ConversionError(
            f"`{getattr(target, '__name__', target)}` cannot take a value that depends on a tensor",
            "Use `math`, Python's operators or Paddle's functions on it, or make the call in "
            "`dy2st.in_python`.",
        ) from error


def _call_black_box(method: Any, module: str, /, *args: object, **kwargs: object) -> object:
    """Have the guard repeat a question to an object that it cannot see into, or else warn."""
    owner, name = method.__self__, method.__name__
    is_query = lookups.is_query(name) and is_immutable((*args, *kwargs.values()))
    can_repeat = is_query and lookups.is_unwritten(owner)
    answer = _call(method, module, *args, **kwargs)
    if can_repeat:
        question = operator.methodcaller(name, *args, **kwargs)
        lookups.repeat(owner, question, f"{{}}.{name}()", answer)
    elif answer is not None and lookups.hides_state(method):
        outside_effects.check_one_off("asks an object that no guard can see into")
        warnings.warn(
            f"{user_location()}: `{captured().path(owner).label}.{name}` is called once, while "
            "tracing, and its result is part of the program. Call it outside, and pass that in",
            stacklevel=3,
        )
    return answer


def _met_staged_value(error: Exception, given: list[object]) -> bool:
    """True if a library's error may come of being given a stand-in for a run-time value."""
    if any(isinstance(one, tensors.Scalar) for one in given):
        return True
    frames = traceback.walk_tb(error.__traceback__)
    if any(is_within(frame.f_globals.get("__name__", ""), _LIKE_EAGER) for frame, _ in frames):
        return False
    held = [place.get() for place in captured().guard_reachable(*given)]
    return OuterValues([*given, *held]).reaches(_STAND_INS)


@interrupts.gate
def run_as_it_is(function: Function, args: Sequence[object], kwargs: dict[str, object]) -> object:
    """Call unconverted code of the user's, with `isinstance` taking graph values for tensors."""
    if captured().hints.widened and OuterValues([args, kwargs]).reaches(tensors.Scalar):
        raise ConversionError("unconverted code could tell an unknown size from an `int`")
    captured().hand_over(function, args, kwargs)
    with watching(function, args, kwargs), _DISGUISE:
        return staged_strings.text(outside_effects.call(function, "", args, kwargs))


def _disguised_attribute(value: object, name: str) -> object:
    """`isinstance` asks for `__class__` when the true class does not fit."""
    if name == "__class__" and running():
        caller = sys._getframe(1)
        if caller.f_code is _ABC_CHECK and caller.f_back:
            caller = caller.f_back
        if is_users(caller):
            return attributes.class_of(value)
    return object.__getattribute__(value, name)


_ABC_CHECK = abc.ABCMeta.__instancecheck__.__code__
_DISGUISES = [
    Patch(one, "__getattribute__", _disguised_attribute) for one in (Value, tensors.Array)
]
_DISGUISE = SharedChange(lambda: patched(_DISGUISES))


@contextlib.contextmanager
def watching(*values: object, shallow: Sequence[object] = ()) -> Iterator[None]:
    """Guard all that unconverted code can reach, and then redo its writes through the journal.

    Of the containers in `shallow`, only their own items are watched.
    """
    places = captured().guard_reachable(*values)
    for one in shallow:
        captured().open(one)
    places += [place for one in shallow for place in reachability.contents_of(one)]
    arrays = [(place.owner, place.owner.tobytes()) for place in places if type(place) is Untracked]
    before = {place: place.get() for place in places}
    owners = {id(one): one for one in (*values, *shallow, *(place.owner for place in places))}
    try:
        yield
    finally:
        gained = [place for one in owners.values() for place in _growth_of(one)]
        for place in dict.fromkeys([*before, *gained]):
            old, new = before.get(place, MISSING), place.get()
            if place.is_same(old, new):
                continue
            if _is_logged(place):
                captured().drafts.after_write(place)
            else:
                place.store(old) if isinstance(place, HeapPlace) else place.set(old)
                mutation.write(place, new)
    for array, contents in arrays:
        if array.tobytes() != contents:
            if mutation.outlives_the_call(array):
                array[...] = np.frombuffer(contents, array.dtype).reshape(array.shape)
            mutation.prepare_untracked(array, "a NumPy array")


def _growth_of(owner: object) -> list[Place]:
    """The keys and attributes that an object has now, some of which may be new."""
    if isinstance(owner, dict) and "__builtins__" not in owner:
        return reachability.contents_of(owner)
    is_whole = isinstance(owner, paddle.nn.Layer) or is_plain_object(owner)
    return reachability.attributes_of(owner) if is_whole else []


def _is_logged(place: Place) -> bool:
    """True if a converted callback has logged this write already."""
    return current().journal.is_noted(place)

"""From a function to its converted twin."""

from __future__ import annotations

import types
import weakref
from typing import Any

from ... import transformers
from ...bridge import layers
from ...errors import ConversionError, Location, Site
from . import logs, user_code

NOT_TO_STATIC = "_dy2st_not_to_static"
LIBRARY_CODE = "library code"

# By the id of each code object in a conversion, which keeps them all alive.
_conversions: weakref.WeakValueDictionary[int, transformers.Converted]
_conversions = weakref.WeakValueDictionary()


def conversion_of(code: types.CodeType) -> transformers.Converted | None:
    """The conversion that generated this code, if one did."""
    return _conversions.get(id(code))


def reason_to_skip(function: types.FunctionType) -> str:
    """Why a function is run as it is, or nothing if it is to be converted."""
    if getattr(function, NOT_TO_STATIC, False) or layers.is_marked_not_to_static(function):
        return "marked not_to_static"
    module = function.__globals__.get("__name__")
    if user_code.ignored and user_code.is_within(module or "", user_code.ignored):
        return "its module is ignored"
    if user_code.is_converted(module):
        return ""
    # A library's decorator is converted so that the call inside it is.
    wrapped = getattr(function, "__wrapped__", None)
    ours = (module or "").partition(".")[0] == "dy2st"
    return "" if is_convertible(wrapped) and not ours else LIBRARY_CODE


def is_convertible(function: Any) -> bool:
    return type(function) is types.FunctionType and not reason_to_skip(function)


def convert(function: types.FunctionType) -> transformers.Converted:
    """Raises `transformers.SourceUnavailable` where there is no source to convert."""
    try:
        converted = transformers.convert(function)
    except transformers.TooDeep as error:
        raise ConversionError(
            str(error),
            "Move the inner part into a function of its own.",
            [Site(Location(error.filename, error.line))],
        ) from None
    if conversion_of(converted.code) is None:
        _register(converted)
        logs.note("converted %s", function.__qualname__)
    return converted


def inverted_generator(generator: types.FunctionType) -> transformers.Converted | None:
    """Of a generator function that is converted already."""
    around = conversion_of(generator.__code__)
    inverted = around and around.inverted(generator.__code__)
    if inverted and conversion_of(inverted.code) is None:
        _register(inverted)
    return inverted


def _register(converted: transformers.Converted) -> None:
    pending = [converted.code]
    while pending:
        _conversions[id(code := pending.pop())] = converted
        pending += [one for one in code.co_consts if isinstance(one, types.CodeType)]

"""Which functions are converted, and the way from a function to its converted code."""

from __future__ import annotations

import functools
import types
import weakref
from typing import TypeGuard

from ... import transformers
from ...bridge import layers
from ...errors import ConversionError, Location, Site
from ...user_code import is_library, is_within
from . import logs

NOT_TO_STATIC = "_dy2st_not_to_static"
LIBRARY_CODE = "library code"

ignored: set[str] = set()  # the modules given to `ignore_module`

_logged = weakref.WeakSet[transformers.Converted]()


@functools.cache
def is_converted_module(module: str | None) -> bool:
    """True if a module's functions are converted, unless `ignore_module` has named it."""
    return not is_library(module) or is_within(module or "", layers.CONVERTED_MODULES)


def reason_to_skip(function: types.FunctionType) -> str:
    """Why a function runs unconverted, or an empty string if it is to be converted."""
    if getattr(function, NOT_TO_STATIC, False) or layers.is_marked_not_to_static(function):
        return "marked not_to_static"
    module = function.__globals__.get("__name__")
    if ignored and is_within(module or "", ignored):
        return "its module is ignored"
    if is_converted_module(module):
        return ""
    # A library's decorator is converted so that the call inside it is.
    wrapped = getattr(function, "__wrapped__", None)
    ours = (module or "").partition(".")[0] == "dy2st"
    return "" if is_convertible(wrapped) and not ours else LIBRARY_CODE


def is_convertible(function: object) -> TypeGuard[types.FunctionType]:
    return type(function) is types.FunctionType and not reason_to_skip(function)


def convert(function: types.FunctionType) -> transformers.Converted:
    """Convert a function, or raise `transformers.SourceUnavailable` if it has no source."""
    try:
        converted = transformers.convert(function)
    except transformers.TooDeep as error:
        raise ConversionError(
            str(error),
            "Move the inner part into a function of its own.",
            [Site(Location(error.filename, error.line))],
        ) from None
    if converted not in _logged:
        _logged.add(converted)
        logs.note("converted %s", function.__qualname__)
    return converted


def inverted_generator(generator: types.FunctionType) -> transformers.Converted | None:
    """Rewrite a converted generator to call a consumer at each `yield`. None if it cannot be."""
    around = transformers.conversion_of(generator.__code__)
    return around and around.inverted(generator.__code__)

"""`eval` and `exec`, whose code is not converted, and so reads variables without an operator."""

from __future__ import annotations

import builtins
import sys
import types
from typing import Any

from ... import transformers
from ...errors import user_location
from ..capture.environment import captured
from ..state.caveats import warn
from ..state.places import Item
from ..state.trace import Retrace, running


def evaluated(builtin: str, source: Any, *scopes: Any) -> object:
    """Guard all that a source can reach by name, and hand it on to `eval` or `exec`."""
    if running() is None:
        return source
    if not scopes:
        scopes = sys._getframe(1).f_globals, sys._getframe(1).f_locals
        captured().add_root(scopes[0], "")
    if captured().has(scopes[0]) and isinstance(scopes[0], dict):
        if "__builtins__" not in (given := captured().copies.as_given(scopes[0])):
            given["__builtins__"] = vars(builtins)  # Python is about to, behind the guard's back.
            raise Retrace
    if builtin == "exec":
        warn(user_location(), "`exec` runs while tracing, and later calls do not repeat its writes")
    code = source
    if not isinstance(code, types.CodeType):
        code = compile(source.lstrip() if builtin == "eval" else source, "<string>", builtin)
    names = dict.fromkeys(name for one in transformers.walk_code(code) for name in one.co_names)
    for scope in scopes:
        if isinstance(scope, dict):
            captured().guard_reachable(*(captured().expose(Item(scope, name)) for name in names))
        elif scope is not None:
            captured().guard_reachable(*map(scope.get, names))
    return source

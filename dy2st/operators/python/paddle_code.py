"""Paddle's own Python functions, where running them as they are does not give a graph.

They compare and loop over sizes, for which they get -1, and some test the values of tensors. Such a
function is converted like one of the user's, along the branch that eager mode takes. That is slow,
so it is the second try.
"""

from __future__ import annotations

import ast
import functools
import os
import traceback
import types
from collections.abc import Callable
from typing import TypeGuard

import paddle

from ... import transformers
from ...errors import ConversionError, Location, Site, is_users, parts_of
from ...user_code import is_within
from ..capture.environment import captured
from ..state import logs
from ..state.registry import REGISTRY, Function, Kind
from ..state.trace import current
from ..tensors.eager_errors import COMPUTING_MODULES

_HOME = os.path.dirname(paddle.__file__) + os.sep
# The refusals from here are about a call's arguments, and have remedies that suit any caller.
_ABOUT_CALLS = tuple(
    f"dy2st.operators.{name}"
    for name in "overrides tensors.dispatch tensors.inplace tensors.shape_inference".split()
)
_REMEDY = (
    "The limit is in Paddle's code, not in yours. A fixed size for a dimension, or a Python number "
    "for a run-time one, may avoid it. Otherwise write the step with other functions, or do it in "
    "`dy2st.in_python`."
)


def converted(function: types.FunctionType) -> Function:
    """Convert one of Paddle's functions. Those that it calls are first tried as they are."""
    captured().capture_function(function)
    return current().bind(transformers.convert(function, _drop_locals), function)


def _drop_locals(tree: ast.AST) -> None:
    """Cut `**locals()` from `LayerHelper(...)`: no branch of a function with it could be staged.

    Only the code for Paddle's old IR reads what the helper is given.
    """
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "LayerHelper":
            node.keywords = [keyword for keyword in node.keywords if keyword.arg]


def second_try(target: Function) -> Callable[[ConversionError], Function]:
    """Prepare for a call of `target` that may be refused.

    The result takes that refusal, drops the ops that the call had made, and gives a function to
    call instead, which raises the refusal if it does no better.
    """
    function = target.__func__ if isinstance(target, types.MethodType) else target
    if not _only_computes(function):
        return _give_up
    recorder = current().recorder
    recorder.flush()
    start = len(recorder.block.ops)

    def call(refusal: ConversionError, /, *args: object, **kwargs: object) -> object:
        owner = [target.__self__] if isinstance(target, types.MethodType) else []
        _drop_ops_from(start)
        try:
            return converted(function)(*owner, *args, **kwargs)
        except (
            ConversionError,
            transformers.SourceUnavailable,
            AttributeError,
            TypeError,
        ) as error:
            _drop_ops_from(start)  # The last two: eager's branch may use what a graph value lacks.
            logs.note("converting Paddle's `%s` does not help: %r", function.__name__, error)
        raise refusal

    return lambda refusal: functools.partial(call, refusal)


def _only_computes(function: object) -> TypeGuard[types.FunctionType]:
    """True for a function whose only traces are its ops, unless an override has taken its place."""
    return (
        type(function) is types.FunctionType
        and is_within(function.__module__, COMPUTING_MODULES)
        and is_within(function.__globals__["__name__"], ("paddle",))
        and not any(REGISTRY.find(function, kind) for kind in Kind)
    )


def _give_up(refusal: ConversionError) -> Function:
    raise refusal


def _drop_ops_from(start: int) -> None:
    recorder = current().recorder
    recorder.flush()
    del recorder.block.ops[start:]


def attributed(refusal: ConversionError) -> ConversionError:
    """Reword a refusal of code that is Paddle's, and that the user can therefore not rewrite."""
    inside: list[tuple[types.FrameType, int]] = []
    caller: list[Site] = []
    for frame, line in traceback.walk_tb(refusal.__traceback__):
        if is_users(frame):
            inside, caller = [], [Site(Location(frame.f_code.co_filename, line))]
        elif frame.f_code.co_filename.startswith(_HOME):
            inside.append((frame, line))
        is_about_call = is_within(frame.f_globals["__name__"], _ABOUT_CALLS)
    parts = parts_of(refusal)
    own = [site for site in parts.sites if site.location and site.location[0].startswith(_HOME)]
    if not own and (not inside or is_about_call or not parts.is_at_caller):
        return refusal
    own = own or [Site(Location(inside[-1][0].f_code.co_filename, inside[-1][1]))]
    users = [site for site in parts.sites if site not in own] or caller
    sites = [*users, *(site._replace(note=site.note or "in Paddle") for site in own)]
    reworded = ConversionError(f"in Paddle's own code, {parts.rule}", _REMEDY, sites)
    return reworded.with_traceback(refusal.__traceback__)

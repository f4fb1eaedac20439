"""The truth of a value, known now or only at run time."""

from __future__ import annotations

from ...errors import ConversionError
from .. import tensors
from ..capture import lookups
from ..staging import choice
from ..state.conversions import is_convertible
from ..state.graph_value import Predicate
from ..state.trace import running
from ..tensors import Boolean
from . import calls, containers


def truth_of(value: object) -> Predicate:
    """Take a value's truth: a Python bool, or a bool graph value of one element."""
    if type(value) is bool:
        return value
    trace = running()
    if trace is None or value is None:
        return bool(value)
    if tensors.is_staged(value):
        return tensors.predicate(value)
    if type(value) is choice.Choice:
        return truth_of(value.apply(as_bool))
    if is_convertible(method := calls.special_method(type(value), "__bool__")):
        return truth_of(calls.callee(method)(value))
    if not hasattr(type(value), "__bool__") or isinstance(value, containers.Indexed):
        if hasattr(type(value), "__len__"):
            return truth_of(containers.length(value) > 0)
    lookups.guard_whole(value)
    return bool(value)


def as_bool(value: object) -> Boolean:
    """`bool(value)`: a Python bool, or a graph scalar that behaves as one."""
    holds = truth_of(value)
    return holds if type(holds) is bool else tensors.scalar(holds, bool)


def not_(value: object) -> Boolean:
    return tensors.negation(truth_of(value))


def truth(value: object) -> bool:
    """Take the truth of a test whose statement has to stay in Python, and refuse a staged one."""
    holds = truth_of(value)
    if type(holds) is not bool:
        raise ConversionError(
            "this test depends on a tensor, but its statement cannot become part of a graph",
            "A tensor can steer a generator only if one loop takes all its items and it yields "
            "outside `try` and `with`. It cannot steer a function that uses `locals` or `eval`.",
        )
    return holds

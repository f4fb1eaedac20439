"""`and`, `or`, comparisons and `assert`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ...errors import ConversionError
from .. import tensors
from ..capture import lookups
from ..capture.environment import captured
from ..staging import choice, dynamic_lists
from ..staging.cond import Thunk
from ..state.conversions import is_convertible
from ..state.places import class_attribute
from ..state.pytree import is_immutable, leaves
from ..state.sentinels import Poison
from ..state.trace import current, running
from ..tensors import Boolean
from ..tensors.values import TENSORS
from . import arithmetic, calls, comprehensions, containers, control_flow, sequences, truthiness


def and_(first: object, *rest: Thunk) -> object:
    for position, operand in enumerate(rest):
        if (holds := truthiness.truth_of(first)) is not True:
            others = rest[position + 1 :]
            return control_flow.choose(holds, lambda: and_(operand(), *others), lambda: first)  # noqa: B023
        first = operand()
    return first


def or_(first: object, *rest: Thunk) -> object:
    for position, operand in enumerate(rest):
        if (holds := truthiness.truth_of(first)) is not False:
            others = rest[position + 1 :]
            return control_flow.choose(holds, lambda: first, lambda: or_(operand(), *others))  # noqa: B023
        first = operand()
    return first


def all_(first: object, *rest: Thunk) -> Boolean:
    """Evaluate an `and` of which only the truth is used. Its `if`s follow each other, unnested."""
    holds = truthiness.as_bool(first)
    for operand in rest:
        holds = control_flow.choose(
            holds, functools.partial(_truth_of_call, operand), lambda: False
        )
    return holds


def any_(first: object, *rest: Thunk) -> Boolean:
    """Evaluate an `or` of which only the truth is used."""
    holds = truthiness.as_bool(first)
    for operand in rest:
        holds = control_flow.choose(holds, lambda: True, functools.partial(_truth_of_call, operand))
    return holds


def _truth_of_call(operand: Thunk) -> Boolean:
    return truthiness.as_bool(operand())


def assert_(test: object, message: Thunk | None = None) -> None:
    def fail() -> None:
        raise AssertionError(message()) if message else AssertionError()

    control_flow.choose(test, None, fail)


def compare(left: object, how: str, right: object) -> object:
    if how in _ORDERINGS:
        return arithmetic.binary(left, _ORDERINGS[how], right)
    if running() is None:
        return _UNTRACED[how](left, right)
    return _TRACED[how](left, right)


def _identical(left: object, right: object) -> object:
    for one, other in ((left, right), (right, left)):
        if type(one) is Poison:
            one.refuse()
        if type(one) is choice.Choice and one is not other:
            if other is None:
                return one.satisfies(lambda option: option is None)
            return one.apply(functools.partial(_identical, other))
        if isinstance(one, tensors.Scalar) and type(other) is one.kind:
            return one == other
    trace = current()
    if isinstance(left, TENSORS) and isinstance(right, TENSORS):
        inputs = [captured().inputs.of(one) for one in (left, right)]
        if inputs[0] and inputs[1] and inputs[0] is not inputs[1]:
            return captured().inputs.compare(inputs[0], inputs[1])
        first, second = trace.recorder.var(left), trace.recorder.var(right)
        if first is not second and (trace.is_merged(first) or trace.is_merged(second)):
            raise ConversionError(
                "a tensor decides whether these two tensors are the same object",
                "Keep a flag that says which was chosen, and test that.",
            )
        return first is second
    return captured().compare_identity(left, right)


def _equality(how: Callable[[object, object], object], left: object, right: object) -> object:
    if is_immutable(left) and is_immutable(right):
        return how(left, right)
    if type(left) is choice.Choice:
        return left.apply(lambda option: _equality(how, option, right))
    if type(right) is choice.Choice:
        return right.apply(lambda option: _equality(how, left, option))
    if isinstance(left, tensors.Scalar) and left.positive and type(right) is int and right <= 0:
        return how(1, 0)
    if tensors.is_staged(left) or tensors.is_staged(right):
        return how(left, right)
    if isinstance(left, (list, tuple)) and isinstance(right, (list, tuple)):
        if _has_graph_values(left) or _has_graph_values(right):
            equal = _sequences_equal(left, right)
            return equal if how is operator.eq else truthiness.not_(equal)
    if is_convertible(method := calls.special_method(type(left), f"__{how.__name__}__")):
        if (answer := calls.callee(method)(left, right)) is not NotImplemented:
            return answer
    for one in (left, right):
        by_identity = class_attribute(type(one), "__eq__") is vars(object)["__eq__"]
        (captured().guard_identity if by_identity else captured().guard_reachable)(one)
    return how(left, right)


def _has_graph_values(sequence: object) -> bool:
    segments = (dynamic_lists.Segment, dynamic_lists.PoisonSegment)
    return any(tensors.is_staged(leaf) or isinstance(leaf, segments) for leaf in leaves(sequence))


def _sequences_equal(left: Sequence[object], right: Sequence[object]) -> Boolean:
    if isinstance(left, list) != isinstance(right, list):
        return False

    def items_match() -> Boolean:
        pairs = sequences.zipped(left, right)
        return sequences.every(comprehensions.each(pairs, lambda pair: matches(*pair)))

    return all_(containers.length(left) == containers.length(right), items_match)


def matches(item: object, wanted: object) -> object:
    """Compare as `in` and `list.index` do: by identity, and then by equality."""
    return item is wanted or _equality(operator.eq, item, wanted)


def _contained(item: object, container: object) -> object:
    container = choice.only_option(container, "look in")
    if is_convertible(method := calls.special_method(type(container), "__contains__")):
        return truthiness.as_bool(calls.callee(method)(container, item))
    return builtin_contains(container, item)


def builtin_contains(container: Any, item: object) -> object:
    if isinstance(container, dict):
        return containers.is_present(containers.lookup(container, item))
    if (answer := lookups.contains(container, item)) is not None:
        return answer
    lookups.guard_whole(container)
    if tensors.is_staged(container):
        if isinstance(container, tensors.Array) or len(container.shape) == 1:
            return truthiness.as_bool(operator.eq(container, item).any())
    elif isinstance(container, (str, bytes)):
        return operator.contains(container, item)
    elif is_immutable(item) and not isinstance(container, (list, tuple, containers.Indexed)):
        if hasattr(type(container), "__contains__"):
            return item in container
    elif isinstance(container, (set, frozenset)) and not isinstance(item, tensors.Scalar):
        captured().guard_identity(item)
        return item in container
    return sequences.some(comprehensions.each(container, lambda other: matches(other, item)))


_ORDERINGS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_UNTRACED: dict[str, Callable[[Any, Any], object]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "is": operator.is_,
    "is not": operator.is_not,
    "in": lambda item, container: item in container,
    "not in": lambda item, container: item not in container,
}
_TRACED: dict[str, Callable[[object, object], object]] = {
    "==": functools.partial(_equality, operator.eq),
    "!=": functools.partial(_equality, operator.ne),
    "is": _identical,
    "is not": lambda left, right: truthiness.not_(_identical(left, right)),
    "in": _contained,
    "not in": lambda item, container: truthiness.not_(_contained(item, container)),
}

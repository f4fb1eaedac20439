"""Complex tensors, each held as a real one with a last axis of 2."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Container, Iterable

import numpy as np

from ...graph.lower.decompose import Rule, Value
from ...graph.lower.decompose.arrays import (
    Integers,
    broadcast,
    expand,
    flatten,
    reduce,
    shape_of,
    stack,
    take,
    unsqueeze,
    vector,
)
from ...graph.lower.decompose.builder import Attrs
from ...graph.lower.decompose.registry import Lowered, RuleFunction
from ...graph.lower.decompose.rules.arithmetic import repeated
from ...ir import TensorType, dtypes
from ...ir.constants import Array
from ..builder import Builder
from ..registry import COMPLEX_RULES, RULES, lowers_complex
from ..schemas import real_dtype

_Part = Callable[[Builder, Value], Value]


def _part_of(part: _Part, graph: Builder, x: Lowered) -> Lowered:
    return [part(graph, one) for one in x] if isinstance(x, list) else x and part(graph, x)


def _apply(rule: Rule, graph: Builder, operands: Iterable[Lowered], attrs: Attrs) -> list[Value]:
    """What a rule for real tensors gives for its first output, which may be a list."""
    if isinstance(result := attrs.get("result"), TensorType):
        attrs = {**attrs, "result": TensorType(real_dtype(result.dtype), result.shape)}
    made = rule.function(graph, *operands, **attrs)
    assert isinstance(made, Value | list)
    return made if isinstance(made, list) else [made]


def _partwise(
    positions: Container[int], rule: Rule, graph: Builder, *operands: Lowered, **attrs: object
) -> list[Value]:
    """An op that is linear in the operands at those positions treats their two parts alike."""

    def results(part: _Part) -> list[Value]:
        parts = (_part_of(part, graph, x) if i in positions else x for i, x in enumerate(operands))
        return _apply(rule, graph, parts, attrs)

    return [stack(pair, -1) for pair in zip(results(real), results(imag), strict=True)]


def _product(rule: Rule, graph: Builder, *operands: Value | list[Value], **attrs: object) -> Value:
    """An op that is linear in each operand alone gives a term for each choice of their parts."""
    listed = operands[0] if isinstance(operands[0], list) else None
    factors = listed or [x for x in operands if isinstance(x, Value)]
    if len(factors) == 1:
        return _partwise([0], rule, graph, *operands, **attrs)[0]
    terms: tuple[list[Value], list[Value]] = [], []
    for choice in itertools.product((0, 1), repeat=len(factors)):
        parts = [take(x, part, -1) for x, part in zip(factors, choice, strict=True)]
        [term] = _apply(rule, graph, [parts] if listed else parts, attrs)
        squares, part = divmod(sum(choice), 2)  # of i
        terms[part].append(-term if squares % 2 else term)
    return stack([functools.reduce(graph.Add, one) for one in terms], -1)


def _of_shape(rule: Rule, graph: Builder, x: Value, **attrs: object) -> list[Value]:
    return _apply(rule, graph, [real(graph, x)], attrs)


def _filled(rule: Rule, graph: Builder, *operands: Lowered, **attrs: object) -> Value:
    return unsqueeze(_apply(rule, graph, operands, attrs)[0], -1) * [1, 0]


def _derive(names: str, adapter: RuleFunction) -> None:
    for name in (f"pd_op.{name}" for name in names.split()):
        COMPLEX_RULES[name] = RULES[name]._replace(function=functools.partial(adapter, RULES[name]))


_derive(
    """add_n concat cumsum expand flatten flip frame gather gather_nd index_select mean overlap_add
    reshape roll slice split squeeze stack strided_slice sum tile transpose unbind
    unsqueeze""",
    functools.partial(_partwise, [0]),
)
_derive("set_value_with_tensor", functools.partial(_partwise, [0, 1]))
_derive("where", functools.partial(_partwise, [1, 2]))
_derive("einsum matmul", _product)
_derive("numel shape64", _of_shape)
_derive("empty full", _filled)


@lowers_complex("pd_op.full_with_tensor")
def full_with_tensor(graph: Builder, value: Value, shape: Integers) -> Value:
    """The value is real if it has one element."""
    pair = flatten(value) * ([1, 1] if value.shape[-1:] == (2,) else [1, 0])
    return expand(pair, [vector(graph, shape), 2])


@lowers_complex("pd_op.full_like")
def full_like(graph: Builder, x: Value, value: Value, *, result: TensorType) -> Value:
    filled = full_with_tensor(graph, value, shape_of(x, 0, len(result.shape)))
    return filled if dtypes.is_complex(result.dtype) else real(graph, filled)


@lowers_complex("constant")
def constant(graph: Builder, *, value: Array) -> Value:
    return graph.constant(np.stack([value.real, value.imag], -1))


@lowers_complex("pd_op.as_real", "pd_op.as_complex", "pd_op.assign", "detach")
def same(graph: Builder, x: Value) -> Value:
    return x


@lowers_complex("pd_op.cast")
def cast(graph: Builder, x: Value, *, result: TensorType) -> Value:
    if x.rank == len(result.shape):
        return unsqueeze(x.to(real_dtype(result.dtype)), -1) * [1, 0]
    if result.dtype == "bool":
        return abs_(graph, x)
    return x if dtypes.is_complex(result.dtype) else real(graph, x)


@lowers_complex("pd_op.complex")
def complex_(graph: Builder, real: Value, imag: Value) -> Value:
    return stack(broadcast([real, imag]), -1)


@lowers_complex("pd_op.real")
def real(graph: Builder, x: Value) -> Value:
    return take(x, 0, -1)


@lowers_complex("pd_op.imag")
def imag(graph: Builder, x: Value) -> Value:
    return take(x, 1, -1)


@lowers_complex("pd_op.conj")
def conj(graph: Builder, x: Value) -> Value:
    return x * [1, -1]


@lowers_complex("pd_op.abs")
def abs_(graph: Builder, x: Value) -> Value:
    return reduce("ReduceL2", x, [-1])


@lowers_complex("pd_op.angle")
def angle(graph: Builder, x: Value) -> Value:
    return graph.Atan2(imag(graph, x), real(graph, x))


@lowers_complex("pd_op.add")
def add(graph: Builder, x: Value, y: Value) -> Value:
    return x + y


@lowers_complex("pd_op.subtract")
def subtract(graph: Builder, x: Value, y: Value) -> Value:
    return x - y


@lowers_complex("pd_op.multiply")
def multiply(graph: Builder, x: Value, y: Value) -> Value:
    return x * take(y, [0], -1) + take(conj(graph, x), [1, 0], -1) * take(y, [1], -1)


@lowers_complex("pd_op.divide")
def divide(graph: Builder, x: Value, y: Value) -> Value:
    return multiply(graph, x, conj(graph, y)) / reduce("ReduceSumSquare", y, [-1], True)


@lowers_complex("pd_op.scale")
def scale(graph: Builder, x: Value, factor: Value, *, bias: float, bias_after_scale: bool) -> Value:
    factor, offset = factor.to(x.dtype), [bias, 0]
    return x * factor + offset if bias_after_scale else (x + offset) * factor


@lowers_complex("pd_op.exp")
def exp(graph: Builder, x: Value) -> Value:
    return _polar(graph, graph.Exp(real(graph, x)), imag(graph, x))


@lowers_complex("pd_op.pow")
def power(graph: Builder, x: Value, *, y: float) -> Value:
    if y >= 1 and y % 1 == 0:
        return repeated(functools.partial(multiply, graph), x, int(y))
    return _polar(graph, graph.Pow(abs_(graph, x), y), angle(graph, x) * y)


def _polar(graph: Builder, radius: Value, turn: Value) -> Value:
    return stack([radius * graph.Cos(turn), radius * graph.Sin(turn)], -1)

"""Complex tensors, each held as a real one with a last axis of 2."""

from __future__ import annotations

import functools

import numpy as np

from ...graph.lower.decompose import Rule, Value
from ...graph.lower.decompose.arrays import broadcast, reduce, stack, take, unsqueeze
from ...graph.lower.decompose.registry import Lowered
from ...ir import TensorType, dtypes
from ...ir.constants import Array
from ..builder import Builder
from ..registry import COMPLEX_RULES, RULES, lowers_complex
from ..schemas import real_dtype

# Ops that are linear in their first operand, and so treat its two parts alike.
_LINEAR = """concat expand flatten flip gather mean reshape roll slice squeeze stack strided_slice
    sum transpose unsqueeze""".split()


def _partwise(
    rule: Rule, graph: Builder, x: Value | list[Value], *operands: Lowered, **attrs: object
) -> Value:
    if isinstance(result := attrs.get("result"), TensorType):
        attrs["result"] = TensorType(real_dtype(result.dtype), result.shape)
    parts = (
        [part(graph, one) for one in x] if isinstance(x, list) else part(graph, x)
        for part in (real, imag)
    )
    results = [rule.function(graph, part, *operands, **attrs) for part in parts]
    return stack([y for y in results if isinstance(y, Value)], -1)


for _name in _LINEAR:
    _rule = RULES[f"pd_op.{_name}"]
    COMPLEX_RULES[f"pd_op.{_name}"] = _rule._replace(function=functools.partial(_partwise, _rule))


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

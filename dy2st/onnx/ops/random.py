"""Random numbers. They have Paddle's distributions, but come from the runtime's generator."""

from __future__ import annotations

from ...graph.lower.decompose import Value, arrays
from ...graph.lower.decompose.arrays import Integers, number, scalar, shape_of
from ...graph.lower.decompose.rules import activations
from ...ir import TensorType
from ..builder import Builder, builder_of
from ..idioms import top
from ..registry import lowers
from ..schemas import element_type


def _draw(graph: Builder, kind: str, shape: Integers, dtype: str = "float32") -> Value:
    dtype = dtype if dtype == "float64" else "float32"
    like = arrays.full(graph, shape, 0, dtype)
    return graph.node(f"Random{kind}Like", like, dtype=element_type(dtype))[0]


def _uniform_like(x: Value) -> Value:
    return _draw(builder_of(x), "Uniform", shape_of(x), x.dtype)


def _exponential_like(x: Value) -> Value:
    return -x.graph.Log(1 - _uniform_like(x))


@lowers("pd_op.uniform")
def uniform(
    graph: Builder, shape: Integers, low: Value, high: Value, *, result: TensorType
) -> Value:
    unit = _draw(graph, "Uniform", shape, result.dtype)
    low, high = (scalar(bound.to(unit.dtype)) for bound in (low, high))
    return unit * (high - low) + low


@lowers("pd_op.uniform_inplace")
def uniform_inplace(graph: Builder, x: Value, *, min: float, max: float) -> Value:
    return _uniform_like(x) * (max - min) + min


@lowers("pd_op.gaussian")
def gaussian(
    graph: Builder, shape: Integers, *, mean: float, std: float, result: TensorType
) -> Value:
    return _draw(graph, "Normal", shape, result.dtype) * std + mean


@lowers("pd_op.gaussian_inplace")
def gaussian_inplace(graph: Builder, x: Value, *, mean: float, std: float) -> Value:
    return _draw(graph, "Normal", shape_of(x), x.dtype) * std + mean


@lowers("pd_op.exponential")
def exponential(graph: Builder, x: Value, *, lam: float) -> Value:
    return _exponential_like(x) / lam


@lowers("pd_op.randint")
def randint(graph: Builder, shape: Integers, *, low: int, high: int) -> Value:
    return (_draw(graph, "Uniform", shape, "float64") * (high - low)).to("int64") + low


@lowers("pd_op.randperm")
def randperm(graph: Builder, *, n: int) -> Value:
    return top(graph, _draw(graph, "Uniform", [n], "float64"), n)[1]


@lowers("pd_op.bernoulli")
def bernoulli(graph: Builder, x: Value) -> Value:
    unit = _uniform_like(x)
    return unit < x.to(unit.dtype)


@lowers("pd_op.multinomial")
def multinomial(graph: Builder, x: Value, samples: Value, *, replacement: bool) -> Value:
    x = x.to("float64")
    if not replacement:  # The first exponential clocks to ring, at these rates.
        return top(graph, x / (_exponential_like(x) + 1e-300), samples)[1]
    edges = graph.CumSum(x, -1)
    unit = _draw(graph, "Uniform", [shape_of(x, 0, -1), samples], "float64")
    draws = arrays.unsqueeze(unit * arrays.take(edges, [-1], -1), -1)
    return arrays.total((arrays.unsqueeze(edges, -2) <= draws).to("int64"), [-1])


@lowers("pd_op.gumbel_softmax")
def gumbel_softmax(graph: Builder, x: Value, *, temperature: float, hard: bool, axis: int) -> Value:
    noisy = (x - graph.Log(_exponential_like(x) + 1e-20).to(x.dtype)) / temperature
    if hard:
        return graph.Equal(graph.ArgMax(noisy, axis=axis), arrays.positions(x, axis))
    return graph.Softmax(noisy, axis=axis)


@lowers("pd_op.dropout")
def dropout(
    graph: Builder, x: Value, seed: Value | None, p: Value, *, is_test: bool, mode: str
) -> tuple[Value, Value]:
    upscale, keep = mode == "upscale_in_train", 1 - scalar(p.to("float32"))
    if is_test or number(keep) == 1:
        return activations.dropout(graph, x, seed, p, is_test=True, mode=mode)
    mask = _draw(graph, "Uniform", shape_of(x)) < keep
    return graph.Where(mask, x / keep.to(x.dtype) if upscale else x, 0), mask


@lowers("pd_op.rrelu")
def rrelu(graph: Builder, x: Value, *, lower: float, upper: float, is_test: bool) -> Value:
    slope = (
        (lower + upper) / 2
        if is_test
        else uniform_inplace(graph, x, min=lower, max=upper).to(x.dtype)
    )
    return graph.Where(x < 0, x * slope, x)

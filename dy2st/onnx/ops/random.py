"""Random numbers. They have Paddle's distributions, but come from the runtime's generator.

ONNX Runtime seeds a node from the process and the node's index, which starts again in each subgraph
and session. So nodes without a `seed` repeat each other, and one with a `seed` repeats in every
process. Each number here is the sum of one of each kind, modulo 1, which does neither.
"""

from __future__ import annotations

import math
import secrets

import paddle

from ...graph.lower.decompose import Unsupported, Value, arrays
from ...graph.lower.decompose.arrays import Integers, number, scalar, shape_of
from ...graph.lower.decompose.rules import activations
from ...ir import TensorType
from ..builder import Builder, builder_of
from ..idioms import top
from ..registry import lowers
from ..schemas import element_type

_SEEDS = 2**24  # A seed is a float32.


def _uniform(graph: Builder, shape: Integers, dtype: str = "float32", seed: int = 0) -> Value:
    dtype = dtype if dtype == "float64" else "float32"
    if seed:
        return graph.constant(paddle.uniform(_fixed(graph, shape), dtype, 0, 1, seed).numpy())
    like, kind = arrays.full(graph, shape, 0, dtype), element_type(dtype)
    own = graph.RandomUniformLike(like, dtype=kind, seed=float(secrets.randbelow(_SEEDS)))
    both = own + graph.RandomUniformLike(like, dtype=kind)
    return both - graph.Floor(both)


def _normal(graph: Builder, shape: Integers, dtype: str, seed: int) -> Value:
    """The transform of Box and Muller."""
    if seed:
        dtype = dtype if dtype == "float64" else "float32"
        draws = paddle.tensor.random.gaussian(_fixed(graph, shape), seed=seed, dtype=dtype)
        return graph.constant(draws.numpy())
    radius = graph.Sqrt(-2 * graph.Log(1 - _uniform(graph, shape, dtype)))
    return radius * graph.Sin(2 * math.pi * _uniform(graph, shape, dtype))


def _fixed(graph: Builder, shape: Integers) -> list[int]:
    """The shape of an op with a seed of its own, which gives the same numbers on every call."""
    if arrays.vector(graph, shape).constant is None:
        raise Unsupported("with a `seed`, and a shape known only at run time")
    return arrays.integers(graph, shape)


def _uniform_like(x: Value, seed: int = 0) -> Value:
    return _uniform(builder_of(x), shape_of(x), x.dtype, seed)


def _exponential_like(x: Value) -> Value:
    return -x.graph.Log(1 - _uniform_like(x))


@lowers("pd_op.uniform")
def uniform(
    graph: Builder, shape: Integers, low: Value, high: Value, *, seed: int, result: TensorType
) -> Value:
    unit = _uniform(graph, shape, result.dtype, seed)
    low, high = (scalar(bound.to(unit.dtype)) for bound in (low, high))
    return unit * (high - low) + low


@lowers("pd_op.uniform_inplace")
def uniform_inplace(graph: Builder, x: Value, *, min: float, max: float, seed: int = 0) -> Value:
    return _uniform_like(x, seed) * (max - min) + min


@lowers("pd_op.gaussian")
def gaussian(
    graph: Builder, shape: Integers, *, mean: float, std: float, seed: int, result: TensorType
) -> Value:
    return _normal(graph, shape, result.dtype, seed) * std + mean


@lowers("pd_op.gaussian_inplace")
def gaussian_inplace(graph: Builder, x: Value, *, mean: float, std: float, seed: int) -> Value:
    return _normal(graph, shape_of(x), x.dtype, seed) * std + mean


@lowers("pd_op.exponential")
def exponential(graph: Builder, x: Value, *, lam: float) -> Value:
    return _exponential_like(x) / lam


@lowers("pd_op.randint")
def randint(graph: Builder, shape: Integers, *, low: int, high: int) -> Value:
    return (_uniform(graph, shape, "float64") * (high - low)).to("int64") + low


@lowers("pd_op.randperm")
def randperm(graph: Builder, *, n: int) -> Value:
    return top(graph, _uniform(graph, [n], "float64"), n)[1]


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
    unit = _uniform(graph, [shape_of(x, 0, -1), samples], "float64")
    return graph.SearchSorted(edges, unit * arrays.take(edges, [-1], -1), right=True)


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
    mask = _uniform(graph, shape_of(x)) < keep
    return graph.Where(mask, x / keep.to(x.dtype) if upscale else x, 0), mask


@lowers("pd_op.rrelu")
def rrelu(graph: Builder, x: Value, *, lower: float, upper: float, is_test: bool) -> Value:
    slope = (
        (lower + upper) / 2
        if is_test
        else uniform_inplace(graph, x, min=lower, max=upper).to(x.dtype)
    )
    return graph.Where(x < 0, x * slope, x)

"""What a row of the op table is, and how its samples become graphs and expected results."""

import dataclasses
import warnings
from typing import NamedTuple

import numpy as np
import paddle

from dy2st.bridge.recorder import recording
from dy2st.graph.autodiff import expand_gradients
from dy2st.graph.functionalize import functionalize
from dy2st.graph.tuning import PORTABLE
from dy2st.ir import Block, Graph, Input, TensorType, Var
from dy2st.operators.tensors import eager_behaviour

FLOATS = ("float16", "float32", "float64")
DTYPES = (*FLOATS, "bool", "int32", "int64")
TOLERANCES = {"float16": 2e-2, "float32": 2e-5, "float64": 1e-9}


@dataclasses.dataclass
class Row:
    """Samples for one op.

    A sample has an entry for each argument of `function`. A tuple is the shape of random values
    of both signs, and a list holds values. Both take each of `dtypes` in turn, where eager Paddle
    has a kernel for it. An array is passed as it is.
    """

    op: str
    function: object
    samples: tuple
    dtypes: tuple = DTYPES
    tolerance: float = 0.0  # for every dtype whose own is tighter
    any_size: bool = True  # also try float32, or the first dtype, with unknown dimensions
    native: bool = True  # whether native code takes this form of an op that has a shared rule
    fails: dict = dataclasses.field(default_factory=dict)  # in ONNX: text in a label -> reason


def row(op, function, *samples, **options):
    return Row(op, function, samples, **options)


def using(function, *arguments, **options):
    return lambda *tensors: function(*tensors, *arguments, **options)


def trace(function, arrays, *, any_size=False, tuning=PORTABLE):
    shapes = [[None if any_size and n > 1 else n for n in array.shape] for array in arrays]
    arguments = [
        Var(TensorType(array.dtype.name, tuple(shape)))
        for array, shape in zip(arrays, shapes, strict=True)
    ]
    graph = Graph(Block(arguments), [Input(f"x{i}") for i in range(len(arrays))])
    with recording(graph.body) as recorder, eager_behaviour():
        results = paddle.utils.flatten(function(*map(recorder.value, arguments)))
        graph.body.results = [recorder.var(result) for result in results]
    returned = len(graph.body.results)
    functionalize(graph)
    expand_gradients(graph, tuning)
    del graph.body.results[returned:]
    return graph


def materialize(entry, dtype, random):
    if isinstance(entry, np.ndarray):
        return entry
    if isinstance(entry, list):
        values = np.array(entry, "float64")
        return (values if dtype in FLOATS else np.nan_to_num(values, False, 1, 9, -9)).astype(dtype)
    if dtype in FLOATS:
        return np.array(random.standard_normal(entry) * 1.5, dtype)
    if dtype == "bool":
        return np.array(random.random(entry) < 0.5)
    return np.array(random.choice([-7, -4, -3, -2, -1, 1, 2, 3, 5, 8], entry), dtype)


def eager(function, arrays):
    """What Paddle gives, or None if it has no kernel for these dtypes or shapes."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = paddle.utils.flatten(function(*map(paddle.to_tensor, arrays)))
        return [result.numpy() for result in results]
    except Exception:
        return None


def compare(found, expected, tolerance):
    for got, want in zip(found, expected, strict=True):
        assert got.dtype == want.dtype, f"{got.dtype} for {want.dtype}"
        assert got.shape == want.shape, f"{got.shape} for {want.shape}"
        if want.dtype.name in FLOATS:
            slack = max(tolerance, TOLERANCES[want.dtype.name])
            np.testing.assert_allclose(got, want, rtol=slack, atol=slack)
        else:
            np.testing.assert_array_equal(got, want)


class Case(NamedTuple):
    """One sample of a row in one dtype, with eager's results."""

    row: Row
    number: int
    dtype: str
    any_size: bool
    arrays: list
    expected: list

    @property
    def label(self):
        return f"sample {self.number} {self.dtype}{' any size' * self.any_size}"


def cases(row, number, dtypes):
    """The cases of one sample, in those of `dtypes` that eager Paddle has a kernel for."""
    main = "float32" if "float32" in row.dtypes else row.dtypes[0]
    for dtype in dtypes:
        random = np.random.default_rng(number)
        arrays = [materialize(entry, dtype, random) for entry in row.samples[number]]
        if (expected := eager(row.function, arrays)) is not None:
            for any_size in [False, True][: 1 + (row.any_size and dtype == main)]:
                yield Case(row, number, dtype, any_size, arrays, expected)

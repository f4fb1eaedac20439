"""Run a row of the op table in eager Paddle and in ONNX Runtime, and list where they differ."""

import dataclasses
import warnings

import numpy as np
import onnx
import onnxruntime
import paddle

from dy2st.bridge.recorder import recording
from dy2st.graph.autodiff import expand_gradients
from dy2st.graph.functionalize import functionalize
from dy2st.ir import Block, Graph, Input, TensorType, Var
from dy2st.onnx import lower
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
    fails: dict = dataclasses.field(default_factory=dict)  # text in a case's label -> the reason


def row(op, function, *samples, **options):
    return Row(op, function, samples, **options)


def trace(function, arrays, *, any_size=False):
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
    expand_gradients(graph)
    del graph.body.results[returned:]
    return graph


def session(graph):
    """The graph's model, checked and loaded, as a function of arrays."""
    names = [one.name for one in graph.inputs]
    outputs = [f"y{i}" for i in range(len(graph.body.results))]
    model = lower(graph, input_names=names, output_names=outputs)
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    loaded = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda *arrays: loaded.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))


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


def differences(row):
    """The error of each failing case by its label, and the names of the ops that were lowered."""
    errors, lowered = {}, set()
    main = "float32" if "float32" in row.dtypes else row.dtypes[0]
    for number, sample in enumerate(row.samples):
        for dtype in row.dtypes:
            random = np.random.default_rng(number)
            arrays = [materialize(entry, dtype, random) for entry in sample]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected = eager(row.function, arrays)
                if expected is None:
                    continue
                for any_size in [False, True][: 1 + (row.any_size and dtype == main)]:
                    label = f"sample {number} {dtype}{' any size' * any_size}"
                    try:
                        graph = trace(row.function, arrays, any_size=any_size)
                        lowered |= {op.name.removesuffix("_") for op in graph.body.walk()}
                        compare(session(graph)(*arrays), expected, row.tolerance)
                    except Exception as error:
                        errors[label] = error
    return errors, lowered

"""Run a row of the op table in eager Paddle and in ONNX Runtime, and list where they differ."""

import warnings

import numpy as np
import onnx
import onnxruntime

from dy2st.onnx import lower
from tests.rows.cases import cases, compare, trace


def session(graph, **options):
    """The graph's model, checked and loaded, as a function of arrays."""
    names = [one.name for one in graph.inputs]
    outputs = [f"y{i}" for i in range(len(graph.body.results))]
    model = lower(graph, input_names=names, output_names=outputs, **options)
    onnx.checker.check_model(model, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    loaded = onnxruntime.InferenceSession(
        model.SerializeToString(), settings, providers=["CPUExecutionProvider"]
    )
    return lambda *arrays: loaded.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))


def differences(row):
    """The error of each failing case by its label, and the names of the ops that were lowered."""
    errors, lowered = {}, set()
    for number in range(len(row.samples)):
        for case in cases(row, number, row.dtypes):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                try:
                    graph = trace(row.function, case.arrays, any_size=case.any_size)
                    lowered |= {op.name.removesuffix("_") for op in graph.body.walk()}
                    compare(session(graph)(*case.arrays), case.expected, row.tolerance)
                except Exception as error:
                    errors[case.label] = error
    return errors, lowered

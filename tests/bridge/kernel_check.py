"""Run each op of a graph with its eager kernel and on the default backend, and compare them."""

import numpy as np
import paddle

from dy2st.backends.base import backend_named
from dy2st.bridge.eager_kernels import kernel_for
from dy2st.ir import Block, Graph, Input, Var, flat


def on_default_backend(op, results, values):
    arguments = list(dict.fromkeys(op.uses))
    graph = Graph(Block(arguments, [op], results), [Input("x") for _ in arguments])
    executable = backend_named("paddle").compile(graph.copy())
    paddle.seed(0)
    return dict(zip(results, executable([values[var] for var in arguments]), strict=True))


def operands_of(op, values):
    return [
        values[one] if isinstance(one, Var) else one and [values[var] for var in one]
        for one in op.inputs
    ]


def assert_same(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), (got, want)
    # Eager's kernels for strided tensors may add in another order.
    slack = {paddle.float16: 1e-2, paddle.float32: 1e-5, paddle.complex64: 1e-5}.get(want.dtype)
    np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=slack or 1e-12, atol=slack or 1e-12)


def check_op(op, read, values):
    """Add the results in `read` to `values`. Return whether the op has an eager kernel."""
    used = {i for i, output in enumerate(op.outputs) if read.intersection(flat([output]))}
    results = list(flat(op.outputs[i] for i in sorted(used)))
    values.update(on_default_backend(op, results, values))
    if not (kernel := kernel_for(op, used)):
        return False
    before = {var: values[var].numpy() for var in op.uses if values[var]._is_initialized()}
    paddle.seed(0)
    outputs = kernel(operands_of(op, values))
    assert len(outputs) == len(op.outputs)
    for i in used:
        tensors = [outputs[i]] if isinstance(op.outputs[i], Var) else outputs[i]
        for var, got in zip(flat([op.outputs[i]]), tensors, strict=True):
            if not op.name.startswith("pd_op.empty"):
                assert_same(got, values[var])
    for var, array in before.items():
        np.testing.assert_array_equal(values[var].numpy(), array, "an operand was overwritten")
    return True


def live_ops(graph):
    """The ops that a straight-line graph needs, and the variables that it reads."""
    ops, read = [], set(graph.body.results)
    for op in reversed(graph.body.ops):
        if read.intersection(op.results):
            ops.append(op)
            read.update(op.uses)
    return ops[::-1], read

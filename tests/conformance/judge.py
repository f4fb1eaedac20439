"""Judge a converter, or an exporter, on one program. Any other exception is the converter's."""

import contextlib
import dataclasses
import io
import sys
from pathlib import Path

import numpy as np
import paddle

from dy2st import errors
from dy2st.testing import reach
from dy2st.testing.checkpoint import restoring
from dy2st.testing.comparison import Tolerance, difference
from dy2st.testing.observation import observe


class WrongResultError(AssertionError):
    """The converted program silently did something else than eager."""


class NotStaticError(AssertionError):
    """The results are right, but they do not come from one program for each signature."""


def judge_conversion(item, convert, refusal=errors.ConversionError, static=True):
    """Check `convert(subject, input_spec)` against eager. Returns "converted" or "refused"."""
    subject, inputs = item.build()
    with restoring(subject):
        expected = [_observe(item, subject, subject, args) for args in inputs]
    failures = [call.error for call in expected if call.error]
    assert bool(failures) == item.raises, f"The case is broken: eager raised {failures}"

    subject, inputs = item.build()
    with restoring(subject), contextlib.suppress(*[refusal] * item.may_refuse):
        converted = convert(subject, item.spec and item.spec())
        for index, (args, eager) in enumerate(zip(inputs, expected, strict=True)):
            actual = _observe(item, subject, converted, args)
            found = difference(eager, actual, Tolerance(item.tol, item.tol))
            if found and actual.error:
                raise actual.error
            if found:
                raise WrongResultError(f"On inputs[{index}], {found}")
        if static:
            _check_static(item, converted)
        return "converted"
    return "refused"


def judge_export(item, export):
    """Check `export(subject, input_spec)`, a function from tensors to arrays, against eager."""
    subject, inputs = item.build()
    with restoring(subject), paddle.no_grad():
        expected = [[t.numpy().copy() for t in _leaves(subject(*args))] for args in inputs]
    subject, inputs = item.build()
    described = item.spec() if item.spec else inputs[0]
    spec = [paddle.static.InputSpec(x.shape, x.dtype, f"in{i}") for i, x in enumerate(described)]
    with restoring(subject):
        run = export(subject, spec)
    tolerance = Tolerance(*[max(item.tol, 1e-4)] * 2)
    for index, (args, results) in enumerate(zip(inputs, expected, strict=True)):
        if found := difference(_returning(results), _returning(run(*args)), tolerance):
            raise WrongResultError(f"On inputs[{index}], {found}")


def run_saved(stem):
    """Run a saved model with Paddle alone."""
    loaded = paddle.jit.load(str(stem))
    return lambda *args: [t.numpy() for t in _leaves(loaded(*args))]


def run_onnx(path):
    """Run an ONNX file with ONNX Runtime alone."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    names = [one.name for one in session.get_inputs()]
    return lambda *args: session.run(None, {n: args[int(n[len("in") :])].numpy() for n in names})


def _observe(item, subject, call, args):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        observation = observe(subject, call, args, item.grad)
    if item.prints:
        observation.seen["printed"] = printed.getvalue()
    return observation


def _returning(arrays):
    return observe(None, lambda: [paddle.to_tensor(np.asarray(a)) for a in arrays], (), False)


def _leaves(value):
    containers = list | tuple | dict
    return [
        part
        for path, part in reach.walk(value, "result")
        if path.startswith("result")
        and not (isinstance(part, containers) or dataclasses.is_dataclass(part))
    ]


def _signatures(inputs):
    def describe(leaf):
        return (leaf.shape, leaf.dtype) if isinstance(leaf, paddle.Tensor | np.ndarray) else leaf

    return len({repr([describe(leaf) for leaf in _leaves(args)]) for args in inputs})


def _check_static(item, converted):
    _, inputs = item.build()
    programs = getattr(converted, "forward", converted).get_traced_count()
    signatures = 1 if item.spec else _signatures(inputs)
    if programs > signatures + item.retraces:
        raise NotStaticError(f"{programs} programs for {signatures} signatures")
    if item.retraces:
        return
    if any(name.endswith("hooks") and hooks for name, hooks in vars(converted).items()):
        return  # the outermost Layer's own hooks run in Python
    entered = []

    def watch(frame, event, _):
        code = frame.f_code
        is_a_layers = code.co_name == "forward" and "dy2st" not in Path(code.co_filename).parts
        if event == "call" and (
            is_a_layers or code.co_filename == item.source.__code__.co_filename
        ):
            entered.append(code.co_name)

    for args in inputs:
        with contextlib.suppress(*[Exception] * item.raises), paddle.set_grad_enabled(item.grad):
            converted(*args)
            sys.setprofile(watch)
            try:
                converted(*args)
            finally:
                sys.setprofile(None)
    if entered:
        raise NotStaticError(f"`{entered[0]}` ran again on a repeated call")

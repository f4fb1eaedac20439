"""Run one generated program eagerly and converted, and say how the two compare."""

import contextlib
import io
import re
import tempfile
import traceback
import uuid
from pathlib import Path
from typing import NamedTuple

import numpy as np
import paddle

import dy2st

# What the rules of staging allow to be refused. Any other refusal is a failure.
ALLOWED_REFUSALS = (
    "memory is overwritten in place",
    "a list is changed, and a tensor decides whether another list is the same object",
    "an exception that depends on a tensor cannot be caught",
    "clean-up that changes state or raises cannot follow",
)
TOLERANCE = 2e-4
LARGEST = 1e4  # Beyond it, rounding alone can move a result past the tolerance.


class Verdict(NamedTuple):
    kind: str  # same, same gradients, refused, unusable, or a kind of failure
    detail: str = ""

    @property
    def failed(self):
        return self.kind not in ("same", "same gradients", "refused", "unusable")


def arguments(dynamic):
    """Arrays for `x, y, m, seq`, and then `n`, for each call."""
    random = np.random.default_rng(0)
    for shift, length, n in [(0.8, 2, 2), (-0.8, 3, 0), (0.0, 1, 3), (-0.2, 2, 1)]:
        shapes = [(3,), (3,), (3, 3), (length if dynamic else 2, 3)]
        yield [(random.normal(size=shape) + shift).astype("float32") for shape in shapes], n


def leaves(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}[{key!r}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def observe(function, module, arrays, n):
    """All that one call shows: a dict of values, and a dict of gradients or their error."""
    sources = [paddle.to_tensor(array, stop_gradient=not module["GRAD"]) for array in arrays]
    tensors = [source * 1 for source in sources]  # A leaf may not be overwritten.
    box, printed, result, error = module["box"], io.StringIO(), None, ""
    box.total = box.total.detach().clone()
    try:
        with contextlib.redirect_stdout(printed):
            result = function(*tensors, paddle.to_tensor(n), module["ON"])
    except (ValueError, AssertionError) as raised:
        if not re.fullmatch(r"raised( -?\d+)?|asserted", str(raised)):
            raise
        error = repr(raised)
    seen = dict(leaves({"result": result, "arguments": tensors, "box": vars(box)}, ""))
    values = {path: v.numpy() if paddle.is_tensor(v) else v for path, v in seen.items()}
    values = {"error": error, "printed": printed.getvalue(), **values}
    if not module["GRAD"] or error:
        return values, {}
    try:
        return values, gradients([value for _, value in leaves(result, "")], sources)
    except Exception as raised:
        return values, raised


def gradients(results, sources):
    loss = sum(source.sum() * 0 for source in sources)
    for position, result in enumerate(results):
        if paddle.is_tensor(result) and result.is_floating_point():
            weights = np.cos(np.arange(result.size) + position).reshape(result.shape)
            loss = loss + (result * paddle.to_tensor(weights, "float32")).sum()
    loss.backward()
    return {f"gradient {index}": source.grad.numpy() for index, source in enumerate(sources)}


def run(path, convert):
    module = {"__name__": path.stem, "__file__": str(path)}
    exec(compile(path.read_text(), str(path), "exec"), module)
    function = convert(module["main"], module["DYNAMIC"])
    return [observe(function, module, *call) for call in arguments(module["DYNAMIC"])]


def difference(expected, actual):
    if expected.keys() != actual.keys() and expected.get("error") == actual.get("error"):
        return f"eager has {list(expected)}, converted {list(actual)}"
    for path, want in expected.items():
        got = actual[path]
        if isinstance(want, np.ndarray):
            same = isinstance(got, np.ndarray) and (got.dtype, got.shape) == (
                want.dtype,
                want.shape,
            )
            margin = TOLERANCE * (1 + np.abs(want).max(initial=0))
            same = same and np.allclose(got, want, 0, margin)
        else:  # A Python number may come back as a tensor.
            same = want == (got.item() if isinstance(got, np.ndarray) and got.size == 1 else got)
        if not same:
            return f"{path} is {want!r} in eager, and {got!r} converted"
    return None


def is_tame(values):
    arrays = [value for value in values.values() if isinstance(value, np.ndarray)]
    return all((np.abs(array) < LARGEST).all() for array in arrays)


def compare(path, backend):
    def convert(function, dynamic):
        shapes = {"seq": {0: dy2st.Dim("length")}} if dynamic else None
        return dy2st.to_static(function, backend=backend, dynamic_shapes=shapes)

    try:
        eager = run(path, lambda function, dynamic: function)
    except Exception as error:
        return Verdict("unusable", repr(error))
    if not all(is_tame(values) for values, _ in eager):
        return Verdict("unusable", "the values blow up")
    try:
        converted = run(path, convert)
    except dy2st.ConversionError as error:
        allowed = str(error).startswith(ALLOWED_REFUSALS)
        return Verdict("refused" if allowed else "wrongly refused", str(error))
    except Exception as error:
        return Verdict(type(error).__name__, "".join(traceback.format_exception(error, limit=-8)))
    kind = "same"
    for call, ((values, slopes), (new_values, new_slopes)) in enumerate(
        zip(eager, converted, strict=True)
    ):
        if found := difference(values, new_values):
            return Verdict("wrong value", f"call {call}: {found}")
        # Eager has no gradients once a tensor that it saved has been overwritten.
        if slopes and isinstance(slopes, dict) and is_tame(slopes):
            if isinstance(new_slopes, Exception):
                return Verdict("failed backward", f"call {call}: {new_slopes!r}")
            if found := difference(slopes, new_slopes):
                return Verdict("wrong gradient", f"call {call}: {found}")
            kind = "same gradients"
    return Verdict(kind)


def judge(source, backend=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"program_{uuid.uuid4().hex[:8]}.py")
        path.write_text(source)
        return compare(path, backend)

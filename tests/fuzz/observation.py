"""Call a generated program on its inputs, and record all that each call shows."""

import contextlib
import io
import re
import tempfile
import traceback
import uuid
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import paddle

import dy2st
from dy2st.backends import native
from dy2st.backends.native.target import Target, this_processor
from tests.fuzz.derivatives import Derivatives
from tests.fuzz.eager_bugs import EagerBugError
from tests.fuzz.operands import COUNTS

# The processors whose code runs here. Vector widths and tiles differ between them.
HOST = this_processor()
PROCESSORS = {"this": HOST}
if HOST.has("avx2"):
    PROCESSORS["avx2"] = Target(HOST.triple, "haswell", "+avx2,+fma")
    PROCESSORS["sse2"] = Target(HOST.triple, "x86-64", "")


class Observation(NamedTuple):
    values: dict  # by path
    gradients: dict | str  # by argument, or the error of the backward pass
    exact: frozenset = frozenset()  # the paths of values that no backend may round


def observe(source, backend=None, convert=True):
    """An `Observation` of each call of the program's `main`.

    The program's `GUARD_PAGES` and `PROCESSOR` say how the native backend is to compile it.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"program_{uuid.uuid4().hex[:8]}.py")
        path.write_text(source)
        module = {"__name__": path.stem, "__file__": str(path)}
        exec(compile(source, str(path), "exec"), module)
        kind = Derivatives if "ORDER" in module else Chain if "OPERANDS" in module else ControlFlow
        program, function = kind(module), module["main"]
        if convert:
            function = program.subject() if kind is Derivatives else function
            function = dy2st.to_static(function, backend=backend, dynamic_shapes=program.dims())
        target = PROCESSORS[module.get("PROCESSOR", "this")]
        chosen = native.backend_for(target, guarded=module.get("GUARD_PAGES", False))
        with mock.patch.object(native, "BACKEND", chosen):
            return [Observation(*program.call(function, number)) for number in range(len(COUNTS))]


class ControlFlow:
    """Calls a program from `control_flow.py`."""

    def __init__(self, module):
        self.module, self.random = module, np.random.default_rng(0)

    def dims(self):
        return {"seq": {0: dy2st.Dim("length")}} if self.module["DYNAMIC"] else None

    def call(self, function, number):
        module = self.module
        shift, length = [(0.8, 2), (-0.8, 3), (0.0, 1), (-0.2, 2)][number]
        shapes = [(3,), (3,), (3, 3), (length if module["DYNAMIC"] else 2, 3)]
        arrays = [(self.random.normal(size=shape) + shift).astype("float32") for shape in shapes]
        sources = [paddle.to_tensor(array, stop_gradient=not module["GRAD"]) for array in arrays]
        tensors = [source * 1 for source in sources]  # A leaf may not be overwritten.
        box, printed, result, error = module["box"], io.StringIO(), None, ""
        box.total = box.total.detach().clone()
        try:
            with contextlib.redirect_stdout(printed):
                result = function(*tensors, paddle.to_tensor(COUNTS[number]), module["ON"])
        except (ValueError, AssertionError) as raised:
            if not re.fullmatch(r"raised( -?\d+)?|asserted", str(raised)):
                raise
            error = repr(raised)
        seen = arrays_in({"result": result, "arguments": tensors, "box": vars(box)})
        values = {"error": error, "printed": printed.getvalue(), **seen}
        return Observation(values, gradients(result, sources) if not error else {})


class Chain:
    """Calls a program from `chains.py`."""

    def __init__(self, module):
        self.module, self.operands = module, module["OPERANDS"]

    def dims(self):
        def dim(name, axis):
            sizes = [shape[axis] for shape in self.operands[name].shapes]
            return dy2st.Dim(str(sizes) if self.module["SHARED_DIMS"] else f"{name}_{axis}")

        unknown = {name: one.unknown for name, one in self.operands.items() if one.unknown}
        return {name: {axis: dim(name, axis) for axis in axes} for name, axes in unknown.items()}

    def call(self, function, number):
        sources, tensors = [], {}
        for name, operand in self.operands.items():
            source, tensors[name] = operand.tensors(name, number, self.module["GRAD"])
            sources.append(source)
        try:
            result = function(*tensors.values(), paddle.to_tensor(COUNTS[number]))
        except Exception as raised:
            if not self.module["FAULTS"] or isinstance(
                raised, dy2st.ConversionError | EagerBugError
            ):
                raise
            # An error from a graph has no frame of the program, so its message must name the line.
            report = "".join(traceback.format_exception(raised))
            is_located = Path(self.module["__file__"]).name in report
            return Observation({"error": "raised" if is_located else f"no line: {raised}"}, {})
        seen = arrays_in({"result": result, "arguments": tensors})
        exact = frozenset(path for path in seen if re.search(r"'t\d+'", path))
        return Observation({"error": "", **seen}, gradients(result, sources), exact)


def leaves(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}[{key!r}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def arrays_in(value):
    return {path: leaf.numpy() if paddle.is_tensor(leaf) else leaf for path, leaf in leaves(value)}


def gradients(result, sources):
    sources = [source for source in sources if not source.stop_gradient]
    if not sources:
        return {}
    try:
        loss = sum((source.sum() * 0).astype("float64") for source in sources)
        for position, (_, leaf) in enumerate(leaves(result)):
            if paddle.is_tensor(leaf) and leaf.is_floating_point():
                weights = np.cos(np.arange(leaf.size) + position).reshape(leaf.shape)
                loss = loss + (leaf * paddle.to_tensor(weights, leaf.dtype)).sum().astype("float64")
        loss.backward()
        return {f"gradient {index}": source.grad.numpy() for index, source in enumerate(sources)}
    except Exception as raised:
        return f"{type(raised).__name__}: {raised}".partition("    At:")[0]

"""What each command does. It prints its result and returns its exit code."""

from __future__ import annotations

import dataclasses
import enum
import functools
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import paddle
from paddle.static import InputSpec

from ..backends.base import backend_named, name_in_effect
from ..decorator import to_static
from ..export import export_onnx, foreign, load, save
from ..export.files import replacing
from ..export.loading import convert_to_onnx
from ..export.model import Shapes
from ..export.naming import unique
from ..export.onnx_format import OPSETS
from ..operators.state import conversions
from ..static_function import StaticFunction, options_of, source_function
from ..testing import assert_same
from ..tracing.specs import tensors_in
from ..transformers.pipeline import PASSES
from . import explanation, profiling, targets
from .inputs import Calls
from .listings import counted
from .targets import UsageError
from .terminal import Style, progress


class Exit(enum.IntEnum):
    OK = 0
    DIFFERS = 1
    USAGE = 2
    REFUSED = 3
    FAILED = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def code(options: Namespace, style: Style) -> Exit:
    if options.after not in (None, *range(1, len(PASSES) + 1)):
        raise UsageError(f"--after takes a pass from 1 to {len(PASSES)}, not {options.after}")
    with progress(f"Loading {options.target}"):
        function = source_function(targets.find(options.target, build=False))
    text = to_static(function).code
    if options.after:
        name, after = conversions.convert(function).stages[options.after - 1]
        text = f"# After pass {options.after}, {name}\n{after}"
    print("\n".join(style.python(text.rstrip("\n").split("\n"))))
    return Exit.OK


def explain(options: Namespace, style: Style) -> Exit:
    subject, calls = _prepare(options)
    args, kwargs = calls.arguments()
    if options.llvm and name_in_effect(options_of(_static(subject)).backend) != "native":
        raise UsageError("--llvm needs --backend native")
    with progress(f"Tracing {options.target}"):
        report = explanation.explain(subject, *args, **kwargs)
    _show(report, options, style)
    if report.refusal:
        return Exit.REFUSED
    if options.llvm:
        with replacing(Path(options.llvm)) as draft:
            draft.write_text(report.llvm_ir(), "utf-8")
        print(f"Wrote {options.llvm}", file=sys.stderr)
    return Exit.OK


def profile(options: Namespace, style: Style) -> Exit:
    subject, calls = _prepare(Namespace(**vars(options), backend=None))
    args, kwargs = calls.arguments()
    for tensor in tensors_in((args, kwargs)) if options.grad else ():
        if isinstance(tensor, paddle.Tensor) and tensor.is_floating_point():
            tensor.stop_gradient = False
    with_gradients = options.grad or options.train
    with progress(f"Timing {options.target}"), paddle.set_grad_enabled(with_gradients):
        report = profiling.profile(subject, *args, **kwargs)
    _show(report, options, style)
    return Exit.OK


def _show(report: explanation.Report, options: Namespace, style: Style) -> None:
    print(report.text(color=style.has_color, full=options.full))
    if options.html:
        report.save(options.html)
        print(f"Wrote {options.html}", file=sys.stderr)


def check(options: Namespace, style: Style) -> Exit:
    subject, calls = _prepare(options)
    trials = [calls.arguments(trial) for trial in range(options.trials)]
    if keywords := trials[0][1]:  # `assert_same` passes arguments by position only.
        subject = functools.partial(subject, **keywords)
    names = ("grad", "backend", "rtol", "atol", "isolate", "report", "all_branches")
    chosen = {name: getattr(options, name) for name in names}
    try:
        with progress(f"Comparing {options.target} with eager"):
            assert_same(subject, [args for args, _ in trials], **chosen)
    except AssertionError as failure:
        print(f"{style('refused', 'Failed')}: {style('', str(failure))}")
        return Exit.DIFFERS
    compared = "results, state and gradients" if options.grad else "results and state"
    print(f"{style('staged', 'Same as eager')}: {compared} in {counted(len(trials), 'call')}")
    return Exit.OK


def export(options: Namespace, style: Style) -> Exit:
    path = Path(options.output)
    is_onnx = path.suffix.lower() == ".onnx"
    if not is_onnx and path.suffix not in ("", ".json"):
        raise UsageError(f"{path} must end in .onnx, or for Paddle's format in .json or nothing")
    chosen = _onnx_options(options)
    if chosen and not is_onnx:
        raise UsageError("--opset, --layout and the options for names are for .onnx files")
    saved = targets.saved_model(options.target, options.format)
    if saved and saved[1] in foreign.FORMATS:
        if chosen or not is_onnx:
            raise UsageError(f"a {saved[1]} model goes to NAME.onnx, as its own exporter writes it")
        with progress(f"Converting {options.target}"):
            convert_to_onnx(*saved, _shapes(options), path)
        return _report([path, Path(f"{path}.data")], style)
    subject, calls = _prepare(options)
    spec = calls.input_spec() if options.input else None
    with progress(f"Exporting {options.target}"):
        if is_onnx:
            if saved:
                taken = [*chosen.get("input_names", ()), *(port.name for port in subject.inputs)]
                chosen.setdefault("output_names", unique((x.name for x in subject.outputs), taken))
            export_onnx(subject, path, spec, verify=options.verify, **chosen)
            files = [path, Path(f"{path}.data")]
        else:
            prefix = options.output.removesuffix(".json")
            save(subject, prefix, spec)
            files = [Path(f"{prefix}.json"), Path(f"{prefix}.pdiparams")]
    return _report(files, style)


def _shapes(options: Namespace) -> Shapes:
    """The shape and dtype of each `--input`, for a model that is not Python."""
    calls = Calls(to_static(lambda **inputs: None), options.input, options.dim, options.seed)
    specs = calls.input_spec().items()
    return {
        name: InputSpec(one.shape, one.dtype) if isinstance(one, InputSpec | paddle.Tensor) else ()
        for name, one in specs
    }


def _report(files: list[Path], style: Style) -> Exit:
    for file in filter(Path.exists, files):
        print(f"{style('staged', 'Wrote')} {style('', str(file))} ({_size(file.stat().st_size)})")
    return Exit.OK


def _onnx_options(options: Namespace) -> dict[str, Any]:
    if options.output_keys and options.output_name:
        raise UsageError("give --output-name or --output-keys, not both")
    if options.opset is not None and options.opset not in OPSETS:
        raise UsageError(f"--opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {options.opset}")
    chosen = {
        "input_names": options.input_name,
        "output_names": "keys" if options.output_keys else options.output_name,
        "input_layout": options.layout,
        "opset_version": options.opset,
    }
    return {name: value for name, value in chosen.items() if value is not None}


def inspect(options: Namespace, style: Style) -> Exit:
    with progress(f"Loading {options.path}"):
        model = load(options.path, format=options.format)
        params = model.params

    def section(title: str, rows: Iterable[object]) -> None:
        if lines := [f"  {style('', str(row))}" for row in rows]:
            print(style("title", title), *lines, sep="\n")

    print(f"{style('title', str(model.path))}  {style('faint', model.format)}")
    section("Inputs", model.inputs)
    section("Outputs", model.outputs)
    bounds = model.bounds.items()
    section("Bounds", (f"{k}: {v.get('min', 0)} to {v.get('max', 'any')}" for k, v in bounds))
    numbers = counted(sum(one.size for one in params.values()), "number")
    size = _size(sum(one.nbytes for one in params.values()))
    rows = [f"{name}: {one.dtype}{list(one.shape)}" for name, one in params.items()]
    total = f"{counted(len(params), 'tensor')}, {numbers}, {size}" if params else "none"
    section("Weights", [*(rows if options.full else ()), total])
    return Exit.OK


def _prepare(options: Namespace) -> tuple[Any, Calls]:
    """The subject, converted with its own options and the named dimensions, and its calls."""
    paddle.seed(options.seed)
    with progress(f"Loading {options.target}"):
        subject: Any = targets.find(options.target, format=vars(options).get("format"))
        if options.weights:
            targets.load_weights(subject, options.weights)
    is_layer = isinstance(subject, paddle.nn.Layer)
    if is_layer:
        subject.train() if options.train else subject.eval()
    static = _static(subject)
    calls = Calls(static, options.input, options.dim, options.seed)
    # Running eagerly after a refusal would prove nothing here.
    own = dataclasses.replace(options_of(static, vars(options).get("backend")), full_graph=True)
    if "backend" in options:
        try:
            backend_named(own.backend)
        except ValueError as error:
            raise UsageError(str(error)) from None
    if dynamic_shapes := calls.dynamic_shapes:
        own = dataclasses.replace(own, dynamic_shapes=dynamic_shapes)
    static = to_static(static.dygraph_function, **vars(own))
    if is_layer:
        vars(subject)["forward"] = static
    return subject if is_layer else static, calls


def _static(subject: Any) -> StaticFunction:
    static: StaticFunction = to_static(
        subject.forward if isinstance(subject, paddle.nn.Layer) else subject
    )
    return static


def _size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return counted(count, "byte")

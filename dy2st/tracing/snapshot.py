"""Tracing a function or Layer for export: tensors in, tensors out, and fixed weights."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import paddle
from paddle.static import InputSpec

from ..bridge import layers
from ..errors import ConversionError, user_location
from ..graph.lower.effects import refuse_python_calls
from ..ir import Graph, Input, Var
from ..operators import tensors
from ..operators.staging import abstract_values, choice, dynamic_lists
from ..operators.staging.outputs import Packer
from ..operators.state.journal import restore
from ..operators.state.output_builders import OutputBuilder
from ..operators.state.pytree import flatten_one_level
from ..operators.state.sentinels import Opaque, is_absent
from ..operators.state.staged_strings import StagedString
from ..operators.state.trace import current, running
from . import switch
from .dimensions import dimension_check
from .guards import Guard
from .specs import Dim, Specs, holds_itself, map_tensors, tensor_names, tensors_in
from .subject import Wrapper, subject_of
from .tracer import Traced, Tracer

# How a result is reached from what the subject returns: by keys and fields, and by positions.
ResultPath: TypeAlias = tuple[str | int, ...]


@dataclass
class Snapshot:
    """A graph to write to a file, with the means to check that file against eager."""

    graph: Graph  # the passed tensors come first among its inputs, then the weights
    dims: dict[int, dict[int, Dim]]
    examples: list[
        paddle.Tensor | None
    ]  # for each passed input: a tensor, or None if only a spec was given
    result_paths: list[ResultPath]
    in_train_mode: bool  # whether some Layer is, whichever mode was traced
    _subject: Callable[..., object]
    _arguments: tuple[tuple[object, ...], dict[str, object]]
    _traced: Traced
    _guard: Guard
    _differentiates: bool  # whether the subject calls `paddle.grad`

    def call(self, inputs: list[paddle.Tensor]) -> list[paddle.Tensor]:
        """Run the subject eagerly, and put back the state that it changes."""
        remaining = iter(inputs)

        def fill(old: object) -> paddle.Tensor:
            new = next(remaining)
            if isinstance(old, np.ndarray):
                return new.numpy()
            copy = new.detach().clone()
            copy.stop_gradient = not (self._differentiates and copy.is_floating_point())
            return copy

        with paddle.no_grad():  # as when it was traced, or the guard would find no objects
            traced, found = self._traced, self._guard.check(*self._arguments)
        places = [write.place(found[1]) for write in traced.writes if type(found) is tuple]
        state = {place: place.get() for place in places}
        changed = [traced.inputs[position].example for position in traced.overwritten]
        saved = [
            (tensor, tensor.detach().clone()) for tensor in changed if paddle.is_tensor(tensor)
        ]
        args, kwargs = map_tensors(fill, self._arguments)
        try:
            with switch.in_this_thread(False), paddle.set_grad_enabled(self._differentiates):
                result = self._subject(*args, **kwargs)
                return [_as_tensor(leaf).clone() for _, leaf in _leaves(result)]
        finally:
            restore(state)
            for tensor, contents in saved:
                layers.overwrite(tensor, contents)


def snapshot(
    subject: Any,
    input_spec: object = None,
    dynamic_shapes: object = None,
    *,
    dynamic_axes: Mapping[int, Mapping[int, Dim]] | None = None,
    eval_mode: bool = False,
    with_gradients: bool = False,
    warns: bool = True,
) -> Snapshot:
    """Trace a subject for a file.

    `eval_mode` traces every Layer as after `eval()`. `with_gradients` keeps in the graph what a
    backward pass would read. `warns` tells of the writes that the file leaves out.
    """
    if running():
        raise ConversionError(
            "a file cannot be made from inside a converted function",
            "Save it outside, or in `dy2st.in_python`.",
        )
    specs = _specs(subject, input_spec, dynamic_shapes)
    specs.by_position = dynamic_axes or {}
    if holds_itself(specs.arranged()):
        raise ValueError("an input that contains itself cannot be described in a file")
    arguments = specs.examples()
    tracer = Tracer(subject, specs)
    tracer.hints.constant_counters, tracer.may_share, tracer.pack = True, False, _pack
    tracer.hints.gradients = "needed" if with_gradients else "unneeded"
    tracer.hints.eval_mode = eval_mode
    with paddle.no_grad():
        traced = tracer.trace(*arguments)
        guard = Guard(
            tracer.environment, len(arguments[0]), list(arguments[1]), with_gradients=False
        )
    refuse_python_calls(traced.graph, "a file", "Save the parts before and after it separately.")
    if traced.error:
        raise traced.error
    if any(traced.inputs[position].path.is_computed for position in traced.overwritten):
        raise ConversionError(
            "a file keeps no gradients and no optimizer's state, so it cannot hold a training step",
            "Save the model without the step.",
            [],
        )
    if warns:
        _warn_of_state(traced)

    graph, given = traced.graph, tensors_in(specs.arranged())
    del graph.body.results[len(graph.body.results) - len(traced.overwritten) :]
    paths, positions = traced.result(None)  # type: ignore[arg-type]
    graph.body.results = [graph.body.results[n] for n in positions]
    graph.inputs = [
        Input(graph_input.spec.name or graph_input.path.label)
        if graph_input.is_passed
        else Input(graph_input.path.label.removeprefix("self."), weight=graph_input.example)
        for graph_input in traced.inputs
    ]
    passed = [graph_input for graph_input in traced.inputs if graph_input.is_passed]
    if len(passed) != len(given):
        raise ConversionError(
            "the function needs a NumPy argument as an array, so it cannot be an input of a file",
            "Use Paddle's functions on it.",
            [],
        )
    examples = [None if isinstance(one, InputSpec) else _as_tensor(one) for one in given]
    if all(one is not None for one in examples) and (check := dimension_check(passed)):
        check([one for one in examples if one is not None])
    dims = {position: dict(graph_input.spec.dims) for position, graph_input in enumerate(passed)}
    differentiates = tracer.hints.gradients != "unneeded"
    met = (one for one, _ in tracer.environment.objects() if isinstance(one, paddle.nn.Layer))
    trains = any(layer.training for layer in met)
    return Snapshot(
        graph, dims, examples, paths, trains, subject, arguments, traced, guard, differentiates
    )


def input_names(subject: Any, input_spec: object = None) -> list[str]:
    """The names that `snapshot` would give the passed tensors, depth first."""
    specs = _specs(subject, input_spec, None)
    labelled = specs.by_label(*specs.arranged())
    return [name for label, value in labelled.items() for name in tensor_names(value, label)]


def _specs(subject: Any, input_spec: object, dynamic_shapes: object) -> Specs:
    if not callable(subject):
        raise TypeError(f"a function or a Layer is needed, not {type(subject).__name__}")
    function = subject.forward if isinstance(subject, paddle.nn.Layer) else subject
    if isinstance(function, Wrapper):
        known_spec, known_shapes = subject_of(function).known_inputs()
        dynamic_shapes = known_shapes if dynamic_shapes is None else dynamic_shapes
        input_spec = known_spec if input_spec is None else input_spec
    elif input_spec is None:
        input_spec = layers.paddles_input_spec(function)
    specs = Specs(layers.without_paddles_to_static(function), input_spec, dynamic_shapes)
    if missing := specs.missing:
        raise ValueError(
            f"nothing is known of the argument `{missing[0]}`: give an `input_spec` with it, "
            "or call the converted function first"
        )
    if unknown := [name for name, dims in specs.dims.items() if dims and name not in specs.spec]:
        raise ValueError(f"dynamic_shapes names {unknown[0]!r}, which `input_spec` does not have")
    return specs


def _leaves(value: object, path: ResultPath = ()) -> Iterator[tuple[ResultPath, object]]:
    """Yield the outputs that a file gives for a result: its tensors and numbers, depth first."""
    if dynamic_lists.is_dynamic(value):
        raise ConversionError(
            "a file has a fixed number of outputs, and this list's length depends on a tensor",
            "Join its items with `paddle.stack` or `paddle.concat`.",
        )
    if type(value) is choice.Choice:
        error = ConversionError(
            "the function gives None or nothing on some path, which a file cannot",
            "Return a tensor there, or raise an exception.",
        )
        value = value.without(lambda one: one is None or is_absent(one), error)
    if isinstance(value, str | StagedString):
        return
    if isinstance(value, Opaque):
        value.refuse()
    if tensors.is_staged(value) or isinstance(value, (int, float, np.ndarray, np.generic)):
        yield path, value
    elif type(value) is choice.Choice and any(map(tensors.is_staged, value.options)):
        yield path, value
    elif pieces := flatten_one_level(value):
        layout, children = pieces
        # A dict that mirrors its items in attributes counts once.
        steps = getattr(layout.kind, "_fields", None) or layout.keys or layout.fields
        for step, child in zip(steps, children, strict=False):
            yield from _leaves(child, (*path, step if isinstance(step, int) else str(step)))
    elif value is not None:
        raise ConversionError(
            f"a file can give only tensors and numbers, not {abstract_values.summary(value)}",
            "Leave it out of the result.",
        )


def _pack(packer: Packer, result: object) -> OutputBuilder:
    found = [(path, packer.position(_as_var(leaf))) for path, leaf in _leaves(result)]
    return lambda call: ([path for path, _ in found], [position for _, position in found])


def _as_var(leaf: Any) -> Var:
    recorder = current().recorder
    if type(leaf) is choice.Choice:  # A number on some paths, such as a sum of nothing.
        kind = next(recorder.var(o).tensor for o in leaf.options if not choice.is_number(o))
        abstract = abstract_values.Tensor(kind)
        leaf = leaf.apply(lambda one: recorder.value(abstract_values.flatten(abstract, one)[0]))
    if isinstance(leaf, tensors.Array):
        leaf = leaf.value
    return recorder.var(leaf if tensors.is_staged(leaf) else recorder.constant(leaf))


def _as_tensor(leaf: object) -> paddle.Tensor:
    return leaf if isinstance(leaf, paddle.Tensor) else paddle.to_tensor(np.asarray(leaf))


def _warn_of_state(traced: Traced) -> None:
    changed = [
        *(f"`{traced.inputs[position].path.label}`" for position in traced.overwritten),
        *(write.label for write in traced.writes),
    ]
    if changed:
        warnings.warn_explicit(
            f"a file keeps no state, so it does not change {', '.join(changed[:5])}"
            f"{' and more' * (len(changed) > 5)} as a call does: each run starts from the "
            "values of now",
            UserWarning,
            *(user_location() or (__file__, 0)),
        )

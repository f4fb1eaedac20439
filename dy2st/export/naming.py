"""The names that inputs, outputs, weights and dimensions have in a file."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import paddle

from ..errors import ConversionError
from ..ir import Graph
from ..tracing.snapshot import ResultPath
from ..tracing.specs import Dim
from .model import Bounds

Axes: TypeAlias = Mapping[int, str | Dim] | Sequence[int]


def unique(wanted: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The names, each with a number after it if it is already in use."""
    used, names = set(taken), []
    for name in wanted:
        candidates = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(1)))
        names.append(next(one for one in candidates if one not in used))
        used.add(names[-1])
    return names


def input_labels(
    graph: Graph, subject: object, given: Sequence[str] = (), taken: Sequence[str] = ()
) -> list[str]:
    """A distinct name for each input of a graph. A Layer's weights get their `state_dict` keys."""
    layer = getattr(subject, "__self__", subject)
    state = layer.state_dict() if isinstance(layer, paddle.nn.Layer) else {}
    keys = {id(tensor): key for key, tensor in reversed(state.items())}
    own = [keys.get(id(one.weight), one.name) for one in graph.inputs[len(given) :]]
    return [*given, *unique(own, [*given, *taken])]


def output_labels(graph: Graph, given: Sequence[str] = (), taken: Sequence[str] = ()) -> list[str]:
    numbered = [f"output_{position}" for position in range(len(graph.body.results))]
    if not numbered:
        raise ConversionError("the function returns no tensor, and a file needs one", sites=())
    check_count("output_names", given, numbered)
    return [*given, *unique(numbered[len(given) :], [*given, *taken])]


def key_labels(paths: Sequence[ResultPath], taken: Sequence[str]) -> list[str]:
    """Each output's path from its first key or field on, as in `aux.0`, or else its number."""
    named = (itertools.dropwhile(lambda step: isinstance(step, int), path) for path in paths)
    labels = (".".join(map(str, steps)) for steps in named)
    return unique((label or f"output_{at}" for at, label in enumerate(labels)), taken)


def check_names(inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> None:
    for option, names in (("input_names", inputs), ("output_names", outputs)):
        if not isinstance(names, list | tuple | None):
            raise TypeError(f"`{option}` must be a list of names, not {names!r}")
        if not all(isinstance(name, str) and name for name in names or ()):
            raise ValueError(f"`{option}` must hold strings that are not empty, not {names!r}")
    for name, count in collections.Counter([*(inputs or ()), *(outputs or ())]).items():
        if count > 1:
            raise ValueError(f"{name!r} names {count} inputs and outputs, which must all differ")


def check_count(option: str, given: Sequence[str], available: Sequence[str]) -> None:
    if len(given) > len(available):
        raise ValueError(
            f"`{option}` has {len(given)} names, but there are only {len(available)} tensors to "
            f"name: {list(available)}"
        )


def check_covered(given: Sequence[str], defaults: Sequence[str], dynamic: Iterable[int]) -> None:
    """Names are matched by position, so a short list has most likely skipped an input."""
    if given and (unnamed := [defaults[i] for i in dynamic if i >= len(given)]):
        raise ValueError(
            f"`input_names` has only {len(given)} names, and leaves out the dynamic inputs "
            f"{unnamed}. Name the inputs in this order: {list(defaults)}"
        )


def split_axes(
    dynamic_axes: Mapping[str, Axes], inputs: Sequence[str], outputs: Sequence[str] | None
) -> tuple[dict[int, dict[int, Dim]], dict[str, dict[int, Dim]]]:
    """The dimensions of inputs, by position, and of outputs, whose names may be unknown."""
    if not isinstance(dynamic_axes, Mapping):
        raise TypeError(f"`dynamic_axes` must map names to axes, not be {dynamic_axes!r}")
    dims = {name: _dims(name, axes) for name, axes in dynamic_axes.items()}
    of_inputs = {i: dims.pop(name) for i, name in enumerate(inputs) if name in dims}
    if outputs is not None:
        check_known([name for name in dims if not name.startswith("output_")], inputs, outputs)
    return of_inputs, dims


def check_known(names: Iterable[str], inputs: Sequence[str], outputs: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in outputs]:
        raise ValueError(
            f"`dynamic_axes` names {unknown}, but the inputs are {list(inputs)} and the outputs "
            f"{list(outputs)}. `input_names` and `output_names` need a name for each dynamic one."
        )


def _dims(name: str, axes: Axes) -> dict[int, Dim]:
    if isinstance(axes, list | tuple):
        axes = {axis: f"{name}_dim_{axis}" for axis in axes}
    if (
        not isinstance(name, str)
        or not isinstance(axes, Mapping)
        or not all(
            isinstance(axis, int) and isinstance(dim, str | Dim) for axis, dim in axes.items()
        )
    ):
        raise TypeError(
            f"`dynamic_axes[{name!r}]` must be like {{0: 'batch'}} or [0], not {axes!r}"
        )
    return {axis: Dim(dim) if isinstance(dim, str) else dim for axis, dim in axes.items()}


def bounds_of(dims: Mapping[int, Mapping[int, Dim]]) -> Bounds:
    """The tightest bounds of each name that has any."""
    bounds: dict[str, dict[str, int]] = {}
    for dim in (dim for axes in dims.values() for dim in axes.values()):
        for key, limit, tightest in (("min", dim.min, max), ("max", dim.max, min)):
            if limit is not None:
                own = bounds.setdefault(dim.name, {})
                own[key] = tightest(int(limit), own.get(key, int(limit)))
    return bounds

"""What the user says of a function's inputs: `input_spec` and `dynamic_shapes`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import paddle
from paddle.static import InputSpec

from ..bridge.recorder import type_of
from ..ir import TensorType
from ..operators.overrides.loaded import own_inputs
from ..operators.state.pytree import (
    flatten_one_level,
    is_nest,
    leaves,
    leaves_with_paths,
    once_each,
    tree_map,
)

_INPUTS = (paddle.Tensor, np.ndarray, InputSpec)
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Dim:
    """A dimension that may have any size within its bounds. One name stands for one size."""

    name: str
    _: KW_ONLY
    min: int | None = None
    max: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"a Dim needs a name, not {self.name!r}")
        for bound in (self.min, self.max):
            if bound is not None and (type(bound) is not int or bound < 0):
                raise ValueError(f"the bounds of Dim {self.name!r} are sizes, not {bound!r}")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"Dim {self.name!r} has min={self.min} above max={self.max}")


@dataclass(frozen=True)
class TensorSpec:
    """What a program assumes of one passed tensor."""

    type: TensorType
    name: str | None = None
    dims: Mapping[int, Dim] = field(default_factory=dict)


@dataclass(frozen=True)
class ArgumentSpec:
    """The parts of `input_spec` and `dynamic_shapes` that describe one argument, or part of one."""

    spec: Any = None
    dims: Any = None

    def part(
        self, key: Hashable, position: int, keys: tuple[Hashable, ...], label: str
    ) -> ArgumentSpec:
        _check_keys("dynamic_shapes", self.dims, keys, label)
        return ArgumentSpec(_part(self.spec, key, position), _part(self.dims, key, position))

    def check_not_a_tensor(self, value: object, label: str) -> None:
        if self.dims and value is not None:
            raise ValueError(f"dynamic_shapes gives dimensions for `{label}`, which is no tensor")

    def tensor(self, actual: TensorType, label: str) -> tuple[TensorSpec, str]:
        """What to assume of a tensor, and how it departs from the spec if it does."""
        shape, name, departure = actual.shape, None, ""
        dims = self._dims(len(shape), label)
        if isinstance(self.spec, InputSpec):
            wanted, name = type_of(self.spec), self.spec.name
            sizes = enumerate(zip(wanted.shape, shape, strict=False))
            fits = all(want in (None, size) or axis in dims for axis, (want, size) in sizes)
            if wanted.dtype != actual.dtype or len(wanted.shape) != len(shape) or not fits:
                departure = f"`{label}` is {actual}, but input_spec says {wanted}"
            if len(wanted.shape) == len(shape):
                shape = tuple(w and s for w, s in zip(wanted.shape, shape, strict=True))
        shape = tuple(None if axis in dims else size for axis, size in enumerate(shape))
        return TensorSpec(TensorType(actual.dtype, shape), name, dims), departure

    def _dims(self, rank: int, label: str) -> dict[int, Dim]:
        given = dict(enumerate(self.dims)) if isinstance(self.dims, (list, tuple)) else self.dims
        if given is not None and not isinstance(given, Mapping):
            raise TypeError(f"dynamic_shapes needs {{axis: Dim}} for `{label}`, not {given!r}")
        dims = {}
        for axis, dim in (given or {}).items():
            if type(axis) is not int or not -rank <= axis < rank:
                raise ValueError(f"`{label}` has {rank} dimensions, and so no axis {axis!r}")
            if dim is not None and not isinstance(dim, (Dim, str)):
                raise TypeError(f"axis {axis} of `{label}` needs a Dim, not {dim!r}")
            if dim is not None:
                dims[axis % rank] = Dim(dim) if isinstance(dim, str) else dim
        return dims


class Specs:
    """`input_spec` and `dynamic_shapes`, matched to a function's parameters."""

    def __init__(
        self,
        function: Callable[..., object],
        input_spec: object = None,
        dynamic_shapes: object = None,
    ) -> None:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            parameters = [inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)]
        self.names = [one.name for one in parameters if one.kind in _POSITIONAL]
        self._rest = next((one.name for one in parameters if one.kind is one.VAR_POSITIONAL), None)
        self._keywords = {one.name for one in parameters if one.kind is one.KEYWORD_ONLY}
        self._takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters)
        named = (one for one in parameters if one.kind in (*_POSITIONAL, one.KEYWORD_ONLY))
        self.required = [one.name for one in named if one.default is one.empty]
        self.by_position: Mapping[int, Mapping[int, Dim]] = {}  # among all tensors, depth first
        if input_spec is None:
            input_spec, own_shapes = own_inputs(function)
            dynamic_shapes = own_shapes if dynamic_shapes is None else dynamic_shapes
        self.spec = self._by_key("input_spec", input_spec)
        self.dims = self._by_key("dynamic_shapes", dynamic_shapes)

    def label(self, key: int | str) -> str:
        if isinstance(key, str):
            return key
        extra = key - len(self.names)
        return self.names[key] if extra < 0 else f"{self._rest or 'args'}[{extra}]"

    def by_label(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        """A call's arguments, each under the name of its parameter."""
        return {self.label(position): one for position, one in enumerate(args)} | dict(kwargs)

    def accepts(self, name: str, *, is_keyword: bool) -> bool:
        """True if an argument with this label has a parameter to go to."""
        return name in self.parameters or (self._takes_any if is_keyword else bool(self._rest))

    @property
    def parameters(self) -> list[str]:
        """The names of the parameters, apart from `*args` and `**kwargs`."""
        return [*self.names, *self._keywords]

    @property
    def missing(self) -> list[str]:
        """The required parameters of which `input_spec` says nothing."""
        return [name for name in self.required if name not in self.spec]

    def declared(self, key: int | str) -> ArgumentSpec:
        name = self.label(key)
        return ArgumentSpec(self.spec.get(name), self.dims.get(name))

    def examples(self) -> tuple[tuple[object, ...], dict[str, object]]:
        """Arguments that fit `input_spec`."""
        args, kwargs = map_tensors(_example, self.arranged())
        return args, kwargs

    def arranged(self) -> tuple[tuple[object, ...], dict[str, object]]:
        """`input_spec` as the arguments of a call, in the order of the parameters."""
        given, args = dict(self.spec), list[object]()
        while (label := self.label(len(args))) in given:
            args.append(given.pop(label))
        return tuple(args), {name: given.pop(name) for name in self.names if name in given} | given

    def _by_key(self, option: str, given: object) -> dict[str, object]:
        if given is None:
            return {}
        if isinstance(given, (list, tuple)):
            if len(given) > len(self.names) and self._rest is None:
                raise ValueError(
                    f"{option} has {len(given)} entries, but the function takes {len(self.names)}"
                )
            return {self.label(position): one for position, one in enumerate(given)}
        if not isinstance(given, Mapping):
            raise TypeError(
                f"{option} is a list by position or a dict by parameter name, "
                f"not {type(given).__name__}"
            )
        found = dict(given)
        if self._rest in found:
            extras = enumerate(found.pop(self._rest) or (), len(self.names))
            found.update({self.label(position): one for position, one in extras})
        for name in given:
            if name not in (*self.names, self._rest, *self._keywords) and not self._takes_any:
                raise ValueError(f"{option} names {name!r}, which is no parameter of the function")
        return found


def map_tensors(function: Callable[[Any], object], value: object) -> Any:
    """Build a nest like `value`, with each tensor, array or InputSpec replaced, depth first."""
    return tree_map(
        lambda leaf: function(leaf) if isinstance(leaf, _INPUTS) else leaf, value, _nodes_of(value)
    )


def tensors_in(value: object) -> list[object]:
    """The tensors, arrays and InputSpecs of a nest, depth first."""
    return [leaf for leaf in leaves(value, _nodes_of(value)) if isinstance(leaf, _INPUTS)]


def tensor_names(value: object, label: str) -> list[str]:
    """The name that each of `tensors_in(value)` has as an input of a file."""
    return [
        (leaf.name if isinstance(leaf, InputSpec) else None) or path
        for path, leaf in leaves_with_paths(value, label, _nodes_of(value))
        if isinstance(leaf, _INPUTS)
    ]


def _nodes_of(nest: object) -> Callable[[object], bool]:
    """What a walk of a nest opens. A list that it has twice counts twice, if the walk can end."""
    return once_each(is_nest) if holds_itself(nest) else is_nest


def holds_itself(value: object, around: tuple[int, ...] = ()) -> bool:
    """True if a nest, or a part of it, contains itself."""
    if id(value) in around:
        return True
    pieces = flatten_one_level(value) if is_nest(value) else None
    return any(holds_itself(one, (*around, id(value))) for one in pieces[1]) if pieces else False


def _example(spec: object) -> object:
    if isinstance(spec, InputSpec):
        return paddle.zeros([2 if size < 0 else size for size in spec.shape], spec.dtype)
    return spec


def _part(nest: object, key: Any, position: int) -> object:
    if isinstance(nest, Mapping):
        return nest.get(key)
    if isinstance(nest, (list, tuple)):
        return nest[position] if position < len(nest) else None
    return getattr(nest, key, None) if is_nest(nest) else None


def _check_keys(option: str, nest: object, keys: tuple[Hashable, ...], label: str) -> None:
    if isinstance(nest, Mapping):
        for key, value in nest.items():
            if key not in keys or isinstance(value, Dim):
                raise ValueError(f"{option} does not nest like `{label}`: it has the key {key!r}")
    elif isinstance(nest, (list, tuple)) and keys and len(nest) > len(keys):
        raise ValueError(f"{option} has {len(nest)} entries for `{label}`, which has {len(keys)}")

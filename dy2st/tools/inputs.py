"""From `--input` options to the arguments of calls."""

from __future__ import annotations

import ast
import inspect
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle.static import InputSpec

from ..bridge.recorder import type_of
from ..ir.dtypes import is_exact, is_integer
from ..operators.state.pytree import leaves, tree_map
from ..static_function import StaticFunction
from ..tracing.arguments import Arguments
from ..tracing.specs import Dim, Specs, map_tensors
from ..tracing.subject import subject_of
from .targets import UsageError

_DTYPES = (
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
# A step into a dict or a list: `.image`, `[image]`, `['image']` or `[0]`.
_STEP = re.compile(r"""\.(\w+)|\[(?:'([^']*)'|"([^"]*)"|([^]]+))\]""")
# Neither `C:\data.npy` nor `float32[3]=1` names a parameter.
_NAMED = re.compile(
    rf"(?:(?!(?:{'|'.join(_DTYPES)})\[)(?P<name>[^\W\d]\w*)(?P<steps>(?:{_STEP.pattern})*)"
    r"\s*(?P<sign>=|:(?!\\)))?\s*(?P<rest>.*)",
    re.DOTALL,
)
_TYPED = re.compile(r"(?P<dtype>\w+)\[(?P<shape>[^]]*)\](?:=(?P<values>.+))?")
_FORMS = "x:float32[batch,3], x:data.npy or steps=3"
_FIRST_SIZE = 2  # of a named dimension; 1 would broadcast, and hide mistakes

_Entry: TypeAlias = tuple[list[str | int], object]  # the keys inside an argument, and what is there


@dataclass(frozen=True)
class TensorInput:
    dtype: str
    shape: tuple[int | str, ...]
    bounds: tuple[float, float] | None = None
    array: NDArray[np.generic] | None = None

    @property
    def dims(self) -> dict[int, Dim]:
        return {axis: Dim(n) for axis, n in enumerate(self.shape) if isinstance(n, str)}

    def draw(
        self, sizes: Mapping[str, int], trial: int, random: np.random.Generator
    ) -> paddle.Tensor:
        if self.array is not None:
            return paddle.to_tensor(self.array)
        shape = [sizes.get(n, _FIRST_SIZE + trial) if isinstance(n, str) else n for n in self.shape]
        values: Any
        if is_exact(self.dtype):
            low, high = self.bounds or ((0, 1) if self.dtype == "bool" else (1, 9))
            values = random.integers(int(low), int(high), shape, endpoint=True)
        elif self.bounds:
            values = random.uniform(*self.bounds, shape)
        else:  # Mixed signs, then each sign alone, so that more branches are taken.
            values = random.standard_normal(shape)
            values = (values, abs(values), -abs(values))[trial % 3]
        return paddle.to_tensor(np.asarray(values).astype(self.dtype))


class Calls:
    """Arguments for a function: as the options describe them, or else as its `input_spec` does."""

    def __init__(
        self, function: StaticFunction, options: Sequence[str], dims: Sequence[str], seed: int
    ) -> None:
        self._specs, self._seed = subject_of(function).specs(), seed
        self._given = _by_parameter(self._specs, options) if options else self._specs.spec
        self._signature = inspect.signature(function)
        if missing := [name for name in self._specs.required if name not in self._given]:
            name = missing[0]
            raise UsageError(f"`{name}` needs a value, as in --input '{name}:float32[batch,3]'")
        self._tensors = _inputs_in(self._given)
        self._sizes, self._has_dims = self._fixed_sizes(dims), bool(dims)

    @property
    def dynamic_shapes(self) -> dict[str, object]:
        def dims(one: object) -> dict[int, Dim] | None:
            return one.dims if isinstance(one, TensorInput) else None

        return {
            name: tree_map(dims, given, _is_branch)
            for name, given in self._given.items()
            if name.isidentifier() and any(one.dims for one in _inputs_in(given))
        }

    def input_spec(self) -> dict[str, object]:
        """Examples where the options chose values or sizes, and elsewhere only the types."""
        random = np.random.default_rng([self._seed, 0])

        def describe(one: object) -> object:
            if not isinstance(one, TensorInput):
                return one
            if self._has_dims or one.bounds or one.array is not None:
                return one.draw(self._sizes, 0, random)
            return InputSpec([None if isinstance(n, str) else n for n in one.shape], one.dtype)

        return {name: tree_map(describe, one, _is_branch) for name, one in self._given.items()}

    def by_name(self, trial: int = 0) -> dict[str, object]:
        random = np.random.default_rng([self._seed, trial])

        def draw(one: object) -> object:
            if isinstance(one, InputSpec):
                kind = type_of(one)
                one = TensorInput(kind.dtype, tuple("?" if n is None else n for n in kind.shape))
            return one.draw(self._sizes, trial, random) if isinstance(one, TensorInput) else one

        return {
            name: map_tensors(draw, tree_map(draw, one, _is_branch))
            for name, one in self._given.items()
        }

    def arguments(self, trial: int = 0) -> Arguments:
        """Draw one call's arguments, by position as far as possible, with defaults in the gaps."""
        named, args = self.by_name(trial), list[object]()
        while (label := self._specs.label(len(args))) in named or named.keys() & self._specs.names:
            parameter = self._signature.parameters.get(label)
            args.append(named.pop(label, parameter and parameter.default))
        return tuple(args), named

    def _fixed_sizes(self, dims: Sequence[str]) -> dict[str, int]:
        names = {n for one in self._tensors for n in one.shape if isinstance(n, str)}
        sizes = {}
        for text in dims:
            name, _, size = text.partition("=")
            if not size.isdecimal():
                raise UsageError(f"--dim takes NAME=SIZE, not {text!r}")
            if name not in names:
                raise UsageError(f"no --input has a dimension called {name!r}")
            sizes[name] = int(size)
        for one in self._tensors:
            for n, found in zip(one.shape, getattr(one.array, "shape", ()), strict=False):
                if isinstance(n, str) and sizes.setdefault(n, found) != found:
                    raise UsageError(f"{n!r} is given two sizes, {sizes[n]} and {found}")
        return sizes


def _is_branch(value: object) -> bool:
    return type(value) in (dict, list)


def _inputs_in(value: object) -> list[TensorInput]:
    return [leaf for leaf in leaves(value, _is_branch) if isinstance(leaf, TensorInput)]


def _by_parameter(specs: Specs, options: Sequence[str]) -> dict[str, object]:
    given: dict[str, list[_Entry]] = {}
    for position, text in enumerate(options):
        match = _NAMED.fullmatch(text)
        assert match
        is_named = bool(match["name"]) and not os.path.isfile(text)
        name, rest = (match["name"], match["rest"]) if is_named else (specs.label(position), text)
        if not specs.accepts(name, is_keyword=is_named):
            known = specs.parameters
            raise UsageError(f"--input {text} has no parameter to go to: there are {known}")
        keys = list(map(_key, _STEP.finditer(match["steps"]))) if is_named else []
        try:
            label = "_".join(map(str, [name, *keys]))
            value = _value(label, rest.lstrip(), is_literal=match["sign"] == "=")
        except ValueError as error:
            raise UsageError(f"--input {text}: {error}") from error
        given.setdefault(name, []).append((keys, value))
    return {name: _nested(name, entries) for name, entries in given.items()}


def _key(step: re.Match[str]) -> str | int:
    bare, quoted = step[1] or step[4], step[2] or step[3] or ""
    return int(bare) if bare and bare.isdecimal() else bare or quoted


def _nested(label: str, entries: Sequence[_Entry]) -> object:
    """The dicts and lists that hold each value at its keys. Numbers as keys make a list."""
    if not all(keys for keys, _ in entries):
        if len(entries) > 1:
            raise UsageError(f"`{label}` is given twice")
        return entries[0][1]
    below: dict[str | int, list[_Entry]] = {}
    for (key, *rest), value in entries:
        below.setdefault(key, []).append((rest, value))
    items = {key: _nested(f"{label}[{key!r}]", inner) for key, inner in below.items()}
    if not all(isinstance(key, int) for key in items):
        return items
    if missing := [at for at in range(len(items)) if at not in items]:
        raise UsageError(f"`{label}[{missing[0]}]` needs a value")
    return [items[at] for at in range(len(items))]


def _value(name: str, text: str, *, is_literal: bool) -> object:
    if typed := _TYPED.fullmatch(text):
        return _tensor(name, typed["dtype"], typed["shape"], typed["values"])
    if text.endswith(".npy"):
        array = _array(text)
        return TensorInput(array.dtype.name, array.shape, array=array)
    if not is_literal:
        raise ValueError(f"write it like {_FORMS}")
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        if text.isidentifier():  # A shell has taken its quotes.
            return text
        raise ValueError("that is no Python literal") from None


def _tensor(name: str, dtype: str, sizes: str, values: str | None) -> TensorInput:
    if dtype not in _DTYPES:
        raise ValueError(f"the dtype is none of {', '.join(_DTYPES)}")
    texts = sizes.split(",") if sizes.strip() else []
    shape = tuple(_size(text.strip(), f"{name}_{axis}") for axis, text in enumerate(texts))
    if values is None:
        return TensorInput(dtype, shape)
    if not values.endswith(".npy"):
        return TensorInput(dtype, shape, _bounds(values, dtype))
    array = _array(values)
    fits = (isinstance(n, str) or n == size for n, size in zip(shape, array.shape, strict=False))
    if array.ndim != len(shape) or not all(fits):
        raise ValueError(f"the file has shape {list(array.shape)}")
    return TensorInput(dtype, shape, array=array.astype(dtype))


def _size(text: str, default_name: str) -> int | str:
    if text in ("?", "-1", "None"):
        return default_name
    if not text.isdecimal() and not text.isidentifier():
        raise ValueError(f"a dimension is a size, a name or ?, not {text!r}")
    return int(text) if text.isdecimal() else text


def _bounds(text: str, dtype: str) -> tuple[float, float]:
    low, _, high = text.partition("..")
    try:
        bounds = float(low), float(high or low)
    except ValueError:
        raise ValueError("after = comes a number, LOW..HIGH or a .npy file") from None
    if not np.isfinite(bounds).all() or bounds[0] > bounds[1]:
        raise ValueError("the range must be finite, with its low end first")
    if (
        is_integer(dtype)
        and not np.iinfo(dtype).min <= bounds[0] <= bounds[1] <= np.iinfo(dtype).max
    ):
        raise ValueError(f"{dtype} cannot hold that")
    return bounds


def _array(path: str) -> NDArray[np.generic]:
    try:
        with open(path, "rb") as file:
            array: NDArray[np.generic] = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise ValueError(error.strerror) from error
    except (ValueError, EOFError) as error:
        raise ValueError("it is not a .npy file of numbers, or it is cut off") from error
    if array.dtype.name not in _DTYPES:
        raise ValueError(f"a tensor cannot hold {array.dtype}")
    return array.astype(array.dtype.name)  # in this machine's byte order

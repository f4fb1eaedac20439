"""A loaded model: what it takes and gives, and the checks on a call."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import paddle
from paddle import Tensor
from paddle.static import InputSpec

from ..backends.paddle.loading import SavedProgram
from ..bridge.recorder import dtype_name, type_of
from ..ir.constants import Array
from ..operators.state.pytree import is_nest, leaves_with_paths
from ..tracing.dimensions import NamedSizes

Bounds = Mapping[str, Mapping[str, int]]  # a dimension's name -> its "min" and "max", if any
Shapes = Mapping[str, Sequence[int | None] | InputSpec]  # by name. None or -1 leaves a size open.


_FAULTS = {"min": "must be at least {0}", "max": "must be at most {0}", "same": "is {0} in {1}"}


class Port(NamedTuple):
    """An input or output. A dimension is a size, a name, or None if it has neither."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None  # None if even the rank is unknown

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        return f"{self.name}: {self.dtype}[{', '.join(map(str, sizes))}]"


class Request(NamedTuple):
    """What `shapes=` asks of one input."""

    shape: list[int | None]
    dtype: str | None


Requests = Mapping[str, Request]


class Contents(NamedTuple):
    """What the reader of a format finds in a file, for one method."""

    inputs: list[Port]
    outputs: list[Port]
    bounds: Bounds
    params: Callable[[], dict[str, Array]]
    run: Callable[[list[Tensor]], list[Tensor]]
    program: SavedProgram | None = None  # If there is one, `run` takes its weights too.
    as_filed: Callable[[], paddle.static.Program] | None = None  # the file's own program


class Sizes:
    """The sizes that named dimensions have taken in one call, or in one `shapes=`."""

    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self._sizes = NamedSizes()

    def match(self, port: Port, shape: Sequence[int | None]) -> None:
        """Raise ValueError unless a shape fits an input. None leaves a dimension open."""
        if port.shape is None:
            return
        if len(shape) != len(port.shape):
            raise ValueError(f"input `{port}` has {len(port.shape)} dimensions, not {list(shape)}")
        for axis, (wanted, size) in enumerate(zip(port.shape, shape, strict=True)):
            if size is not None and (problem := self._problem(port.name, axis, wanted, size)):
                raise ValueError(f"dimension {axis} of input `{port}` is {size}, but {problem}")

    def _problem(self, name: str, axis: int, wanted: int | str | None, size: int) -> str | None:
        if not isinstance(wanted, str):
            return None if wanted in (None, size) else f"must be {wanted}"
        bounds = self._bounds.get(wanted, {})
        place = f"dimension {axis} of `{name}`"
        violation = self._sizes.bind(wanted, size, place, bounds.get("min"), bounds.get("max"))
        return (
            violation
            and f"`{wanted}` {_FAULTS[violation.rule].format(violation.size, violation.place)}"
        )

    def applied(self, port: Port) -> Port:
        """The port, with sizes for the names that have one."""
        known: dict[int | str | None, int] = dict(self._sizes.known())
        return port._replace(shape=port.shape and tuple(known.get(n, n) for n in port.shape))


def arrange(
    model: str, inputs: list[Port], args: tuple[object, ...], kwargs: dict[str, object]
) -> list[object]:
    """A value for each input, from a call by position or by name, flat or nested."""
    names, values = [port.name for port in inputs], [one for _, one in _leaves(args, "")]
    named = dict(leaf for key, value in kwargs.items() for leaf in _leaves(value, key))
    rest = names[len(values) :]
    if len(values) > len(names) or named.keys() != set(rest):
        given = " and ".join([f"{len(values)} by position", *(f"`{key}`" for key in named)])
        raise TypeError(f"{model} takes the inputs {names}, but was given {given}")
    return values + [named[name] for name in rest]


def _leaves(value: object, path: str) -> Iterator[tuple[str, object]]:
    """What a nest holds, depth first, under the names that its inputs have by default."""
    if isinstance(value, Mapping) and not isinstance(value, dict):  # A tokenizer's result is one.
        value = dict(value)
    for name, leaf in leaves_with_paths(value, path, is_nest):
        if isinstance(leaf, Mapping):
            yield from _leaves(leaf, name)
        elif leaf is not None:
            yield name, leaf


def as_tensor(port: Port, value: object) -> Tensor:
    if isinstance(value, np.ndarray | np.generic):
        value = paddle.to_tensor(value)
    if not isinstance(value, paddle.Tensor):
        raise TypeError(f"input `{port}` must be a tensor or an array, not {type(value).__name__}")
    check_dtype(port, value.dtype)
    return value


def check_dtype(port: Port, dtype: object) -> None:
    if dtype_name(dtype) != port.dtype:
        raise TypeError(f"input `{port}` was given a tensor of {dtype_name(dtype)}")


def checked_bounds(recorded: object) -> Bounds:
    """The bounds that a file records, if they have the right form."""
    if not isinstance(recorded, dict) or not all(
        isinstance(one, dict) and all(isinstance(one.get(key, 0), int) for key in ("min", "max"))
        for one in recorded.values()
    ):
        raise ValueError("the bounds of its dimensions are damaged")
    return recorded


def bind(contents: Contents, requests: Requests) -> Contents:
    """Give sizes to the unknown dimensions of some inputs, and to their namesakes everywhere."""
    sizes, ports = Sizes(contents.bounds), {port.name: port for port in contents.inputs}
    for name, (shape, dtype) in requests.items():
        if name not in ports:
            raise ValueError(f"`shapes` names `{name}`, but the inputs are {list(ports)}")
        if dtype not in (None, ports[name].dtype):
            raise ValueError(f"input `{ports[name]}` cannot be made {dtype}")
        sizes.match(ports[name], shape)
        before = ports[name].shape or [None] * len(shape)
        merged = tuple(old if new is None else new for old, new in zip(before, shape, strict=True))
        ports[name] = ports[name]._replace(shape=merged)
    return contents._replace(
        inputs=[sizes.applied(port) for port in ports.values()],
        outputs=[sizes.applied(port) for port in contents.outputs],
    )


def requests_in(shapes: Shapes) -> Requests:
    requests = {}
    for name, given in shapes.items():
        dtype = None
        if isinstance(given, InputSpec):
            given, dtype = given.shape, type_of(given).dtype
        if not isinstance(given, list | tuple) or not all(map(_is_size, given)):
            raise ValueError(f"the shape for `{name}` must be a list of sizes, not {given!r}")
        requests[name] = Request([None if n in (None, -1) else int(n) for n in given], dtype)
    return requests


def _is_size(value: object) -> bool:
    return value is None or (isinstance(value, numbers.Integral) and int(value) >= -1)


def require_static(inputs: list[Port]) -> None:
    for port in inputs:
        for axis, size in enumerate([None] if port.shape is None else port.shape):
            if not isinstance(size, int):
                named = f" (`{size}`)" if size else ""
                raise ValueError(
                    f"dimension {axis}{named} of input `{port}` is unknown, and static=True. "
                    f'Give its size in `shapes={{"{port.name}": [...]}}`.'
                )

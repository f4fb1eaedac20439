"""Record all that a user can see of one call: result, exception, arguments, state, gradients."""

from __future__ import annotations

import enum
import numbers
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import paddle

from .. import errors
from . import reach


class TensorCopy(NamedTuple):
    """A tensor's contents at one moment."""

    dtype: str
    values: np.ndarray[Any, np.dtype[Any]]

    def __repr__(self) -> str:
        return f"a {self.dtype}{list(self.values.shape)} tensor"


class Kind(NamedTuple):
    """A container or an object, whose contents are recorded under paths of their own."""

    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass
class Observation:
    """What one call did. `seen` maps a path such as `result[0]` or `self.count` to its value."""

    seen: dict[str, object]
    error: Exception | None = None


def observe(
    subject: object, call: Callable[..., object], args: tuple[object, ...], grad: bool
) -> Observation:
    """Make one call, in place of `subject`, and record what came of it."""
    sources = _gradient_sources(subject, args) if grad else {}
    with paddle.set_grad_enabled(grad):
        try:
            result, error = call(*args), None
        except Exception as raised:
            result, error = None, raised
        seen = _record(reach.walk(result, "result")) | _record(reach.walk(args, "args"))
        seen |= _record(reach.walk(subject, "self"))
        if grad and error is None:
            _backpropagate(result)
    for path, source in sources.items():
        # No gradient and a gradient of zeros say the same thing.
        seen[f"{path}.grad"] = _copy(
            paddle.zeros_like(source) if source.grad is None else source.grad
        )
    for source in sources.values():
        source.clear_gradient(False)
    return Observation(seen, error)


def has_users_text(error: Exception) -> bool:
    """True if a `raise` or `assert` of the user's own chose the text of this exception."""
    frame = errors.explicit_raise_in(error)
    if frame is None or (isinstance(error, AssertionError) and "@pytest_ar" in frame.f_globals):
        return False  # An operation failed, or pytest rewrote the `assert`.
    return errors.is_users(frame)


def _floats(parts: reach.Parts) -> dict[str, paddle.Tensor]:
    return {
        path: part
        for path, part in parts
        if isinstance(part, paddle.Tensor) and part.is_floating_point()
    }


def _gradient_sources(subject: object, args: tuple[object, ...]) -> dict[str, paddle.Tensor]:
    passed = _floats(reach.walk(args, "args"))
    for tensor in passed.values():
        tensor.stop_gradient = False
    held = _floats(reach.walk(subject, "self"))
    return passed | {path: t for path, t in held.items() if t.is_leaf and not t.stop_gradient}


def _backpropagate(result: object) -> None:
    # Uneven weights, so that a permuted or shifted gradient cannot pass.
    terms = [
        (t.astype("float64") * paddle.linspace(0.5, 1.5, int(t.size), "float64").reshape(t.shape))
        for t in _floats(reach.walk(result, "result")).values()
        if not t.stop_gradient and 0 not in t.shape
    ]
    if terms:
        paddle.add_n([term.sum() for term in terms]).backward()


def _record(parts: Iterable[tuple[str, object]]) -> dict[str, object]:
    seen: dict[str, object] = {}
    for path, part in parts:
        if callable(part) and not isinstance(part, int):  # Paddle's `x.size` is both
            continue  # converting a function or a Layer is no change of state
        while path in seen:  # two functions may each have a variable of this name
            path += "'"
        seen[path] = _copy(part)
    return seen


def _copy(value: object) -> object:
    if isinstance(value, paddle.Tensor):
        dtype = str(value.dtype).removeprefix("paddle.")
        # NumPy has no bfloat16, and would show its bits as integers.
        readable = value.astype("float32") if dtype == "bfloat16" else value
        return TensorCopy(dtype, readable.numpy().copy())
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, enum.Enum | paddle.dtype):
        return Kind(repr(value))
    if value is None or isinstance(value, numbers.Number | np.generic | str | bytes | range):
        return value
    if isinstance(value, set | frozenset):
        return Kind(f"the set {{{', '.join(sorted(repr(_copy(item)) for item in value))}}}")
    name = type(value).__name__
    if isinstance(value, Mapping):
        return Kind(f"a {name} with keys {sorted(map(repr, value))}".replace('"', ""))
    if isinstance(value, list | tuple | deque):
        return Kind(f"a {'list' if isinstance(value, paddle.Size) else name} of {len(value)}")
    return Kind(f"a {name}")

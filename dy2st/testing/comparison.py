"""Find the first thing in which a converted call differs from the eager one."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np

from .observation import Kind, Observation, TensorCopy, has_users_text

_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float64": 1e-7, "complex128": 1e-7}
_USUAL_TOLERANCE = 1e-5
_NOTHING = Kind("nothing")


class Tolerance(NamedTuple):
    """How far floats may differ. `None` leaves it to the dtype."""

    rtol: float | None = None
    atol: float | None = None

    def of(self, dtype: str) -> tuple[float, float]:
        usual = _TOLERANCES.get(dtype, _USUAL_TOLERANCE)
        return usual if self.rtol is None else self.rtol, usual if self.atol is None else self.atol


def difference(eager: Observation, converted: Observation, tolerance: Tolerance) -> str | None:
    """The first difference, in words, or `None`."""
    if not _same_error(eager.error, converted.error):
        return f"eager {_outcome(eager.error)}, but converted {_outcome(converted.error)}"
    for path in eager.seen | converted.seen:
        expected, actual = eager.seen.get(path, _NOTHING), converted.seen.get(path, _NOTHING)
        if found := _compare(expected, actual, tolerance):
            return f"`{path}` {found}"
    return None


def _same_error(expected: Exception | None, actual: Exception | None) -> bool:
    # By name, since a class that the subject defines is a new one on each side.
    if repr(type(expected)) != repr(type(actual)):
        return False
    # Paddle words its own errors differently in its two modes.
    return expected is None or not has_users_text(expected) or str(expected) == str(actual)


def _outcome(error: Exception | None) -> str:
    return "returned" if error is None else f"raised {error!r}"


def _compare(expected: object, actual: object, tolerance: Tolerance) -> str | None:
    if isinstance(expected, TensorCopy):
        if isinstance(actual, TensorCopy) and repr(expected) == repr(actual):
            return _compare_values(expected.values, actual.values, *tolerance.of(expected.dtype))
    elif isinstance(expected, np.ndarray | np.number | np.bool_ | numbers.Number):
        # What a graph computes in place of a Python number or an array is a tensor.
        want = np.asarray(expected)
        got = actual.values if isinstance(actual, TensorCopy) else np.asarray(actual)
        if want.ndim == 0 and got.size == 1:
            got = got.reshape(())
        if want.shape == got.shape and got.dtype.kind in "biufc" and want.dtype.kind in "biufc":
            # A Python float may have been computed in any precision.
            dtype = want.dtype.name if isinstance(expected, np.ndarray) else "float32"
            return _compare_values(want, got, *tolerance.of(dtype))
        if not isinstance(actual, TensorCopy) and np.array_equal(want, got):
            return None
    elif type(expected) is type(actual) and expected == actual:
        return None
    return f"is {expected!r} in eager, but {actual!r} converted"


def _compare_values(
    expected: np.typing.NDArray[Any], actual: np.typing.NDArray[Any], rtol: float, atol: float
) -> str | None:
    exact = expected.dtype.kind in "biu"
    close = expected == actual if exact else np.isclose(actual, expected, rtol, atol, True)
    if close.all():
        return None
    with np.errstate(invalid="ignore"):
        gaps = np.where(close, -1.0, np.abs(expected.astype(complex) - actual.astype(complex)))
    worst = np.unravel_index(np.argmax(gaps), gaps.shape)
    values = f"{expected[worst]!s} in eager, but {actual[worst]!s} converted"
    limits = "" if exact else f" (rtol={rtol:g}, atol={atol:g})"
    if expected.size == 1:
        return f"differs by {gaps[worst]:.3g}{limits}: {values}"
    return (
        f"differs in {np.count_nonzero(~close)} of {close.size} elements{limits}, "
        f"by up to {gaps[worst]:.3g} at {[int(i) for i in worst]}: {values}"
    )

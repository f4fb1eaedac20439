"""Say how a generated program compares, converted, with what it does eagerly."""

import contextlib
import traceback
from typing import NamedTuple
from unittest import mock

import numpy as np
import paddle

import dy2st
from dy2st.ir.passes import observing
from dy2st.ir.verify import verify_after
from tests.fuzz.eager_bugs import stopping_at_eager_bugs
from tests.fuzz.observation import observe

# What the rules of staging allow to be refused. Any other refusal is a failure.
ALLOWED_REFUSALS = (
    "memory is overwritten in place",
    "a list is changed, and a tensor decides whether another list is the same object",
    "an exception that depends on a tensor cannot be caught",
    "is reshaped and changed in place, but is not contiguous",
    "clean-up that changes state or raises cannot follow",
    "Paddle cannot put this call of `embedding` in a graph",  # if the table's length is unknown
)
TOLERANCE = 2e-4
LARGEST = 1e4  # Beyond it, rounding alone can move a result past the tolerance.


class Verdict(NamedTuple):
    kind: str  # same, same gradients, refused, unusable, or a kind of failure
    detail: str = ""

    @property
    def failed(self):
        return self.kind not in ("same", "same gradients", "refused", "unusable")


def judge(source, backend=None):
    expected = expect(source)
    return expected if isinstance(expected, Verdict) else compare(source, expected, backend)


def expect(source):
    """What eager mode shows of each call, or the verdict that the program is unusable."""
    try:
        with stopping_at_eager_bugs():
            calls = observe(source, convert=False)
    except Exception as error:
        return Verdict("unusable", repr(error))
    if not all(is_tame(call.values, call.exact) for call in calls):
        return Verdict("unusable", "the values blow up")
    return calls


def compare(source, expected, backend):
    try:
        with observing(verify_after):
            actual = observe(source, backend)
    except dy2st.ConversionError as error:
        allowed = any(rule in str(error).partition("\n")[0] for rule in ALLOWED_REFUSALS)
        return Verdict("refused" if allowed else "wrongly refused", str(error))
    except Exception as error:
        return Verdict(type(error).__name__, "".join(traceback.format_exception(error, limit=-8)))
    return compare_calls(expected, actual)


def compare_calls(expected, actual, tolerance=TOLERANCE):
    kind = "same"
    for call, (want, got) in enumerate(zip(expected, actual, strict=True)):
        if found := difference(want.values, got.values, tolerance, want.exact):
            return Verdict("wrong value", f"call {call}: {found}")
        # Eager has no gradients once a tensor that it saved has been overwritten.
        if want.gradients and isinstance(want.gradients, dict) and is_tame(want.gradients):
            if isinstance(got.gradients, str):
                return Verdict("failed backward", f"call {call}: {got.gradients}")
            if found := difference(want.gradients, got.gradients, tolerance):
                return Verdict("wrong gradient", f"call {call}: {found}")
            kind = "same gradients"
    return Verdict(kind)


def difference(expected, actual, tolerance, exact=()):
    if expected.keys() != actual.keys() and expected.get("error") == actual.get("error"):
        return f"eager has {list(expected)}, converted {list(actual)}"
    for path, want in expected.items():
        got = actual[path]
        if not isinstance(want, np.ndarray):  # A Python number may come back as a tensor.
            same = want == (got.item() if isinstance(got, np.ndarray) and got.size == 1 else got)
        elif not isinstance(got, np.ndarray) or (got.dtype, got.shape) != (want.dtype, want.shape):
            same = False
        elif path in exact or want.dtype.kind != "f":
            same = np.array_equal(got, want, equal_nan=True)
        else:
            same = np.allclose(got, want, 0, tolerance * (1 + np.abs(want).max(initial=0)))
        if not same:
            return f"{path} is {shown(want)} in eager, and {shown(got)} converted{worst(want, got)}"
    return None


def shown(value):
    if not isinstance(value, np.ndarray):
        return repr(value)
    return f"{value.dtype}{list(value.shape)} {np.array2string(value, threshold=60)}"


def worst(want, got):
    """Where two arrays of one shape differ the most."""
    if np.shape(want) != np.shape(got) or np.size(want) < 2:
        return ""
    with np.errstate(invalid="ignore"):
        same = np.isclose(want, got, 0, 0, equal_nan=True)
        gaps = np.where(same, 0, abs(want.astype("float64") - got))
    at = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    return f"\n{(~same).sum()} differ. At {list(at)}, {want[at]} became {got[at]}"


def is_tame(values, exact=()):
    arrays = [v for path, v in values.items() if isinstance(v, np.ndarray) and path not in exact]
    return all((np.abs(array) < LARGEST).all() for array in arrays)


def is_ill_conditioned(source):
    """Whether rounding alone changes what the program does. Eager mode is the only witness.

    Eager runs it twice more, with the result of every float operator that rounded moved by a few
    units in the last place, at random. A program is ill conditioned if that flips a test, or moves
    a result by a good part of the tolerance. Exact results stay as they are, and so do exact ties.
    """
    expected = expect(source)
    for seed in range(2):
        with jitter(np.random.default_rng(seed)):
            jittered = expect(source)
        if isinstance(expected, Verdict) or isinstance(jittered, Verdict):
            return True
        if compare_calls(expected, jittered, TOLERANCE / 2).failed:
            return True
    return False


@contextlib.contextmanager
def jitter(random):
    def jittered(method):
        def call(*args, **kwargs):
            result = method(*args, **kwargs)
            if not (paddle.is_tensor(result) and result.dtype == paddle.float32):
                return result
            values = result.numpy()
            # A value whose last eight bits are zero is all but surely exact.
            rounded = np.isfinite(values) & (values.view("int32") & 0xFF != 0)
            if not rounded.any():
                return result
            factors = 1 + rounded * random.integers(-2, 3, values.shape) * 2.0**-23
            return paddle.multiply(result, paddle.to_tensor(factors, "float32"))

        return call

    operators = ("__add__", "__sub__", "__mul__", "__truediv__", "__matmul__")
    with contextlib.ExitStack() as stack:
        for name in (*operators, "sum", "mean", "cumsum", "tanh", "sin", "exp", "log", "sqrt"):
            method = jittered(getattr(paddle.Tensor, name))
            stack.enter_context(mock.patch.object(paddle.Tensor, name, method))
        yield

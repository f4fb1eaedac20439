"""Compile many ops as one function, between guard pages, and compare each with eager."""

import contextlib
import dataclasses
import warnings
from unittest import mock

import numpy as np
import paddle

import dy2st
from dy2st.backends import native

FLOATS = ("float32", "float64")
INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
TOLERANCES = {"float32": 2e-5, "float64": 1e-11}


@contextlib.contextmanager
def all_native():
    """Compile with guard pages, and fail if anything is left to Paddle."""
    guarded, compiled = native.backend_for(guarded=True), []

    def compile_graph(graph, **options):
        compiled.append(guarded.compile(graph, **options))
        return compiled[-1]

    with mock.patch.object(native, "BACKEND", dataclasses.replace(guarded, compile=compile_graph)):
        yield
    [run] = compiled
    assert not run.left_to_paddle, run.left_to_paddle


def convert(function, arrays, *, any_size, backend="native"):
    """With `any_size`, no dimension is known."""
    specs = [
        dy2st.InputSpec([None] * x.ndim if any_size else list(x.shape), x.dtype.name)
        for x in arrays
    ]
    return dy2st.to_static(function, specs, backend=backend)


def tensors(arrays):
    return [paddle.to_tensor(x) for x in arrays]


def numbers(shape, dtype, seed=0):
    """Small numbers of both signs, with ties. Their sums are exact in any order."""
    random = np.random.default_rng([seed, *shape])
    whole = random.integers(-8, 9, shape)
    return np.array(
        whole > 0 if dtype == "bool" else whole / 2 if dtype in FLOATS else whole
    ).astype(dtype)


def _eager(op, arrays):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [y.numpy() for y in paddle.utils.flatten(op(*tensors(arrays)))]


def _has_kernel(op, arrays):
    try:
        _eager(op, arrays)
    except (RuntimeError, TypeError, ValueError, NotImplementedError):
        return False
    return True


def _difference(got, want, *, signed_zeros):
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{got.shape} for {want.dtype}{want.shape}"
    differs = got != want
    if slack := TOLERANCES.get(want.dtype.name):
        differs = ~np.isclose(got, want, slack, slack, equal_nan=True)
        differs |= signed_zeros & (got == want) & (np.signbit(got) != np.signbit(want))
    if differs.any():
        return f"{got[differs][:4]} for {want[differs][:4]} at {np.argwhere(differs)[:4].tolist()}"


def assert_agree(ops, calls, *, any_size=False, signed_zeros=False):
    """`ops` maps names to functions, and each call is a list of arrays for them.

    An op is passed over if eager has no kernel for the dtypes of the first call.
    """
    ops = {name: op for name, op in ops.items() if _has_kernel(op, calls[0])}
    functions, errors = list(ops.values()), {}
    assert ops

    def batch(*xs):
        return [op(*xs) for op in functions]

    with all_native():
        converted = convert(batch, calls[0], any_size=any_size)
        for arrays in calls:
            for (name, op), results in zip(ops.items(), converted(*tensors(arrays)), strict=True):
                pairs = zip(paddle.utils.flatten(results), _eager(op, arrays), strict=True)
                for got, want in pairs:
                    if why := _difference(got.numpy(), want, signed_zeros=signed_zeros):
                        given = [x.tolist() if x.size < 4 else x.shape for x in arrays]
                        errors.setdefault(name, f"{name} on {given}: {why}")
    assert not errors, "\n".join(errors.values())

"""Python's own functions of numbers (`bool`, `int`, `math.sqrt`...), on staged values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

from ..python.unconverted_calls import for_each_option
from ..state.graph_value import Value
from ..state.registry import Function, Overrides
from ..tensors.ndarray import Array
from ..tensors.predicates import is_staged
from ..tensors.scalars import Boolean, Integer, Real, Scalar, check, is_nonnegative, kind_of, scalar
from ..tensors.shapes import product
from ..tensors.values import (
    emit,
    lift,
    only_element,
    refuse_python_value,
)

OVERRIDES = Overrides()


def _number(item: Any, kind: type) -> Real:
    """`int(item)` or `float(item)`."""
    if not is_staged(item):
        number: float = kind(item)
        return number
    if not isinstance(item, Scalar):
        text = f"only one element variable can be converted to {kind.__name__}."
        if isinstance(item, Array):
            item = only_element(item.value, TypeError(text))
        else:
            item = only_element(lift(item), AssertionError(text))
    return scalar(item, kind)


def _plain(item: object) -> Any:
    """A staged value as the Python number that it holds."""
    if not is_staged(item):
        return item
    return _number(item, kind_of(item.value if isinstance(item, Array) else item) or float)


def _where(condition: Value, first: Real, second: Real) -> Scalar:
    return Scalar(emit("where", condition, scalar(first, float), scalar(second, float)))


def _unary(
    op: str, is_invalid: Callable[[Scalar], Scalar] | None = None, overflows: bool = False
) -> Callable[..., Scalar]:
    """A function of one float, computed by Paddle's `op`, that raises where `math` would."""

    def function(item: object) -> Scalar:
        x = scalar(_number(item, float))
        if is_invalid and not (op == "sqrt" and x.nonnegative):
            check(is_invalid(x), ValueError("math domain error"))
        y = Scalar(emit(op, x), nonnegative=op in ("sqrt", "exp", "abs"))
        if overflows:
            check((abs(y) == math.inf) & (abs(x) != math.inf), OverflowError("math range error"))
        return y

    return function


def _log(x: Real, *base: Real) -> Real:
    def natural(item: Real) -> Real:
        return _unary("log", lambda x: x <= 0)(item) if is_staged(item) else math.log(item)

    return natural(x) / natural(*base) if base else natural(x)


def _pow(x: object, y: object) -> Scalar:
    x, y = _number(x, float), _number(y, float)
    if not (is_nonnegative(x) and is_nonnegative(y)):
        check(((x < 0) & (y % 1 != 0)) | ((x == 0) & (y < 0)), ValueError("math domain error"))
    return Scalar(emit("elementwise_pow", scalar(x), scalar(y)))


def _fmod(x: object, y: object) -> Scalar:
    x, y = scalar(_number(x, float)), _number(y, float)
    check(y == 0, ValueError("math domain error"))
    rest = Scalar(emit("remainder", abs(x), scalar(abs(y))))
    return _where(x < 0, -rest, rest)


def _isclose(a: object, b: object, *, rel_tol: Real = 1e-9, abs_tol: Real = 0.0) -> Boolean:
    x, y = _number(a, float), _number(b, float)
    gap, *limits = map(_magnitude, (x - y, rel_tol * x, rel_tol * y))
    near = (gap <= limits[0]) | (gap <= limits[1]) | (gap <= abs_tol)
    return (x == y) | (near & (gap != math.inf))


def _magnitude(number: Real) -> Real:
    return number.__abs__()


def _on_floats(op: str) -> Function:
    return lambda *items: Scalar(emit(op, *(scalar(_number(item, float)) for item in items)))


def _round(number: Any, ndigits: int | None = None) -> object:
    if isinstance(number, Array) and ndigits is None:
        number = _plain(number)
    return round(number, ndigits)


def _divmod(a: Any, b: Any) -> object:
    return (a // b, a % b) if Array in (type(a), type(b)) else divmod(a, b)


def _power(base: Any, exp: object, mod: object = None) -> object:
    return base**exp if mod is None else refuse_python_value("int")


def _when_staged(function: Function, staged: Function) -> Function:
    """Call `staged` if an argument is known only at run time, and else the function itself."""

    @functools.wraps(function, updated=())
    def dispatch(*args: object, **kwargs: object) -> object:
        is_needed = any(map(is_staged, (*args, *kwargs.values())))
        return (staged if is_needed else function)(*args, **kwargs)

    return dispatch


OVERRIDES.call(Scalar.is_integer)(Scalar.is_integer)  # Or it would be taken for Paddle's method.


def _prod(items: Iterable[Integer], *, start: Integer = 1) -> Integer:
    return product([start, *items])


# What runs in place of each function when an argument is known only at run time.
_STAGED_VERSIONS: dict[Function, Function] = {
    int: lambda x: _number(x, int),
    float: lambda x: _number(x, float),
    round: _round,
    pow: _power,
    divmod: _divmod,
    math.floor: lambda x: math.floor(_plain(x)),
    math.ceil: lambda x: math.ceil(_plain(x)),
    math.trunc: lambda x: _number(x, int),
    math.sqrt: _unary("sqrt", lambda x: x < 0),
    math.log: _log,
    math.log2: _unary("log2", lambda x: x <= 0),
    math.log10: _unary("log10", lambda x: x <= 0),
    math.log1p: _unary("log1p", lambda x: x <= -1),
    math.asin: _unary("asin", lambda x: abs(x) > 1),
    math.acos: _unary("acos", lambda x: abs(x) > 1),
    math.acosh: _unary("acosh", lambda x: x < 1),
    math.atanh: _unary("atanh", lambda x: abs(x) >= 1),
    math.fabs: _unary("abs"),
    math.pow: _pow,
    math.fmod: _fmod,
    math.isclose: _isclose,
    math.atan2: _on_floats("atan2"),
    math.copysign: _on_floats("copysign"),
    math.hypot: lambda *xs: Scalar(emit("sqrt", scalar(sum(_number(x, float) ** 2 for x in xs)))),
    math.degrees: lambda x: _number(x, float) * (180 / math.pi),
    math.radians: lambda x: _number(x, float) * (math.pi / 180),
    **{getattr(math, op): _unary(op, overflows=True) for op in "exp expm1 sinh cosh".split()},
    **{
        getattr(math, op): _unary(op)
        for op in "sin cos tan atan tanh asinh erf lgamma isnan isinf isfinite".split()
    },
}

for _function, _staged in _STAGED_VERSIONS.items():
    OVERRIDES.call(_function)(for_each_option(_when_staged(_function, _staged)))
OVERRIDES.call(math.prod)(for_each_option(_prod))

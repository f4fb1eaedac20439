"""Python numbers whose value is known only at run time, such as `x.item()` or `x.shape[0]`."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeAlias, TypeGuard

import numpy as np

from ...errors import ConversionError
from ...ir import Var, dtypes
from ...ir.dtypes import NUMBER_DTYPES
from ..state.caveats import note_type_read
from ..state.graph_value import Predicate, Value
from ..state.pytree import tree_map
from ..state.registry import Function
from ..state.staged_strings import hole_for
from ..state.trace import running
from .values import (
    TENSORS,
    cast,
    constant,
    copy,
    detach,
    dtype_of,
    emit,
    lift,
    only_element,
    raise_if,
    recorder,
    refuse_python_value,
    reshape,
)

_KINDS = {dtype: kind for kind, dtype in NUMBER_DTYPES.items()}

_ELEMENTS: dict[dtypes.Kind | None, type] = {
    dtypes.Kind.BOOL: bool,
    dtypes.Kind.INTEGER: int,
    dtypes.Kind.FLOAT: float,
}

ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "elementwise_pow",
}
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less_than",
    "le": "less_equal",
    "gt": "greater_than",
    "ge": "greater_equal",
}
BITWISE = {
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
OPERATORS = ARITHMETIC | COMPARISONS | BITWISE

_SHIFTS = ("lshift", "rshift")
_KEEPS_SIGN = ("add", "mul", "truediv", "floordiv", "mod", "pow")
_MAY_OVERFLOW = ("add", "sub", "mul", "floordiv", "lshift")
_LONGEST_PRODUCT = 64


class PythonInts(set[Var]):
    """The results of arithmetic on Python's ints, which must not wrap as a tensor's would."""

    is_paused = False


class Quotients(set[Var]):
    """The results of `int / int`, which Python rounds only once."""


def _python_ints() -> PythonInts:
    """Ops may also be recorded outside any trace."""
    return trace.side_table(PythonInts) if (trace := running()) else PythonInts()


@contextlib.contextmanager
def in_range() -> Iterator[None]:
    """Enclose arithmetic of our own, on positions and lengths, that is known not to overflow."""
    ints = _python_ints()
    outer, ints.is_paused = ints.is_paused, True
    try:
        yield
    finally:
        ints.is_paused = outer


def _unwrapping(value: Value) -> Value:
    """Have the op that made a number raise `OverflowError`, if it is an int that does not fit."""
    ints = _python_ints()
    if dtype_of(value) == "int64" and not ints.is_paused:
        ints.add(recorder().var(value))
    return value


def apply(name: str, left: Value, right: Value) -> Value:
    """Emit the op for one of Python's binary operators, named as in `add` or `lt`."""
    arithmetic_shift = [True] if name in _SHIFTS else []
    return emit(OPERATORS[name], left, right, *arithmetic_shift)


def python_operator(name: str) -> Callable[[object, object], Any]:
    return getattr(operator, f"__{name}__")  # type: ignore[no-any-return]


def define_operators(owner: type, binary: Callable[[str, Any, Any], object], *more: str) -> None:
    """Give a class Python's binary operators, each a call of `binary(name, left, right)`."""
    for name, method in operator_methods(binary, *more).items():
        setattr(owner, name, method)


def operator_methods(binary: Callable[[str, Any, Any], object], *more: str) -> dict[str, Function]:
    def pair(name: str) -> dict[str, Function]:
        methods = {f"__{name}__": lambda self, other: binary(name, self, other)}
        if name not in COMPARISONS:
            methods[f"__r{name}__"] = lambda self, other: binary(name, other, self)
        return methods

    return {key: method for name in (*OPERATORS, *more) for key, method in pair(name).items()}


class Scalar(Value):
    """A `bool`, `int` or `float`, held in a 0-d value of 64 bits that nothing writes to."""

    __array_ufunc__ = None
    candidates: tuple[float, ...] = ()  # The Python numbers that it is one of, if that is known.
    positive = False  # Lets `step == 0` be decided in the iterations after a loop's first.

    def __init__(self, value: Value, *, nonnegative: bool = False) -> None:
        super().__init__(value)
        self.kind: type = _KINDS[dtype_of(value)]
        self.nonnegative = nonnegative or self.kind is bool  # Saves run-time checks.

    @property
    def tensor(self) -> Value:
        """The same value, with a tensor's operators."""
        return Value(self)

    def __neg__(self) -> Scalar:
        return _binary("mul", self, -1)  # type: ignore[no-any-return]

    def __pos__(self) -> Scalar:
        return scalar(self, int) if self.kind is bool else self

    def __abs__(self) -> Scalar:
        if self.nonnegative:
            return +self
        return Scalar(_unwrapping(emit("abs", self)), nonnegative=True)

    def __invert__(self) -> Scalar:
        operator.invert(self.kind())
        return _binary("sub", -1, self)  # type: ignore[no-any-return]

    def __divmod__(self, other: Real) -> tuple[Scalar, Scalar]:
        return self // other, self % other

    def __rdivmod__(self, other: Real) -> tuple[Scalar, Scalar]:
        return other // self, other % self

    def __trunc__(self) -> Scalar:
        return scalar(self, int)

    def __floor__(self) -> Scalar:
        return self._rounded("floor")

    def __ceil__(self) -> Scalar:
        return self._rounded("ceil")

    def __round__(self, ndigits: int | None = None) -> Scalar:
        if ndigits is None:
            return self._rounded("round", 0)
        if self.kind is not float and operator.index(ndigits) >= 0:
            return +self
        if not 0 <= operator.index(ndigits) <= 11:
            raise ConversionError(
                "a run-time number can be rounded only to between 0 and 11 digits",
                "Scale the number, round it to an integer, and scale it back.",
            )
        return _round_to(self, 10.0**ndigits)

    def _rounded(self, op: str, *attrs: object) -> Scalar:
        if self.kind is not float:
            return +self
        return scalar(Scalar(emit(op, self, *attrs), nonnegative=self.nonnegative), int)

    def is_integer(self) -> Scalar:
        return self % 1 == 0

    def __bool__(self) -> NoReturn:
        refuse_python_value("bool")

    def __index__(self) -> NoReturn:
        refuse_python_value("int")

    __int__ = __index__

    def __float__(self) -> NoReturn:
        refuse_python_value("float")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        refuse_python_value("number for NumPy")

    def __hash__(self) -> NoReturn:
        raise ConversionError(
            "a number that is not known until the graph runs is used as a key, or put in a set",
            "Index a list or a tensor with it, compare it with each key in turn, or look it up "
            "in `dy2st.in_python`.",
        )

    def _not_a_container(self, *args: object) -> NoReturn:
        raise TypeError(f"'{self.kind.__name__}' object is not a sequence")

    __len__ = __getitem__ = __setitem__ = _not_a_container
    __iter__ = None  # type: ignore[assignment]  # A method would make it an `Iterable`.

    def __copy__(self) -> Scalar:
        return self

    def __deepcopy__(self, memo: object) -> Scalar:
        return self

    def __format__(self, spec: str) -> str:
        shown = format(self.kind(), spec)
        note_type_read(self, lambda kind: format(kind(), spec) != shown)
        return hole_for(self, lambda tensor: format(tensor.item(), spec))

    def __repr__(self) -> str:
        return format(self, "")

    __str__ = __repr__


# A Python number, known now or only at run time.
Boolean: TypeAlias = bool | Scalar
Integer: TypeAlias = int | Scalar
Real: TypeAlias = float | Scalar


def is_tensor(item: object) -> TypeGuard[Value]:
    """True for a graph value or an eager tensor, unless it stands for a Python number."""
    return isinstance(item, TENSORS) and not isinstance(item, Scalar)


def kind_of(item: object) -> type | None:
    """The Python type of a number, staged or not, or of a real tensor's elements."""
    if isinstance(item, Scalar):
        return item.kind
    if isinstance(item, TENSORS):
        return _ELEMENTS.get(dtypes.kind(dtype_of(item)))
    for kind, family in ((bool, np.bool_), (int, np.integer), (float, np.floating)):
        if isinstance(item, kind | family):
            return kind
    return None


def scalar(item: Any, kind: type | None = None) -> Scalar:
    """Turn a number or a one-element tensor into a Scalar, converted as by `kind(item)`."""
    own = kind_of(item)
    if own is None:
        raise ConversionError(
            "only a bool, an int or a real float can be a run-time Python number",
            "Keep this value in a tensor.",
        )
    kind = kind or own
    if not isinstance(item, TENSORS):
        number = kind(item)
        return Scalar(constant(np.array(number, NUMBER_DTYPES[kind])), nonnegative=number >= 0)
    if not isinstance(item, Scalar):
        error = ValueError("only one element tensors can be converted to Python scalars")
        element = only_element(lift(item), error)
        element = element if element.stop_gradient and own is not float else detach(element)
        item = Scalar(copy(reshape(element, []), NUMBER_DTYPES[own]))
    if own is float and kind is int:
        too_big = OverflowError("cannot convert float infinity to integer")
        not_a_number = (item != item, ValueError("cannot convert float NaN to integer"))
        raise_if(emit("logical_not", abs(item) < 2.0**63), too_big, not_a_number)
    return (
        item
        if own is kind
        else Scalar(cast(item, NUMBER_DTYPES[kind]), nonnegative=item.nonnegative)
    )


def as_dtype(number: object, dtype: str) -> Value:
    """Turn a number, staged or not, into a 0-d tensor of a dtype."""
    return cast(number.tensor, dtype) if isinstance(number, Scalar) else constant(number, dtype)


def scalars_as_tensors(item: object) -> Any:
    """Replace each Scalar by its tensor, which Paddle's static wrappers take for a number."""
    return tree_map(
        lambda leaf: leaf.tensor if isinstance(leaf, Scalar) else leaf,
        item,
        lambda node: type(node) in (list, tuple),
    )


def is_nonnegative(number: Real) -> bool:
    return number.nonnegative if isinstance(number, Scalar) else bool(number >= 0)


def is_positive(number: Real) -> bool:
    return number.positive if isinstance(number, Scalar) else bool(number > 0)


def check(condition: Predicate, error: BaseException) -> None:
    """Raise where a condition holds, whether that is known now or at run time."""
    if isinstance(condition, Value):
        raise_if(condition, error)
    elif condition:
        raise error


def _binary(name: str, left: Any, right: Any) -> Any:
    other = right if isinstance(left, Scalar) else left
    if isinstance(other, np.ndarray | np.float32 | np.float16):
        from .ndarray import array_operator  # Arrays are made of Scalars.

        return array_operator(name, left, right)
    if not isinstance(other, Scalar) and (isinstance(other, TENSORS) or not kind_of(other)):
        return NotImplemented
    kinds = [kind_of(left) or int, kind_of(right) or int]
    # Python itself says what type comes out, and which pairs are errors.
    result = type(python_operator(name)(kinds[0](1), kinds[1](1)))
    working = float if float in (*kinds, result) else int
    if kinds == [bool, bool] and name in ("and", "or", "xor"):
        return Scalar(emit(f"logical_{name}", as_dtype(left, "bool"), as_dtype(right, "bool")))
    if name in ("truediv", "floordiv", "mod"):
        check(right == 0, _error_from(name, kinds[0](1), kinds[1](0)))
    elif name in _SHIFTS and not is_nonnegative(right):
        check(right < 0, ValueError("negative shift count"))
    elif name == "pow":
        return _power(left, right, working)
    if working is int and not _fits(other):
        if name not in COMPARISONS:
            raise ConversionError(
                f"{other} does not fit in the 64 bits that a run-time int has", "Use a float."
            )
        working = float
    if name == "truediv" and float not in kinds and _fits(other):
        value = _quotient(left, right)
    else:
        value = apply(name, *(as_dtype(one, NUMBER_DTYPES[working]) for one in (left, right)))
    value = _unwrapping(value) if name in _MAY_OVERFLOW else value
    signless = name in _KEEPS_SIGN and is_nonnegative(right)
    made = Scalar(value, nonnegative=signless and (name == "mod" or is_nonnegative(left)))
    made.positive = name == "add" and made.nonnegative and any(map(is_positive, (left, right)))
    return made


def _fits(number: Integer) -> bool:
    return isinstance(number, Scalar) or -(2**63) <= number < 2**63


def _quotient(left: Integer, right: Integer) -> Value:
    value = apply("truediv", *(cast(as_dtype(one, "int64"), "float64") for one in (left, right)))
    if trace := running():
        trace.side_table(Quotients).add(recorder().var(value))
    return value


def _error_from(name: str, left: object, right: object) -> ZeroDivisionError:
    """Python's own error for a division by zero, whose text varies with types and version."""
    try:
        python_operator(name)(left, right)
    except ZeroDivisionError as error:
        return ZeroDivisionError(*error.args)
    raise AssertionError(name)


def _power(base: Any, exponent: Any, kind: type) -> Scalar:
    is_known = not isinstance(exponent, Scalar)
    if kind is int and is_known and 0 <= exponent <= _LONGEST_PRODUCT:
        return _product(+base, int(exponent))  # The kernel goes through a float.
    if kind is int and not is_known:
        if not exponent.nonnegative:
            rule = "an int to a negative power is a float, but here the result has to be an int"
            raise_if(exponent < 0, ConversionError(rule, "Make the base a float."))
        return _integer_power(base, +exponent)
    if not is_nonnegative(exponent):
        _check_both(base == 0, exponent < 0, _error_from("pow", 0.0, -1))
    if not is_nonnegative(base) and kind_of(exponent) is float:
        rule = "a negative number to a fractional power is complex, which is not supported"
        _check_both(base < 0, exponent % 1 != 0, ConversionError(rule, "Use `abs`."))
    value = apply("pow", as_dtype(base, "float64"), as_dtype(exponent, "float64"))
    return Scalar(value, nonnegative=is_nonnegative(base))


def _integer_power(base: Integer, exponent: Scalar) -> Scalar:
    """The kernel goes through a float, which holds the square root of any 64-bit power exactly."""
    if type(base) is int and base == 2:
        power = _unwrapping(apply("lshift", as_dtype(1, "int64"), exponent.tensor))
    else:
        factor, one = as_dtype(base, "int64"), as_dtype(1, "int64")
        root = Scalar(_unwrapping(apply("pow", factor, (exponent // 2).tensor)))
        power = root * root * Scalar(emit("where", (exponent % 2 == 1).tensor, factor, one))
    return Scalar(power, nonnegative=is_nonnegative(base))


def _check_both(first: Boolean, second: Boolean, error: BaseException) -> None:
    staged = [test for test in (first, second) if isinstance(test, Scalar)]
    if all(test for test in (first, second) if not isinstance(test, Scalar)):
        check(first & second if len(staged) == 2 else staged[0], error)


def _product(base: Scalar, exponent: int) -> Scalar:
    if exponent < 2:
        return base if exponent else scalar(1)
    half = _product(base, exponent // 2)
    square = Scalar(half * half, nonnegative=True)
    return square * base if exponent % 2 else square


def _round_to(number: Scalar, scale: float) -> Scalar:
    """Round to a multiple of `1 / scale`, as Python does.

    Python rounds the exact product, so the error of the float product has to break a tie.
    """
    scaled = number * scale
    spread = number * (2.0**27 + 1)
    high = spread - (spread - number)
    lost = (high * scale - scaled) + (number - high) * scale
    is_tie = abs(scaled - Scalar(emit("round", scaled, 0))) == 0.5
    nudged = scaled + is_tie * ((lost > 0) - (lost < 0)) * 0.25
    rounded = Scalar(emit("round", nudged, 0)) / scale
    return Scalar(emit("where", abs(scaled) < 2.0**52, rounded, number))


define_operators(Scalar, _binary)

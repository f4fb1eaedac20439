"""The elementwise primitives as instructions, on one element or on a vector of them.

A bool is an `i1` in a register and a byte in memory. A dtype that native code cannot compute in
is an integer of its size, which can only be moved about.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np
from llvmlite import ir

from ....ir import dtypes
from .code import BIT, F32, F64, I8, I32, I64, Code, Register, mangled
from .elementary import FUNCTIONS


def register_type(dtype: str) -> ir.Type:
    own = {"bool": BIT, "float32": F32, "float64": F64}.get(dtype)
    return own or ir.IntType(8 * dtypes.itemsize(dtype))


def memory_type(dtype: str) -> ir.Type:
    return I8 if dtype == "bool" else register_type(dtype)


def from_memory(x: Register, dtype: str) -> Register:
    return x.differs(0) if dtype == "bool" else x


def to_memory(x: Register) -> Register:
    return x.convert("zext", I8) if x.element == BIT else x


def constant(code: Code, dtype: str, data: bytes) -> Register:
    kind = register_type(dtype)
    if kind in (F32, F64):
        return code.typed(np.frombuffer(data, dtype).item(), kind)
    return code.typed(int.from_bytes(data, "little"), kind)


def identity(combine: str, dtype: str) -> float:
    """The value that `combine` leaves any other as it is with."""
    if combine in ("Add", "Mul"):
        return int(combine == "Mul")
    if dtype == "bool":
        lowest, highest = 0.0, 1.0
    elif dtypes.is_float(dtype):
        lowest, highest = -math.inf, math.inf
    else:
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    return highest if combine == "Min" else lowest


def apply(function: str, operands: list[Register], source: str, result: str) -> Register:
    """Apply a primitive. `source` is the dtype of its last operand, and `result` its own."""
    code = operands[0].code
    if function == "Where":
        return code.select(*operands)
    if function == "Cast":
        return _cast(operands[0], source, result)
    operands = code.unify(*operands)
    if source in ("bool", "uint8"):
        if source == "bool" and function in _LOGIC:
            return _LOGIC[function](*operands)
        # Both are unsigned, and the instructions below are signed.
        wide = apply(function, [_cast(x, source, "int32") for x in operands], "int32", result)
        return wide if wide.element == BIT else _cast(wide, "int32", result)
    table = _OF_FLOATS if operands[0].is_float else _OF_INTEGERS
    if function in table or function in _COMMON:
        return (table.get(function) or _COMMON[function])(*operands)
    return _elementary(function.lower(), *operands)


def _cast(x: Register, source: str, result: str) -> Register:
    kind, is_unsigned = register_type(result), source in ("bool", "uint8")
    if result == "bool":
        return x.differs(0)
    if kind == x.element:
        return x
    widens = source == "bool" or dtypes.itemsize(result) > dtypes.itemsize(source)
    if kind in (F32, F64):
        of_floats = "fpext" if widens else "fptrunc"
        return x.convert(of_floats if x.is_float else "uitofp" if is_unsigned else "sitofp", kind)
    if not x.is_float:
        return x.convert(("zext" if is_unsigned else "sext") if widens else "trunc", kind)
    # Out of range, LLVM's conversion is undefined. This is what eager gives on x86.
    whole = I64 if kind == I64 else I32
    limit = 2 ** (whole.width - 1)
    fits = x.code.intrinsic("fabs", x) < limit
    converted = x.code.select(fits, x.convert("fptosi", whole), -limit)
    return converted if kind == whole else converted.convert("trunc", kind)


def _elementary(name: str, *operands: Register) -> Register:
    """Call a function that is written once for each type. LLVM inlines the short ones."""
    code, kind = operands[0].code, operands[0].type
    label = f"dy2st.{name}.{mangled(kind)}"
    if label not in code.module.globals:
        own = Code(code.module, label, kind, [kind] * len(operands))
        own.function.attributes.add("inlinehint")
        own.finish(FUNCTIONS[name](*own.parameters))
    return code.call(code.module.globals[label], *operands)


def _intrinsic(name: str) -> Callable[..., Register]:
    return lambda *operands: operands[0].code.intrinsic(name, *operands)


def is_nan(x: Register) -> Register:
    return x.differs(x)


def _safe_divisor(y: Register) -> Register:
    """The processor traps on 0, which an idle lane holds, and on the lowest integer over -1."""
    return y.code.select(y.equals(0) | y.equals(-1), 1, y)


def _floored_remainder(x: Register, y: Register) -> Register:
    rest = x % _safe_divisor(y)
    return x.code.select(rest.differs(0) & ((rest ^ y) < 0), rest + y, rest)


def _integer_power(x: Register, y: Register) -> Register:
    """Eager computes it in double precision too."""
    code, dtype = x.code, f"int{x.element.width}"
    power = code.intrinsic("pow", x.convert("sitofp", F64), y.convert("sitofp", F64))
    return _cast(_cast(code.intrinsic("roundeven", power), "float64", "int64"), "int64", dtype)


def _can_shift(by: Register) -> Register:
    width: int = by.element.width
    return (by >= 0) & (by < width)


def _maximum(x: Register, y: Register) -> Register:
    return x.code.select((x > y) | is_nan(x), x, y)


def _log_add_exp(x: Register, y: Register) -> Register:
    gap = x.code.select(x.equals(y), 0, x.code.intrinsic("fabs", x - y))
    return _maximum(x, y) + _elementary("log1p", _elementary("exp", -gap))


def _sort_key(x: Register) -> Register:
    """An int64 that orders as the float does, with NaN last and both zeros equal."""
    whole = I32 if x.element == F32 else I64
    highest, bits = 2 ** (whole.width - 1) - 1, x.convert("bitcast", whole)
    key = x.code.select(is_nan(x), highest, x.code.select(bits < 0, -(bits & highest), bits))
    return key if whole == I64 else key.convert("sext", I64)


_Table = dict[str, Callable[..., Register]]

_COMMON: _Table = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Equal": Register.equals,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": is_nan,
}
_OF_FLOATS: _Table = {
    "Div": operator.truediv,
    "Abs": _intrinsic("fabs"),
    "Floor": _intrinsic("floor"),
    "Ceil": _intrinsic("ceil"),
    "Round": _intrinsic("roundeven"),
    "Sqrt": _intrinsic("sqrt"),
    "CopySign": _intrinsic("copysign"),
    "Max": _maximum,
    "Min": lambda x, y: x.code.select((x < y) | is_nan(x), x, y),
    "LogAddExp": _log_add_exp,
    "SortKey": _sort_key,
}
_OF_INTEGERS: _Table = {
    "Div": lambda x, y: x.code.select(y.equals(-1), -x, x // _safe_divisor(y)),
    "Fmod": lambda x, y: x % _safe_divisor(y),
    "Mod": _floored_remainder,
    "Pow": _integer_power,
    "Abs": lambda x: x.code.select(x < 0, -x, x),
    "Max": _intrinsic("smax"),
    "Min": _intrinsic("smin"),
    "CopySign": lambda x, y: x.code.select((x ^ y) < 0, -x, x),
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "BitwiseNot": operator.invert,
    "ShiftLeft": lambda x, by: x.code.select(_can_shift(by), x << by, 0),
    "ShiftRight": lambda x, by: x >> x.code.select(_can_shift(by), by, by.element.width - 1),
    **dict.fromkeys(("Floor", "Ceil", "Round"), lambda x: x),
}
_LOGIC: _Table = {
    **dict.fromkeys(("And", "BitwiseAnd", "Min", "Mul"), operator.and_),
    **dict.fromkeys(("Or", "BitwiseOr", "Max", "Add"), operator.or_),
    **dict.fromkeys(("Xor", "BitwiseXor"), operator.xor),
    **dict.fromkeys(("Not", "BitwiseNot"), operator.invert),
}

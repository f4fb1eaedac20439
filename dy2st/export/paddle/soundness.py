"""Check in a program's JSON what Paddle's reader takes on trust, and would end the process over.

That is the grammar, the numbers of values, and the shape of control flow. Paddle's own verifier
then checks each op's operands and attributes.
"""

from __future__ import annotations

import re
import reprlib
from typing import NoReturn

_ABSENT = 0  # the number of an optional operand or result that is left out
_BLOCK_COUNTS = {"1.if": 2, "1.while": 1}
_ATTRIBUTES = {
    "0.a_bool": (bool,),
    **dict.fromkeys(("0.a_i32", "0.a_i64", "0.a_index"), (int,)),
    **dict.fromkeys(("0.a_f32", "0.a_f64"), (int, float)),
    **dict.fromkeys(("0.a_str", "0.a_tensorname", "1.a_dtype", "1.a_layout"), (str,)),
    **dict.fromkeys(("0.a_c64", "0.a_c128", "1.a_scalar"), (list,)),
    "0.a_type": (dict,),
}
_HOLDERS = ("0.t_dtensor", "1.t_dense_tensor_array", "0.t_vec")


def check_document(document: object) -> None:
    """Raise ValueError unless a program's structure is sound."""
    match document:
        case {
            "base_code": {"version": int(), "trainable": bool()},
            "program": {"regions": [{"#": str(), "blocks": [{"args": []} as block]}]},
        }:
            _check_block(block, {_ABSENT})
        case _:
            _reject("header", document)


def _check_block(block: object, outer: set[int]) -> None:
    """`outer` has the numbers of the values that are in scope."""
    match block:
        case {"#": str(), "args": list(args), "ops": list(ops)}:
            scope = set(outer)
            for arg in args:
                _define(arg, "#", scope)
            for op in ops:
                _check_op(op, scope)
        case _:
            _reject("block", block)


def _check_op(op: object, scope: set[int]) -> None:
    match op:
        case {"#": "p", "A": [int(), int(), int(), str()], "O": result, **rest}:
            match rest:
                case {"DA": list(), "QA": list(), **marks} if _are_marks(marks.get("OA", [0] * 3)):
                    _define(result, "%", scope)
                case _:
                    _reject("parameter", op)
        case {"#": str(name), "A": list(attrs), "I": list(operands), "O": list(results), **rest}:
            if not re.fullmatch(r"\d+\.\w+", name):
                raise ValueError(f"it has an op that is not installed, {name!r:.100}")
            for attribute in (*attrs, *_items(rest.get("OA", []))):
                _check_named(attribute, len(results))
            for operand in operands:
                if _number(operand, "%") not in scope:
                    raise ValueError(f"op {name} reads a value that does not exist")
            regions = _items(rest.get("regions", []))
            if len(regions) != _BLOCK_COUNTS.get(name, len(regions)):
                _reject("branch or loop", op)
            for region in regions:
                _check_region(region, scope)
            for result in results:
                _define(result, "%", scope)
        case _:
            _reject("op", op)


def _are_marks(marks: object) -> bool:
    return isinstance(marks, list) and list(map(type, marks)) == [int] * 3


def _check_region(region: object, scope: set[int]) -> None:
    match region:
        case {"#": str(), "blocks": list(blocks)}:
            for block in blocks:
                _check_block(block, scope)
        case _:
            _reject("region", region)


def _number(value: object, key: str) -> int:
    number = value.get(key) if isinstance(value, dict) else None
    return number if type(number) is int else _reject("value", value)


def _define(value: object, key: str, scope: set[int]) -> None:
    number = _number(value, key)
    kind = _check_type(value.get("TT") if isinstance(value, dict) else None)
    if number in scope and (number, kind) != (_ABSENT, "NULL"):
        raise ValueError(f"value {number} is defined twice")
    scope.add(number)


def _check_type(kind: object) -> str:
    match kind:
        case {"#": "0.t_dtensor" as name, "D": [element, list(sizes), str(), list(), offset]}:
            _check_tensor(element, [*sizes, offset])
        case {"#": "1.t_dense_tensor_array" as name, "D": [element, list(sizes), str()]}:
            _check_tensor(element, sizes)
        case {"#": "0.t_vec" as name, "D": list(items)}:
            for item in items:
                _check_type(item)
        case {"#": str(name)} if name not in _HOLDERS and re.fullmatch(r"NULL|\d+\.t_\w+", name):
            pass
        case _:
            _reject("type", kind)
    return str(name)


def _check_tensor(element: object, sizes: list[object]) -> None:
    if _check_type(element) in (*_HOLDERS, "NULL") or not all(type(n) is int for n in sizes):
        _reject("type", [element, sizes])


def _check_named(attribute: object, result_count: int) -> None:
    match attribute:
        case {"N": "stop_gradient" | "persistable", "AT": {"#": "0.a_array", "D": list(marks)}}:
            are_flags = all(isinstance(one, dict) and one.get("#") == "0.a_bool" for one in marks)
            if not are_flags or 0 < len(marks) < result_count:
                _reject("attribute", attribute)
            for mark in marks:
                _check_attribute(mark)
        case {"N": str(), "AT": value}:
            _check_attribute(value)
        case _:
            _reject("attribute", attribute)


def _check_attribute(value: object) -> None:
    match value:
        case {"#": "0.a_array", "D": items}:
            for item in _items(items):
                _check_attribute(item)
        case {"#": "1.a_place", "D": [int(), int(), str()]}:
            pass
        case {"#": "1.a_intarray", "D": list(items)} if all(type(one) is int for one in items):
            pass
        case {"#": "0.a_f32" | "0.a_f64", "VD": "NAN" | "INF" | "-INF"}:
            pass
        case {"#": str(kind), "D": data} if type(data) in _ATTRIBUTES.get(kind, ()):
            pass
        case _:
            _reject("attribute", value)


def _items(value: object) -> list[object]:
    return value if isinstance(value, list) else _reject("list", value)


def _reject(what: str, found: object) -> NoReturn:
    raise ValueError(f"it has a malformed {what}, {reprlib.repr(found):.100}")

"""The objects that stand in a variable which has no usable value."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NoReturn

from ...errors import ConversionError

BINARY_OPERATORS = (
    *("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow"),
    *("and", "or", "xor", "lshift", "rshift"),
)
ORDERINGS = ("lt", "le", "gt", "ge")
UNARY_OPERATORS = ("neg", "pos", "invert", "abs")


class Marker(enum.Enum):
    """The reasons for a place to hold no value."""

    MISSING = "the key, attribute or cell does not exist"
    PLACEHOLDER = "the path has left, so nothing will read this"
    UNCHANGED = "whatever was there before the call, which nothing has read yet"


MISSING, PLACEHOLDER, UNCHANGED = Marker


class Undefined:
    """A local that is not bound. Generated code checks for it wherever it may be read."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


def is_absent(value: object) -> bool:
    """True for an unbound variable, or a key or attribute that does not exist."""
    return value is MISSING or type(value) is Undefined


class Opaque:
    """The base of stand-ins for what a graph cannot give. Each use of one calls `refuse`."""

    __slots__ = ()

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.refuse()


def _refuse(self: Opaque, *args: object, **kwargs: object) -> NoReturn:
    self.refuse()


for _name in (
    *BINARY_OPERATORS,
    *(f"r{name}" for name in BINARY_OPERATORS),
    *ORDERINGS,
    *UNARY_OPERATORS,
    *("bool", "int", "float", "index", "len", "iter", "call", "getitem", "setitem", "contains"),
    *("eq", "ne", "hash", "format", "array"),
):
    setattr(Opaque, f"__{_name}__", _refuse)


class Poison(Opaque):
    """The result of a merge that failed. That is an error only if something goes on to use it."""

    __slots__ = ("error",)

    def __init__(self, error: Callable[[], ConversionError]) -> None:
        self.error = error

    def refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise self.error()

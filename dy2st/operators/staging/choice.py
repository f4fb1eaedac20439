"""Choices: values that are one of several unlike things, depending on a tensor.

A branch may give a tensor or None, pick one of two Layers, or leave a name unbound. These cannot be
one variable of the graph, so each use of the result becomes an `if` with an arm for each *option*.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import paddle

from ...errors import ConversionError
from ...ir import Block
from .. import tensors
from ..state.sentinels import (
    BINARY_OPERATORS,
    ORDERINGS,
    PLACEHOLDER,
    UNARY_OPERATORS,
    Poison,
    is_absent,
)
from ..state.staged_effects import raise_if
from ..state.trace import current
from ..tensors import Boolean, Integer
from . import abstract_values, cond


class Choice:
    """`options[selector]`. The graph carries every option, and only the chosen one is real."""

    __slots__ = ("leaving", "options", "selector", "unbound")

    def __init__(self, selector: Integer, options: Sequence[object]) -> None:
        self.selector, self.options = selector, tuple(options)
        # The block in which a read is an error at conversion, and that error.
        self.unbound: tuple[Block, Callable[[], ConversionError]] | None = None
        # A loop, and the tags of the options that are chosen only once it has been broken out of.
        self.leaving: tuple[object, set[Hashable]] = None, set()

    def satisfies(self, test: Callable[[object], bool]) -> Boolean:
        """Whether the chosen option passes a test that can be decided while tracing."""
        passing = [n for n, option in enumerate(self.options) if test(option)]
        if len(passing) in (0, len(self.options)):
            return bool(passing)
        return functools.reduce(operator.or_, [self.selector == n for n in passing])

    def apply(self, function: Callable[[Any], object]) -> Any:
        """Call `function` on each option in a branch of its own, and merge the results."""
        thunks = [functools.partial(function, option) for option in self.options]
        result = cond.pick(self.selector, thunks)
        if type(result) is Poison and any(map(is_number, self.options)):
            # The number is most often the 0 that a sum starts from, and seldom what is chosen.
            rest = self.without(is_number, result.error())
            return rest.apply(function) if type(rest) is Choice else function(rest)
        return result

    def without(self, test: Callable[[object], bool], error: Exception) -> object:
        """Drop the options that pass `test`, and raise `error` at run time if one is chosen."""
        if (passes := self.satisfies(test)) is True:
            raise error
        if passes is not False:
            raise_if(passes, error)
        return self.ruling_out(test)

    def ruling_out(self, test: Callable[[object], bool]) -> object:
        """Drop the options that pass `test`, which are known not to be chosen."""
        kept = [n for n, option in enumerate(self.options) if not test(option)]
        if len(kept) in (0, len(self.options)):
            return self
        if len(kept) == 1:
            return self.options[kept[0]]
        positions = [kept.index(n) if n in kept else 0 for n in range(len(self.options))]
        return Choice(self.renumbered(positions), [self.options[n] for n in kept])

    def bound(self, error: Exception) -> object:
        """Drop the option of being unbound, and raise `error` at run time if that is chosen."""
        if self.unbound and self.unbound[0] is current().recorder.block:
            raise self.unbound[1]()
        return self.without(is_absent, error)

    def renumbered(self, positions: list[int]) -> Integer:
        """The selector, in a numbering where option `n` is `positions[n]`."""
        if positions == list(range(len(positions))):
            return self.selector
        table = current().recorder.constant(np.array(positions, "int64"))
        return tensors.Scalar(paddle.gather(table, self.selector))

    def __bool__(self) -> bool:
        return bool(self.selector)

    def __iter__(self) -> Iterator[object]:
        iterable: Iterable[object] = only_option(self, "iterate over")
        return iter(iterable)

    def __format__(self, spec: str) -> str:
        return format(only_option(self, "format"), spec)


def only_option(value: object, action: str) -> Any:
    """Narrow a choice to the option that is neither None nor a number, or refuse `action`.

    The program checks that this one is chosen. A value that is no choice stays as it is.
    """
    if type(value) is not Choice:
        return value
    value = not_none(value, TypeError(f"cannot {action} None"))
    if type(value) is Choice:
        value = value.without(is_number, TypeError(f"cannot {action} a number"))
    if type(value) is Choice:
        raise ConversionError(
            f"cannot {action} an object that a tensor chooses",
            "Do it inside the branches that choose it. Such an object can only be called.",
        )
    return value


def continuing_tags(value: object) -> set[Hashable]:
    """The tags that a value can have when the innermost loop takes another iteration."""
    if type(value) is not Choice:
        return set() if value is PLACEHOLDER else {abstract_values.tag_of(value)}
    loop, leaving = value.leaving
    return {*map(abstract_values.tag_of, value.options)} - (
        leaving if loop is current().loop else set()
    )


def not_none(value: Choice, error: Exception) -> object:
    return value.without(lambda option: option is None, error)


def is_number(value: object) -> bool:
    return isinstance(value, (int, float, tensors.Scalar))


def _forward(name: str, reflected: bool = False) -> Callable[..., object]:
    function = getattr(operator, f"__{name}__")

    def method(self: Choice, *others: object) -> object:
        def operate(option: object) -> object:
            return function(*others, option) if reflected else function(option, *others)

        value = not_none(self, TypeError("unsupported operand type: 'NoneType'"))
        return value.apply(operate) if type(value) is Choice else operate(value)

    return method


for _name in (*BINARY_OPERATORS, *ORDERINGS, *UNARY_OPERATORS):
    setattr(Choice, f"__{_name}__", _forward(_name))
for _name in BINARY_OPERATORS:
    setattr(Choice, f"__r{_name}__", _forward(_name, reflected=True))

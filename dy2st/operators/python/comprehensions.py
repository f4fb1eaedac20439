"""Comprehensions and generator expressions."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from ..staging import cond, mutation
from ..state.registry import Function
from ..state.sentinels import MISSING
from ..state.statement import Statement
from ..state.trace import current, running
from . import containers, iteration, truthiness

ItemFunction = Callable[[Any], object]


class Each:
    """A generator expression, or one `for` clause of a comprehension.

    A loop of ours *pushes* items through it with `drive`, which can be staged. Any other code pulls
    them with `next`, which cannot.
    """

    def __init__(
        self, source: object, element: ItemFunction, where: ItemFunction | None, flatten: bool
    ) -> None:
        self._source, self._element, self._where, self._flatten = source, element, where, flatten
        self._pulled: Iterator[object] | None = None

    @property
    def is_unused(self) -> bool:
        return self._pulled is None

    @property
    def is_filtered(self) -> bool:
        return self._where is not None

    def drive(self, loop: Statement, step: ItemFunction) -> None:
        mutation.advance(self)
        self._pulled = iter(())
        if loop.stop:
            current().seal(self, "a loop may have left it early")

        def emit(item: object) -> None:
            element = self._element(item)
            iteration.run_for(loop, element, step) if self._flatten else step(element)

        def sift(item: object) -> None:
            assert self._where
            holds = truthiness.truth_of(self._where(item))
            cond.branch(loop.as_guard(), holds, functools.partial(emit, item))

        iteration.run_for(loop, self._source, sift if self._where else emit)

    def __iter__(self) -> Each:
        return self

    def __next__(self) -> Any:
        self._pulled = self._pulled or self._pull()
        return next(self._pulled)

    def _pull(self) -> Iterator[object]:
        for item in iteration.iterate(self._source):
            if self._where is None or truthiness.truth(self._where(item)):
                element = self._element(item)
                yield from iteration.iterate(element) if self._flatten else (element,)


def each(
    iterable: object,
    element: Function,
    *,
    where: Function | None = None,
    target: str | None = None,
    flatten: bool = False,
) -> Each:
    """Make an `Each`. `target` spells a tuple target, and `flatten` marks an outer clause."""
    if target is None:
        return Each(iterable, element, where, flatten)
    pattern = _pattern(target)
    last: list[Any] = [MISSING, None]  # An item may be an iterator, to be unpacked only once.

    def names(item: object) -> Any:
        if last[0] is not item:
            last[:] = item, list(_bind(pattern, item))
        return last[1]

    test = where and (lambda item: where(*names(item)))
    return Each(iterable, lambda item: element(*names(item)), test, flatten)


@functools.cache
def _pattern(target: str) -> ast.expr:
    return ast.parse(f"({target})", mode="eval").body


def _bind(pattern: ast.expr, value: object) -> Iterator[object]:
    if not isinstance(pattern, (ast.Tuple, ast.List)):
        yield value
        return
    parts = pattern.elts
    star = next((n for n, part in enumerate(parts) if isinstance(part, ast.Starred)), None)
    items = list(iteration.unpack(value, len(parts), star))
    if star is not None and len(items) >= len(parts) - 1:
        end = len(items) - (len(parts) - star - 1)
        items[star:end] = [items[star:end]]
    if len(items) != len(parts):
        how = "too many" if len(items) > len(parts) else "not enough"
        raise ValueError(f"{how} values to unpack (expected {len(parts)})")
    for part, item in zip(parts, items, strict=True):
        yield from _bind(part, item)


def dict_of(pairs: Each) -> dict[Hashable, object]:
    if running() is None:
        return dict(pairs)
    built: dict[Hashable, object] = {}
    iteration.run_for(
        Statement.implicit("for"), pairs, lambda pair: containers.set_dict_item(built, *pair)
    )
    return built


def set_of(items: Each) -> set[object]:
    return set(items)

"""The registry of overrides: what a trace runs in the place of a library's own code.

Each module of `overrides` fills a table of its own, and `overrides.install` adds them all to
`REGISTRY`. That package's docstring says in which order a call consults the kinds of entry.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from ...bridge.patches import Patch

Function = Callable[..., object]
Family = Callable[[object], "Function | None"]
_F = TypeVar("_F", bound=Function)


class Kind(enum.Enum):
    CALL = "call"
    PADDLE_FUNCTION = "paddle_function"


class Override(NamedTuple):
    target: object  # kept so that its id is not used again
    kind: Kind
    replacement: Function


class Overrides:
    """A table of overrides. A function, an op or a patched attribute has at most one."""

    def __init__(self) -> None:
        self._functions: dict[int, Override] = {}  # by id, since a callee may not be hashable
        self._ops: dict[str, Function] = {}
        self._families: list[Family] = []
        self._patch_makers: list[Callable[[], Iterable[Patch]]] = []

    # Declaring

    def call(self, *targets: object) -> Callable[[_F], _F]:
        """Override calls of `targets` from converted code. The arguments arrive as they are."""
        return functools.partial(self._declare, targets, Kind.CALL)

    def paddle_function(self, *targets: object) -> Callable[[_F], _F]:
        """Override Paddle's functions, called directly or as methods of a tensor.

        Tensors and arrays arrive as graph values, and run-time numbers as `Scalar`s.
        """
        return functools.partial(self._declare, targets, Kind.PADDLE_FUNCTION)

    def family(self, find: Family) -> Family:
        """Override callees that cannot be listed. `find(callee)` gives the override, or None."""
        self._families.append(find)
        return find

    def op(self, *names: str) -> Callable[[_F], _F]:
        """Override the making of ops, by whatever code. A rule takes `(name, op, operands)`."""

        def declare(rule: _F) -> _F:
            for name in names:
                self._add_op(name, rule)
            return rule

        return declare

    def patches(self, make: Callable[[], Iterable[Patch]]) -> None:
        """Patch Paddle's classes during each trace. `make` is called before the first one."""
        self._patch_makers.append(make)

    def include(self, other: Overrides) -> None:
        """Add all of another table. Its families are asked after those that are here."""
        for override in other._functions.values():
            self._add(override)
        for name, rule in other._ops.items():
            self._add_op(name, rule)
        self._families += other._families
        self._patch_makers += other._patch_makers

    def _declare(self, targets: Iterable[object], kind: Kind, replacement: _F) -> _F:
        for target in targets:
            self._add(Override(target, kind, replacement))
        return replacement

    def _add(self, override: Override) -> None:
        if earlier := self._functions.get(id(override.target)):
            raise ValueError(f"{override.target!r} is already overridden by {earlier.replacement}")
        self._functions[id(override.target)] = override

    def _add_op(self, name: str, rule: Function) -> None:
        if name in self._ops:
            raise ValueError(f"the op `{name}` is already overridden by {self._ops[name]}")
        self._ops[name] = rule

    # Looking up

    def find(self, target: object, kind: Kind) -> Function | None:
        override = self._functions.get(id(target))
        return override.replacement if override and override.kind is kind else None

    @property
    def families(self) -> list[Family]:
        return self._families

    def rule_for(self, op: str) -> Function | None:
        return self._ops.get(op)

    def make_patches(self) -> list[Patch]:
        patches: dict[tuple[int, str], Patch] = {}
        for patch in (patch for make in self._patch_makers for patch in make()):
            if patches.setdefault((id(patch.owner), patch.name), patch) is not patch:
                raise ValueError(f"`{patch.name}` of {patch.owner!r} is patched twice")
        return list(patches.values())


REGISTRY = Overrides()

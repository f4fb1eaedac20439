"""Which `if`s and loops are *pinned*: they cannot become functions, and stay Python statements."""

from __future__ import annotations

from collections import defaultdict

import gast

from ..nodes import EXITS, LOOPS, TRIES, Node, children, walk_scope
from .scopes import Scope, is_suspension


def pinned_statements(scope: Scope) -> set[Node]:
    """Find the pinned nodes. The function itself is among them if its `return`s stay as they are.

    A `yield` pins all that encloses it. The exits to one target are lowered together or not at all,
    so one that is in a `finally`, or in something pinned, pins all that holds any of them.
    """
    function = scope.node
    inside = list(walk_scope(function.body))
    if scope.is_pinned:
        return {function, *inside}
    parents = dict.fromkeys(function.body, function)
    parents.update((child, node) for node in inside for child in children(node))

    pinned: set[Node] = set()
    for node in filter(is_suspension, inside):
        while node is not None and node not in pinned:
            pinned.add(node)
            node = parents.get(node)

    holders: defaultdict[Node, set[Node]] = defaultdict(set)
    for node in inside:
        if isinstance(node, EXITS):
            target, crossed, leaves_finally = _route(node, parents)
            holders[target].update(crossed)
            if leaves_finally:
                pinned.add(target)

    while targets := [t for t, held in holders.items() if t in pinned or held & pinned]:
        for target in targets:
            pinned |= {target, *holders.pop(target)}
    if not holders.get(function):  # No `return` has to leave a generated function.
        pinned.add(function)
    return pinned


def _route(jump: Node, parents: dict[Node, Node]) -> tuple[Node, list[Node], bool]:
    """An exit's target, the `if`s and loops on its way, and whether it leaves a `finally`."""
    node, crossed, leaves_finally = jump, [], False
    while (parent := parents[node]) in parents:
        if isinstance(parent, LOOPS) and not isinstance(jump, gast.Return):
            if node not in parent.orelse:
                break
        if isinstance(parent, (gast.If, *LOOPS)):
            crossed.append(parent)
        leaves_finally |= isinstance(parent, TRIES) and node in parent.finalbody
        node = parent
    return parent, crossed, leaves_finally

"""Liveness: the order in which a graph's ops run, and whether a tensor is read after some op."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator

from ...ir import Block, Op, Var


class Timeline:
    """Numbers the start and the end of every op and block, in the order of the text.

    A use of a variable counts for `owner(variable)` too, so that a view keeps its base alive.
    """

    def __init__(self, body: Block, owner: Callable[[Var], Var]) -> None:
        self.start: dict[Op, int] = {}
        self.end: dict[Op | Block, int] = {}
        self.birth: dict[Var, int] = {}
        self._owner = owner
        self._homes: dict[Op, tuple[Block, Op | None]] = {}
        self._uses: dict[Var, list[int]] = defaultdict(list)
        self._users: list[Op | None] = []  # by time; None stands for the caller
        self._visit(body, None)
        self._tick(None, body.args)  # The caller still holds what it passed.
        self.end[body] += 1

    def around(self, op: Op) -> Iterator[Op]:
        """The ops that `op` is nested in, from the inside out."""
        parent = self._homes[op][1]
        while parent is not None:
            yield parent
            parent = self._homes[parent][1]

    def next_use(self, var: Var, op: Op) -> int | None:
        """The time of a use of `var` that can follow `op`, if there is one."""
        while True:
            block, parent = self._homes[op]
            time = self._use_between(var, self.end[op], self.end[block])
            if time is not None or parent is None or self.birth[var] > self.start[parent]:
                return time
            if parent.name == "while":
                time = self._use_between(var, self.start[parent], self.end[block])
                if time is not None:
                    return time
            op = parent

    def is_used_below(self, var: Var, op: Op) -> bool:
        """Whether the text uses `var` after `op`, if only in another branch."""
        return self._use_between(var, self.end[op], len(self._users)) is not None

    def user(self, time: int) -> Op | None:
        """The op that takes a value at `time`, or None for the graph's caller."""
        return self._users[time]

    def _use_between(self, var: Var, after: int, until: int) -> int | None:
        times = self._uses[var]
        first = bisect.bisect_right(times, after)
        return times[first] if first < len(times) and times[first] <= until else None

    def _visit(self, block: Block, parent: Op | None) -> None:
        self.birth.update(dict.fromkeys(block.args, self._tick(parent, [])))
        for op in block.ops:
            self._homes[op] = block, parent
            self.start[op] = self._tick(op, op.uses)
            for inner in op.blocks:
                self._visit(inner, op)
            self.end[op] = self._tick(op, [])
            self.birth.update(dict.fromkeys(op.results, self.end[op]))
        self.end[block] = self._tick(parent, block.results)

    def _tick(self, user: Op | None, used: list[Var]) -> int:
        time = len(self._users)
        self._users.append(user)
        for var in {*used, *map(self._owner, used)}:
            self._uses[var].append(time)
        return time

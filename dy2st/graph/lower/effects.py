"""Turn `print` and `raise` into data, for a runtime that cannot call Python.

Each one appends its number to one list and its operands to lists of their own. The lists become
results of the graph, and the actions run from them when the call is over. A `raise` also clears a
flag, which ends every loop and skips what follows.

>>> from dy2st.ir.text import show
>>> show(EffectLog, '''
... (%x: float32[2]) {
...   print([%x])
... } -> %x''')
(%x: float32[2]) {
  %0: list of int64[] = list.new([])
  %1: list of float32[2] = list.new([])
  %2: bool[] = constant(value=True)
  %3: int64[] = constant(value=0)
  %4: list of int64[] = list.append(%0, %3)
  %5: list of float32[2] = list.append(%1, %x)
} -> %x, %4, %5
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ...errors import ConversionError, Site
from ...ir import FLAG, INDEX, Block, Graph, ListType, Op, Var, flat
from ...ir.builder import Builder
from ...ir.constants import Array
from ...ir.flow import thread
from ...ir.ops import calls_python
from ...ir.passes import after_pass
from .flatten_ifs import guarded

# A slot is one list of the log, or the flag. A state says which variable holds each at some point.
_State = dict[Var, Var]


def refuse_python_calls(graph: Graph, runtime: str, remedy: str) -> None:
    """A `python` op cannot be put off: the program may wait for its results or its exception."""
    for op in graph.body.walk():
        if op.name == "python":
            rule = f"{runtime} cannot call a function in `in_python`"
            raise ConversionError(rule, remedy, [Site(op.location)])


class EffectLog:
    """Rewrites a graph in place, and later performs what its extra results describe."""

    def __init__(self, graph: Graph) -> None:
        self._effects = list(filter(calls_python, graph.body.walk()))
        self._alive, self._order = Var(FLAG), Var(ListType(INDEX))
        self._operands = [[Var(ListType(var.tensor)) for var in op.uses] for op in self._effects]
        self._lists = [self._order, *(slot for own in self._operands for slot in own)]
        self.size = len(self._lists) if self._effects else 0
        if not self._effects:
            return
        for number, op in enumerate(self._effects):
            op.attrs = {**op.attrs, "number": number}  # Guarding copies ops, and this stays.
        opening = Block()
        self._build = Builder(opening)
        state = {slot: self._build.new_list(slot.tensor) for slot in self._lists}
        state[self._alive] = self._build.flag(True)
        self._thread(graph.body, state)
        graph.body.ops[:0] = opening.ops
        graph.body.results = graph.body.results + [state[slot] for slot in self._lists]
        after_pass("EffectLog", graph)

    def replay(
        self, lists: Sequence[Iterable[Array]], to_tensor: Callable[[Array], object]
    ) -> None:
        """Run the actions of one call, given the last `size` results of the graph."""
        logged = {slot: iter(items) for slot, items in zip(self._lists, lists, strict=True)}
        for number in map(int, logged[self._order]):
            effect = self._effects[number]
            # Items of a list may share memory, and an action may keep or change its tensors.
            values = (to_tensor(next(logged[slot]).copy()) for slot in self._operands[number])
            effect.attrs["action"](*([next(values) for _ in flat([one])] for one in effect.inputs))

    def _thread(self, block: Block, state: _State) -> None:
        """Rewrite a block, and leave in `state` the variables that hold the log at its end."""
        stretches: list[list[Op]] = [[]]  # Each but the last ends in an op that may raise.
        for op in block.ops:
            stretches[-1].append(op)
            if self._alive in self._slots(op):
                stretches.append([])
        uses, block.ops = block.use_counts(), []
        with self._build.inside(block):
            for ops in stretches:
                is_harmless = all(op.name in ("constant", "undefined") for op in ops)
                if ops is not stretches[0] and not is_harmless:
                    ops = [guarded(ops, state[self._alive], uses)]
                for op in ops:
                    (self._log if calls_python(op) else self._keep)(op, state)

    def _log(self, op: Op, state: _State) -> None:
        build, number = self._build, op.attrs["number"]
        entry = [build.index(number), *op.uses]
        for slot, value in zip([self._order, *self._operands[number]], entry, strict=True):
            state[slot] = build.append(state[slot], value)
        if op.name == "raise":
            state[self._alive] = build.flag(False)

    def _keep(self, op: Op, state: _State) -> None:
        self._build.extend([op])
        if not (slots := self._slots(op)):
            return

        def visit(block: Block, inside: list[Var]) -> list[Var]:
            inner = state | dict(zip(slots, inside, strict=True))
            self._thread(block, inner)
            if op.name == "while" and self._alive in slots:
                self._stop_unless(block, inner[self._alive])
            return [inner[slot] for slot in slots]

        state.update(zip(slots, thread(op, [state[slot] for slot in slots], visit), strict=True))

    def _stop_unless(self, body: Block, alive: Var) -> None:
        # Not a plain `and`: the loop's own test is undefined after a `raise`.
        build, test = self._build, body.results[0]
        stop = functools.partial(build.constant, np.zeros([1] * test.tensor.rank, bool))
        with build.inside(body):
            body.results[0] = build.choose(alive, test.type, lambda: test, stop)

    def _slots(self, op: Op) -> list[Var]:
        """The slots that an op changes."""
        effects = list(filter(calls_python, Block(ops=[op]).walk()))
        if not effects:
            return []
        flag = [self._alive] if any(one.name == "raise" for one in effects) else []
        operands = [slot for one in effects for slot in self._operands[one.attrs["number"]]]
        return [*flag, self._order, *operands]

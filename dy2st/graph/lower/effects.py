"""Turn `print` and `raise` into data, for a runtime that cannot call Python.

Each one appends its number to one list and its operands to lists of their own. The lists become
results of the graph, and the actions run from them when the call is over. A `raise` also clears a
flag, which ends every loop and skips what follows:

    if bad:                         if bad:
        raise(x)                        order += [0]; operand += [x]; alive = False
    y = f(x)                        y = f(x) if alive else undefined
    return y                        return y, order, operand
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir import Block, Graph, ListType, Op, Operand, TensorType, Type, Var, flat
from .flatten_ifs import count_uses, guarded

# A slot is one list of the log, or the flag. A state says which variable holds each at some point.
_State = dict[Var, Var]


class EffectLog:
    """Rewrites a graph in place, and later performs what its extra results describe."""

    def __init__(self, graph: Graph) -> None:
        self._effects = [op for op in graph.body.walk() if op.name in ("print", "raise")]
        self._alive = Var(TensorType("bool", ()))
        self._order = Var(ListType(TensorType("int64", ())))
        self._operands = [[Var(ListType(var.tensor)) for var in op.uses] for op in self._effects]
        self._lists = [self._order, *(slot for own in self._operands for slot in own)]
        self.size = len(self._lists) if self._effects else 0
        if not self._effects:
            return
        for number, op in enumerate(self._effects):
            op.attrs = {**op.attrs, "number": number}  # Guarding copies ops, and this stays.
        start: list[Op] = []
        state = {slot: _add(start, "list.new", [()], slot.type) for slot in self._lists}
        state[self._alive] = _constant(start, True)
        self._thread(graph.body, state)
        graph.body.ops[:0] = start
        graph.body.results = graph.body.results + [state[slot] for slot in self._lists]

    def replay(self, lists: Sequence[Sequence[Any]], to_tensor: Callable[[Any], Any]) -> None:
        """Run the actions of one call, given the last `size` results of the graph."""
        logged = {slot: iter(items) for slot, items in zip(self._lists, lists, strict=True)}
        for number in map(int, logged[self._order]):
            effect = self._effects[number]
            # Items of a list may share memory, and an action may keep or change its tensors.
            values = (to_tensor(next(logged[slot]).copy()) for slot in self._operands[number])
            effect.attrs["action"](*([next(values) for _ in flat([one])] for one in effect.inputs))

    def _thread(self, block: Block, state: _State) -> None:
        """Rewrite a block, and leave in `state` the variables that hold the log at its end."""
        runs: list[list[Op]] = [[]]
        for op in block.ops:
            runs[-1].append(op)
            if self._alive in self._slots(op):
                runs.append([])
        uses, block.ops = count_uses(block), []
        for run in runs:
            harmless = run is runs[0] or all(op.name in ("constant", "undefined") for op in run)
            for op in run if harmless else [guarded(run, state[self._alive], uses)]:
                self._rewrite(op, block.ops, state)

    def _rewrite(self, op: Op, ops: list[Op], state: _State) -> None:
        if op.name in ("print", "raise"):
            number = op.attrs["number"]
            entry = [_constant(ops, np.int64(number)), *op.uses]
            for slot, value in zip([self._order, *self._operands[number]], entry, strict=True):
                state[slot] = _add(ops, "list.append", [state[slot], value], slot.type)
            if op.name == "raise":
                state[self._alive] = _constant(ops, False)
            return
        ops.append(op)
        if not (slots := self._slots(op)):
            return
        for block in op.blocks:
            inner = dict(state)
            if op.name == "while":
                op.inputs = op.inputs + [state[slot] for slot in slots]
                inner.update({slot: Var(slot.type) for slot in slots})
                block.args = block.args + [inner[slot] for slot in slots]
            self._thread(block, inner)
            block.results = block.results + [inner[slot] for slot in slots]
            if op.name == "while" and self._alive in slots:
                _stop_unless(block, inner[self._alive])
        state.update({slot: Var(slot.type) for slot in slots})
        op.outputs = op.outputs + [state[slot] for slot in slots]

    def _slots(self, op: Op) -> list[Var]:
        """The slots that an op changes."""
        effects = [one for one in Block(ops=[op]).walk() if one.name in ("print", "raise")]
        if not effects:
            return []
        flag = [self._alive] if any(one.name == "raise" for one in effects) else []
        operands = [slot for one in effects for slot in self._operands[one.attrs["number"]]]
        return [*flag, self._order, *operands]


def _stop_unless(body: Block, alive: Var) -> None:
    # Not a plain `and`: the loop's own test is undefined after a `raise`.
    test, stop = body.results[0], Block()
    stop.results = [_constant(stop.ops, np.zeros([1] * len(test.tensor.shape), bool))]
    body.results[0] = _add(body.ops, "if", [alive], test.type)
    body.ops[-1].blocks = [Block(results=[test]), stop]


def _constant(ops: list[Op], value: Any) -> Var:
    array = np.asarray(value)
    return _add(ops, "constant", [], TensorType(array.dtype.name, array.shape), value=array)


def _add(ops: list[Op], name: str, inputs: list[Operand], kind: Type, **attrs: Any) -> Var:
    result = Var(kind)
    ops.append(Op(name, inputs, [result], attrs))
    return result

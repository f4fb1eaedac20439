"""Plan where every stored value lives, so that a loop's iterations allocate nothing.

A *slot* holds one buffer, and keeps it until the call ends. When a value needs more room than its
slot has, the buffer is replaced by one of at least twice the size. Values that are never live
together share a slot. Small slots of known size lie in the function's frame, and need no heap.

A value is in one of three places:

- in a *register*, if it has one element and is computed by a kernel or by control flow;
- *borrowed*, if it is an input, a constant or the result of a call;
- otherwise *owned*, in a slot.

Some ops *take* an operand: `resize` and a kernel with a target overwrite it, and control flow
passes it on as another variable. An owned value that is not read again is taken as it is, by
handing over its slot or by swapping the buffers of two slots. Any other is copied first.

Here the input is copied, and each iteration ends by swapping slots 1 and 0:

>>> from dy2st.backends.native.fusion import fuse
>>> from dy2st.backends.native.lowering import lower
>>> from dy2st.ir.text import parse
>>> graph = lower(parse('''
... (%x: float32[8], %go: bool[]) {
...   %y: float32[8] = while(%go, %x)
...   (%a: float32[8]) {
...     %b: float32[8] = pd_op.flip(%a, axis=(0,))
...   } -> %go, %b
... } -> %y''')).graph
>>> fuse(graph)
>>> print(plan_memory(graph).text(graph))  # doctest: +ELLIPSIS
(%0: float32[8], %1: bool[]) {
  %s0.0: float32[8] = array.copy(%0)
  %s0.2: float32[8] = while(%1, %s0.0)
  (%s0.1: float32[8]) {
    %s1.0: float32[8] = array.kernel(None, [%s0.1], ...)
  } -> %1, %s1.0
} -> %s0.2
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ...ir import Block, Graph, Op, Var, dtypes, renamed
from .array_ops import count_of, is_single
from .direct_results import direct_results
from .interface import Interface

_FRAME_BYTES = 64 * 1024  # Some platforms give a thread only 512 KB of stack.


@dataclass
class Plan:
    slots: dict[Var, int] = field(default_factory=dict)  # of the owned values
    slot_count: int = 0
    frame: dict[int, int] = field(default_factory=dict)  # the bytes of each slot in the frame
    # At the end of a block, the swaps that bring its results to the slots where they are awaited.
    swaps: dict[Block, list[tuple[int, int]]] = field(default_factory=dict)
    # The results of calls stay alive in Python, each under a number that is reused as a slot is.
    handles: dict[Var, int] = field(default_factory=dict)
    # Graph results that a kernel writes straight into the caller's tensor, and their positions.
    direct: dict[Var, int] = field(default_factory=dict)

    def text(self, graph: Graph) -> str:
        """The graph, with owned variables named for their slots: `%s2.0` is in slot 2."""
        counts = defaultdict[int, Iterator[int]](itertools.count)
        return graph.text({var: f"%s{n}.{next(counts[n])}" for var, n in self.slots.items()})


def plan_memory(
    graph: Graph, interface: Interface | None = None, *, heap_only: bool = False
) -> Plan:
    """Assign slots, and add to a fused graph the copies that it needs.

    With `heap_only`, nothing is written to the frame or straight to the tensors of `interface`.
    """
    planner = _Planner(graph.body)
    if interface and not heap_only:
        planner.plan.direct = direct_results(graph.body, interface)
    planner.block(graph.body, set(), [False] * len(graph.body.results))
    if not heap_only:
        planner.plan.frame = _frame(planner.plan)
    return planner.plan


def _frame(plan: Plan) -> dict[int, int]:
    """Choose the slots for the frame, smallest first. Those that swap buffers go together."""
    groups = {slot: frozenset([slot]) for slot in range(plan.slot_count)}
    for first, second in itertools.chain(*plan.swaps.values()):
        merged = groups[first] | groups[second]
        groups.update(dict.fromkeys(merged, merged))
    needs = defaultdict[frozenset[int], int](int)
    for var, slot in plan.slots.items():
        size = var.tensor.size
        need = _FRAME_BYTES + 1 if size is None else size * dtypes.itemsize(var.tensor.dtype)
        needs[groups[slot]] = max(needs[groups[slot]], need)
    frame: dict[int, int] = {}
    room = _FRAME_BYTES
    for group, need in sorted(needs.items(), key=lambda pair: pair[1]):
        if (room := room - len(group) * max(need, 64)) < 0:
            break
        frame.update(dict.fromkeys(group, need))
    return frame


def isolate(graph: Graph, opaque: set[Var]) -> None:
    """Copy every borrowed tensor before it is read, so that it too lies in a guarded slot."""
    copies: dict[Var, Var] = {}
    for block in graph.body.all_blocks():
        waiting = list(block.args) if block is graph.body else []
        ops, block.ops = block.ops, []
        for op in ops:
            if op.name != "array.symbol":  # Those name the sizes of what is waiting.
                for var in (v for v in waiting if not is_single(v) and v not in opaque):
                    copies[var] = Var(var.type)
                    block.ops.append(Op("array.copy", [var], [copies[var]]))
                waiting = op.results if op.name in ("constant", "array.call") else []
                op.inputs = [renamed(operand, copies) for operand in op.inputs]
            block.ops.append(op)


def _target(op: Op) -> Var | None:
    """The operand whose buffer an op's result takes over."""
    is_in_place = op.name == "array.resize" or (op.name == "array.kernel" and op.inputs[0])
    return op.uses[0] if is_in_place else None


def _size_class(var: Var) -> Hashable:
    """Only values of about one size share a slot, since a slot's buffer never shrinks."""
    count = count_of(var)
    if not isinstance(count, int):
        return None
    return (count * dtypes.itemsize(var.tensor.dtype) // 256).bit_length()


class _Planner:
    def __init__(self, body: Block) -> None:
        self.plan = Plan()
        self._classes: list[Hashable] = []  # of each slot
        self._busy: set[int] = set()
        self._held: set[int] = set()  # the handles in use
        self._captures: dict[Op, list[Var]] = {}
        for op in reversed([op for op in body.walk() if op.blocks]):
            self._captures[op] = list({v: None for b in op.blocks for v in self._outer_reads(b)})

    def _reads(self, op: Op) -> list[Var]:
        return op.uses + self._captures.get(op, [])

    def _outer_reads(self, block: Block) -> list[Var]:
        defined = {*block.args, *(var for op in block.ops for var in op.results)}
        reads = [var for op in block.ops for var in self._reads(op)] + block.results
        return [var for var in reads if var not in defined]

    def block(self, block: Block, owned: set[Var], taken: Sequence[bool]) -> None:
        """Plan a block that must release `owned`, and whose `taken` results it must own."""
        plan, (ops, block.ops) = self.plan, (block.ops, [])
        unread = Counter([*(var for op in ops for var in self._reads(op)), *block.results])

        def is_movable(var: Var) -> bool:
            return var in owned and var in plan.slots and unread[var] == 1

        def take(var: Var) -> Var:
            if is_movable(var):
                owned.remove(var)
                return var
            copy = Var(var.type)
            block.ops.append(Op("array.copy", [var], [copy]))
            self._allocate(copy)
            return copy

        def release(variables: Iterable[Var]) -> None:
            for var in variables:
                if var in owned and not unread[var]:
                    owned.remove(var)
                    self._release(var)

        release(list(owned))
        for op in ops:
            reads = self._reads(op)
            if op.name == "if":
                moved = set(filter(is_movable, self._captures[op]))
                owned -= moved
                self._branches(op, moved)
            elif op.name == "while":
                carried = zip(op.uses[1:], op.results, strict=True)
                op.inputs[1:] = [var if is_single(final) else take(var) for var, final in carried]
                self._loop(op)
            elif target := _target(op):
                op.inputs[0] = taken_target = take(target)
                plan.slots[op.results[0]] = plan.slots[taken_target]
            else:
                self._place_results(op)
            block.ops.append(op)
            owned.update(var for var in op.results if var in plan.slots or var in plan.handles)
            unread.subtract(reads)
            release([*reads, *op.results])
        results = block.results
        block.results = [take(v) if takes else v for v, takes in zip(results, taken, strict=True)]
        unread.clear()
        release(list(owned))

    def _place_results(self, op: Op) -> None:
        if op.name == "array.call":
            for var in op.results[: len(op.attrs["call"].results)]:
                self.plan.handles[var] = next(n for n in itertools.count() if n not in self._held)
                self._held.add(self.plan.handles[var])
        elif op.name != "constant":
            for var in op.results:
                is_register = op.name == "array.kernel" and is_single(var)
                if not is_register and var not in self.plan.direct:
                    self._allocate(var)

    def _branches(self, op: Op, moved: set[Var]) -> None:
        """The results stay in the slots where the first branch leaves them."""
        slots, before = self.plan.slots, set(self._busy)
        taken = [not is_single(var) for var in op.results]
        results = list(itertools.compress(op.results, taken))
        for block in op.blocks:
            self._busy = set(before)
            self.block(block, set(moved), taken)
            yielded = list(itertools.compress(block.results, taken))
            if block is op.blocks[0]:
                slots.update({var: slots[one] for var, one in zip(results, yielded, strict=True)})
            self._hand_over(block, yielded, results)

    def _loop(self, op: Op) -> None:
        """Each carried value stays in the slot of its initial value."""
        slots, [body] = self.plan.slots, op.blocks
        taken = [not is_single(var) for var in op.results]
        carried = zip(op.uses[1:], body.args, op.results, strict=True)
        for initial, arg, final in itertools.compress(carried, taken):
            slots[arg] = slots[final] = slots[initial]
        args = list(itertools.compress(body.args, taken))
        self.block(body, set(args), [False, *taken])
        self._hand_over(body, list(itertools.compress(body.results[1:], taken)), args)

    def _hand_over(self, block: Block, sources: list[Var], destinations: list[Var]) -> None:
        """Swap buffers until each of `sources` is in the slot of its destination."""
        places = [self.plan.slots[var] for var in sources]
        wanted = [self.plan.slots[var] for var in destinations]
        self._busy = self._busy.difference(places).union(wanted)
        swaps = self.plan.swaps[block] = []
        for position, goal in enumerate(wanted):
            if (place := places[position]) != goal:
                swaps.append((place, goal))
                places = [{place: goal, goal: place}.get(one, one) for one in places]

    def _allocate(self, var: Var) -> None:
        kind = _size_class(var)
        slots = (n for n, its in enumerate(self._classes) if its == kind and n not in self._busy)
        slot = next(slots, len(self._classes))
        if slot == len(self._classes):
            self._classes.append(kind)
            self.plan.slot_count += 1
        self.plan.slots[var] = slot
        self._busy.add(slot)

    def _release(self, var: Var) -> None:
        if var in self.plan.handles:
            self._held.discard(self.plan.handles[var])
        else:
            self._busy.discard(self.plan.slots[var])

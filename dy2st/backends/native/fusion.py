"""Decide which values are stored, and make a kernel of each.

A value that is not stored is *fused*: it is a function from a position to an element, and is
evaluated inside the kernels that use it. Views are always fused. Other elementwise values are
fused if that evaluates each element at most once, or if they only shift or scale a large tensor
that is stored anyway. A value of one element is computed at once,
into a register. A kernel may then become the *epilogue* of the one before it: see `epilogues`.

What is left of the array ops are `constant`, `symbol`, `order`, `empty`, `copy`, `resize`, `check`
and `call`, and one more:

    array.kernel(target, operands)  `kernel` runs on `operands`, with `symbols` as its parameters.
                                    It writes a new result, or into `target` if there is one.

>>> from dy2st.backends.native.lowering import lower
>>> from dy2st.ir.text import parse
>>> graph = lower(parse('''
... (%x: float32[8]) {
...   %flipped: float32[8] = pd_op.flip(%x, axis=(0,))
...   %y: float32[8] = pd_op.exp(%flipped)
... } -> %y''')).graph
>>> fuse(graph)
>>> [op.attrs["kernel"] for op in graph.body.ops]
[for (i0 < 8) { v0 = x0[-1*i0 + 7]; v1 = Exp(v0); store v1 at [i0] }]
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from ...ir import Block, Graph, Op, Var
from ...ir.sizes import Size, coefficient, estimate, sizes_of, symbols
from .array_ops import count_of, is_single, is_view
from .epilogues import find_epilogues
from .expressions import KernelBuilder, Producer, is_unrolled

_LONGEST_CHAIN = 48  # fused ops; bounds the size of a kernel, and our own recursion
_FEWEST_RECOMPUTED = 1 << 14  # elements. Fewer are stored in the nearest caches.
_KERNELS = ("array.reduce", "array.scan", "array.scatter", "array.contract")
_ELEMENTWISE = ("array.index", "array.map", "array.gather", "array.reshape")


def fuse(graph: Graph) -> None:
    makers = {var: op for op in graph.body.walk() for var in op.results}
    fused = _Demands(makers).fused_in(graph.body)
    fused -= _read_after_overwrite(graph.body, fused)
    literals = {var for var, op in makers.items() if op.name == "constant" and is_single(var)}
    definitions = {var: makers[var] for var in fused | literals}
    for block in graph.body.all_blocks():
        block.ops = [op for op in block.ops if not (op.results and op.results[0] in fused)]
    producers = find_epilogues(graph.body, definitions)
    absorbed = {producer.op for producer in producers.values()}
    for block in graph.body.all_blocks():
        kept = (op for op in block.ops if op not in absorbed)
        block.ops = [_scheduled(op, definitions, producers.get(op)) for op in kept]


def _scheduled(op: Op, fused: dict[Var, Op], producer: Producer | None) -> Op:
    if op.name == "array.reshape" and not is_single(op.results[0]):
        return Op("array.resize", op.inputs, op.outputs, location=op.location)
    is_fused_copy = op.name == "array.copy" and op.uses[0] in fused
    if op.name in _KERNELS or op.name in _ELEMENTWISE or is_fused_copy or producer:
        return KernelBuilder(fused).launch(op, producer)
    return op


class _Demands:
    """Walks a graph backwards, and notes how each value's elements are asked for.

    A demand names who evaluates the value. Two uses with one demand ask for the same positions in
    the same kernel, and so share the work.
    """

    _STORED, _IN_PLACE, _REPEATED = "stored", "in place", "repeated"

    def __init__(self, makers: Mapping[Var, Op]) -> None:
        self._makers = makers
        self._demands: defaultdict[Var, set[Op | str]] = defaultdict(set)
        self._chains: defaultdict[Var, int] = defaultdict(int)
        self._deepest_use: defaultdict[Var, int] = defaultdict(int)  # in loops around it
        self._fused: set[Var] = set()

    def fused_in(self, body: Block) -> set[Var]:
        self._block(body, 0)
        return self._fused

    def _block(self, block: Block, depth: int) -> None:
        for var in block.results:
            self._demands[var].add(self._STORED)
        for op in reversed(block.ops):
            for inner in op.blocks:
                self._block(inner, depth + (op.name == "while"))
            chain, demands = 0, set[Op | str]([op])
            if self._can_fuse(op, depth):
                [result] = op.results
                self._fused.add(result)
                chain, demands = self._chains[result] + 1, self._passed_on(op, depth)
            for position, var in enumerate(op.uses):
                own = self._own_demand(op, position)
                self._demands[var] |= {own} if own else demands
                self._chains[var] = max(self._chains[var], chain)
                self._deepest_use[var] = max(self._deepest_use[var], depth)

    def _can_fuse(self, op: Op, depth: int) -> bool:
        if op.name not in _ELEMENTWISE and not is_unrolled(op):
            return False
        [result] = op.results
        demands = self._demands[result]
        if self._STORED in demands or is_single(result) or self._chains[result] >= _LONGEST_CHAIN:
            return False
        if is_view(op) or op.name == "array.reshape":
            return True
        if self._IN_PLACE in demands:
            return False
        if op.name == "array.index" or not self._is_repeated(result, depth):
            return True
        is_reread = self._REPEATED in demands or self._deepest_use[result] > depth
        return not is_reread and self._shifts_stored_tensor(op)

    def _shifts_stored_tensor(self, op: Op) -> bool:
        """Whether an op adds to or multiplies one stored tensor, with something much smaller."""
        count = estimate(count_of(op.results[0]), 64)
        if op.attrs.get("function") not in ("Add", "Sub", "Mul") or count < _FEWEST_RECOMPUTED:
            return False
        sources = {self._source(var) for var in op.uses}
        large = [var for var in sources if 4 * estimate(count_of(var), 64) > count]
        return len(large) == 1 and self._is_stored(large[0])

    def _source(self, var: Var) -> Var:
        while not self._is_stored(var) and is_view(self._makers[var]):
            var = self._makers[var].uses[0]
        return var

    def _is_stored(self, var: Var) -> bool:
        return var not in self._makers or self._STORED in self._demands[var]

    def _is_repeated(self, var: Var, depth: int) -> bool:
        demands = self._demands[var]
        return len(demands) > 1 or self._REPEATED in demands or self._deepest_use[var] > depth

    def _passed_on(self, op: Op, depth: int) -> set[Op | str]:
        """What a fused op demands of its operands."""
        [result] = op.results
        if self._IN_PLACE in self._demands[result]:
            return {self._IN_PLACE}
        if self._is_repeated(result, depth):
            return {self._REPEATED}
        return self._demands[result] if op.name == "array.map" else {op}

    def _own_demand(self, op: Op, position: int) -> str | None:
        """What an op demands of an operand, wherever it is evaluated itself."""
        match op.name:
            case "array.contract":
                return self._IN_PLACE
            case "array.gather":
                return self._REPEATED if position == 0 and _rereads(op) else None
            case "array.scatter":
                return self._STORED if position == 0 else None
            case "array.index" | "array.map" | "array.reduce" | "array.scan" | "array.copy":
                return None
        return self._STORED


def _rereads(gather: Op) -> bool:
    """Whether a gather is likely to read some elements of its source many times."""
    if is_view(gather):
        used = {name for at in gather.attrs["index"] for name in symbols(at)}
        sizes = enumerate(sizes_of(gather.results[0]))
        is_window = any(_are_windows(at, gather.results[0]) for at in gather.attrs["index"])
        return is_window or any(size != 1 and f"i{axis}" not in used for axis, size in sizes)
    source, result = count_of(gather.uses[0]), count_of(gather.results[0])
    return not (isinstance(source, int) and isinstance(result, int) and result <= source)


def _are_windows(index: Size, view: Var) -> bool:
    """Whether an index slides one axis of a view along another, by less than its span."""
    own = enumerate(sizes_of(view))
    moves = [(step, size) for n, size in own if (step := coefficient(index, f"i{n}")) != 0]
    if len(moves) < 2:
        return False
    (stride, _), (step, size) = moves[-2:]
    return estimate(stride, 64) < estimate(step * size, 64)


def _read_after_overwrite(body: Block, fused: set[Var]) -> set[Var]:
    """The fused values that would read a buffer after an op could have overwritten it.

    Storing one costs less than the copy of the whole buffer that it would force.
    """
    ops = list(body.walk())
    last_use = {var: at for at, op in enumerate(ops) for var in op.uses}
    sources: dict[Var, set[Var]] = {}
    readers: defaultdict[Var, list[Var]] = defaultdict(list)
    stored: set[Var] = set()
    for at, op in enumerate(ops):
        for buffer in _overwritten(op):
            if buffer not in body.args:
                stored.update(var for var in readers.pop(buffer, ()) if last_use[var] >= at)
        for result in fused.intersection(op.results):
            reads = ({var} if var in stored else sources.get(var, {var}) for var in op.uses)
            sources[result] = set[Var]().union(*reads)
            for buffer in sources[result]:
                readers[buffer].append(result)
    return stored


def _overwritten(op: Op) -> Iterator[Var]:
    if op.name in ("array.scatter", "array.resize"):
        yield op.uses[0]
    elif op.name == "while":
        yield from (var for var in op.uses[1:] if not is_single(var))

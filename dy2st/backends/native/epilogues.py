"""Find the elementwise kernels that can run inside the contraction or reduction that feeds them.

A bias, an activation or a residual is then applied while the total is still in the nearest cache,
and the total is never stored.

>>> from dy2st.backends.native.fusion import fuse
>>> from dy2st.backends.native.lowering import lower
>>> from dy2st.ir.text import parse
>>> graph = lower(parse('''
... (%x: float32[4, 8], %w: float32[8, 2]) {
...   %h: float32[4, 2] = pd_op.matmul(%x, %w)
...   %y: float32[4, 2] = pd_op.exp(%h)
... } -> %y''')).graph
>>> fuse(graph)
>>> [op.attrs["kernel"] for op in graph.body.ops]  # doctest: +NORMALIZE_WHITESPACE
[for (i0 < 4, i1 < 2) { for (i2 < 8) { reduce Add x0[i2 + 8*i0] * x1[2*i2 + column] }
 v0 = total; v1 = Exp(v0); store v1 at [i1 + 2*i0] }]
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from ...ir import Block, Op, Var
from ...ir.sizes import Sizes, assign, coefficient, linear_index, sizes_of
from .array_ops import axes, is_single, is_view
from .expressions import Producer, has_total, written

# A stored value, and the position at which it is read. That is None if it is not a view's.
_Read = tuple[Var, Sizes | None]


def find_epilogues(body: Block, fused: Mapping[Var, Op]) -> dict[Op, Producer]:
    """The producer of each op that becomes an epilogue. `body` no longer has the fused ops."""
    reads = {op: _reads(op, fused) for op in body.walk()}
    counts = Counter(var for own in reads.values() for var, _ in own)
    counts.update(var for block in body.all_blocks() for var in block.results)
    found = {}
    for block in body.all_blocks():
        producers = {op.results[0]: op for op in block.ops if _takes_epilogue(op)}
        for op in block.ops:
            for var, position in reads[op]:
                if var in producers and counts[var] == 1 and position is not None:
                    if inverse := _inverse(op, producers[var], position):
                        found[op] = Producer(producers[var], inverse)
    return found


def _takes_epilogue(op: Op) -> bool:
    """A reduction along one axis mostly ends in one lane, where an epilogue would be slow."""
    return has_total(op) and op.attrs.get("count") != 1 and not is_single(op.results[0])


def _reads(op: Op, fused: Mapping[Var, Op]) -> list[_Read]:
    """The stored values that an op reads, itself or through fused ops."""
    is_update = op.name == "array.scatter" and len(op.uses) == 2
    if is_update or op.name in ("array.map", "array.copy") or is_view(op):
        pending = _operands(op, axes(len(sizes_of(written(op)))))
    else:
        pending = _operands(op, None)
    seen: dict[_Read, None] = {}
    while pending:
        var, position = read = pending.pop()
        if read not in seen:
            seen[read] = None
            pending += _operands(fused[var], position) if var in fused else []
    return [read for read in seen if read[0] not in fused]


def _operands(op: Op, position: Sizes | None) -> list[_Read]:
    if position is not None and is_view(op):
        names = {f"i{axis}": at for axis, at in enumerate(position)}
        return [(op.uses[0], tuple(assign(at, names) for at in op.attrs["index"]))]
    if op.name == "array.scatter":
        return [(op.uses[0], None), *((var, position) for var in op.uses[1:])]
    return [(var, position if op.name in ("array.map", "array.copy") else None) for var in op.uses]


def _inverse(consumer: Op, producer: Op, position: Sizes) -> Sizes | None:
    """The consumer's position for each of the producer's, if it reads each element once.

    Both must run along the same last axis, which the consumer writes to adjacent elements.
    """
    sizes, own = sizes_of(written(consumer)), sizes_of(producer.results[0])
    consumed = {at: size for at, size in zip(axes(len(sizes)), sizes, strict=True) if size != 1}
    produced = [(at, size) for at, size in zip(position, own, strict=True) if size != 1]
    if Counter(produced) != Counter(consumed.items()) or produced[-1][0] != [*consumed][-1]:
        return None
    loops = {at: loop for at, loop, n in zip(position, axes(len(own)), own, strict=True) if n != 1}
    inverse = tuple(loops.get(at, 0) for at in axes(len(sizes)))
    if consumer.name == "array.scatter":
        target = linear_index(consumer.attrs["index"], sizes_of(consumer.results[0]))
        if coefficient(target, str(produced[-1][0])) != 1:
            return None
    return inverse

"""Write each `if` in the one form whose gradient stock Paddle gets right.

A branch copies what it reads, and yields copies:

>>> from dy2st.ir.text import parse
>>> graph = parse('''
... (%go: bool[], %x: float32[2]) {
...   %y: float32[2] = if(%go)
...   () {
...     %sin: float32[2] = pd_op.sin(%x)
...   } -> %sin
...   () {
...   } -> %x
... } -> %y''')
>>> isolate_branches(graph, {*graph.body.results})
>>> print(graph)
(%0: bool[], %1: float32[2]) {
  %2: float32[2] = if(%0)
  () {
    %3: float32[2] = pd_op.assign(%1)
    %4: float32[2] = pd_op.sin(%3)
    %5: float32[2] = pd_op.assign(%4)
  } -> %5
  () {
    %6: float32[2] = pd_op.assign(%1)
  } -> %6
} -> %2
"""

from __future__ import annotations

import paddle

from ...bridge import ops as kernels
from ...bridge.recorder import recording
from ...ir import Block, Graph, Op, TensorType, Var, renamed
from ...ir.ops import is_kernel


def isolate_branches(graph: Graph, active: set[Var]) -> None:
    """Rewrite each `if` that has a result in `active`, and those nested in it."""
    body = graph.body
    pairs = zip(body.args, graph.inputs, strict=True)
    weights = {var for var, one in pairs if one.weight is not None}
    chosen = set(Block(ops=[op for op in body.ops if not active.isdisjoint(op.results)]).walk())
    with paddle.enable_grad(), paddle.amp.auto_cast(enable=False):
        for block in body.all_blocks():
            old, block.ops = block.ops, []
            for op in old:
                block.ops.append(op)
                if op.name == "if" and op in chosen:
                    block.ops += _isolate(op, active, weights)


def reads_enclosing_branch(op: Op, active: set[Var]) -> bool:
    """True if an `if` nested in `op` reads what a branch around it made, and that has a gradient.

    Paddle loses that gradient.
    """
    return any(
        not active.isdisjoint({*nested.captures()} - {*branch.captures()})
        for branch in op.blocks
        for inner in branch.ops
        for nested in inner.blocks
    )


def _isolate(op: Op, active: set[Var], weights: set[Var]) -> list[Op]:
    """Returns the ops that must follow the `if`."""
    for branch in op.blocks:
        _copy_captures(branch, weights)
    after = []
    for position, var in enumerate(op.results):
        if isinstance(var.type, TensorType) and var.type.is_rank_exact and not all(var.type.shape):
            after += _pad_result(op, position)
        elif var in active:
            # Paddle gives what is yielded the result's gradient, and drops that of its other uses.
            for branch in op.blocks:
                branch.results[position] = _copy(branch.results[position], branch)
    return after


def _copy_captures(branch: Block, weights: set[Var]) -> None:
    """Paddle frees a value whose elements no gradient outside a branch reads, bar a weight."""
    read = (var for op in branch.ops if is_kernel(op) for var in op.uses if var.type.is_inexact)
    outer, start = {*branch.captures()} - weights, Block()
    copies = {var: _copy(var, start) for var in dict.fromkeys(read) if var in outer}
    for op in filter(is_kernel, branch.ops):
        op.inputs = [renamed(operand, copies) for operand in op.inputs]
    branch.ops[:0] = start.ops


def _copy(var: Var, block: Block) -> Var:
    with recording(block) as r:
        copy = r.var(kernels.run("assign", r.value(var)))
    copy.type = var.type
    return copy


def _pad_result(op: Op, position: int) -> list[Op]:
    """Yield what may be empty as its shape, and its elements with one to spare.

    The writer would otherwise add a loop, to get an empty tensor past Paddle's `yield`. Returns
    the ops that make the old result of the two new ones.
    """
    result = op.results[position]
    dtype, known = result.tensor.dtype, result.tensor.shape
    for branch in op.blocks:
        with recording(branch) as r:
            value = r.value(branch.results[position])
            padded = paddle.concat([value.reshape([-1]), paddle.zeros([1], dtype)])
            branch.results[position] = r.var(padded)
            branch.results.append(r.var(paddle.shape(value)))
    elements, shape = Var(TensorType(dtype, (None,))), Var(TensorType("int64", (len(known),)))
    op.outputs[position] = elements
    op.outputs.append(shape)
    with recording(after := Block()) as r:
        # A reader that infers types anew is to find the sizes that are known.
        sizes = [n or r.value(shape)[axis] for axis, n in enumerate(known)]
        r.var(paddle.slice(r.value(elements), [0], [0], [-1]).reshape(sizes))
    after.ops[-1].outputs = [result]
    return after.ops

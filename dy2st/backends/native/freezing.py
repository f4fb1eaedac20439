"""Split off what depends on frozen weights alone, as a program that runs once.

This *preparation* takes the frozen weights, and gives what is needed of them: packed factors, the
scales of batch norms, and plain copies of the rest. The main program takes those in their place.
So it never sees a later change to a weight, whichever way it uses it.

>>> from dy2st.backends.native.lowering import lower
>>> from dy2st.ir.text import parse
>>> main = lower(parse('''
... (%x: float32[8], %w: float32[8]) {
...   %root: float32[8] = pd_op.sqrt(%w)
...   %y: float32[8] = pd_op.add(%x, %root)
... } -> %y'''), frozen=[1])
>>> preparation, main = split_frozen(main, [1])
>>> print(preparation.graph, main.graph, sep="\\n")
(%0: float32[8]) {
  %1: float32[8] = array.map(%0, function='Sqrt')
} -> %1
(%0: float32[8], %1: float32[8]) {
  %2: float32[8] = array.map(%0, %1, function='Add')
} -> %2
"""

from __future__ import annotations

from collections.abc import Sequence

from ...graph.simplify.dead_code import remove_dead_code
from ...ir import Block, Graph, Input, Var
from .array_ops import has_effect, is_view, needs_only_operands
from .interface import Argument, Interface
from .lowering import Lowered


def split_frozen(lowered: Lowered, positions: Sequence[int]) -> tuple[Lowered, Lowered]:
    """The preparation, and the main program. That takes the other inputs, and then its results."""
    body, count = lowered.graph.body, len(lowered.interface.inputs)
    # Both programs have the views and the constants, which cost nothing until they are read.
    ops = [op for op in body.walk() if needs_only_operands(op) and op.results]
    moved = {op for op in ops if op.results[0] in lowered.frozen and not is_view(op)}
    weights = [body.args[position] for position in positions]
    whole = Graph(Block(weights, ops), [lowered.graph.inputs[position] for position in positions])

    for block in body.all_blocks():
        block.ops = [op for op in block.ops if op not in moved]
    remove_dead_code(lowered.graph, has_effect)
    read = {var for op in body.walk() for var in op.uses}
    read.update(var for block in body.all_blocks() for var in block.results)
    available = [*weights, *(op.results[0] for op in ops if op in moved)]
    prepared = whole.body.results = [var for var in available if var in read]
    preparation = whole.copy()
    remove_dead_code(preparation, has_effect)

    others = [position for position in range(count) if position not in positions]
    body.args = [*(body.args[position] for position in others), *prepared, *body.args[count:]]
    inputs = lowered.graph.inputs
    inputs[:count] = [inputs[position] for position in others] + [Input("a weight")] * len(prepared)
    arguments = [lowered.interface.inputs[position] for position in others]
    arguments += [_argument(var, var in lowered.opaque) for var in prepared]
    own = Interface([_argument(var, False) for var in weights], [var.tensor for var in prepared])
    main = lowered._replace(interface=Interface(arguments, lowered.interface.results))
    return Lowered(preparation, own, set(), set()), main


def _argument(var: Var, is_opaque: bool) -> Argument:
    return Argument("a weight", var.tensor, is_opaque, is_guarded=True)

"""Keys that tell whether two ops, or two graphs, are the same."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

import numpy as np

from .core import Graph, Operand, Var


def attribute_key(attrs: Mapping[str, object]) -> str:
    """Text that is equal for equal attributes, and differs for 0.0 and -0.0, or 1 and True.

    It leaves out the `action` of an op that calls Python, which is a function.
    """
    return repr([(name, _spelt(attrs[name])) for name in sorted(attrs) if name != "action"])


def _spelt(value: object) -> object:
    if isinstance(value, np.ndarray):  # Its `repr` rounds, and skips the middle of a long one.
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    return tuple(map(_spelt, value)) if isinstance(value, tuple) else value


def fingerprint(graph: Graph) -> str:
    """A hash of what a graph computes, which is the same in every process.

    It covers ops, attributes, types, and which inputs require gradients. It leaves out locations,
    actions, and the names and values of inputs.
    """
    digest, numbers = hashlib.sha256(), dict[Var, int]()

    def spelt(operand: Operand) -> object:
        if not isinstance(operand, Var):
            return operand and [spelt(var) for var in operand]
        if operand in numbers:
            return numbers[operand]
        numbers[operand] = len(numbers)
        return operand.type

    def update(*parts: object) -> None:
        digest.update(repr(parts).encode())

    update([one.requires_grad for one in graph.inputs])
    for block in graph.body.all_blocks():
        update(spelt(tuple(block.args)))
        for op in block.ops:
            update(op.name, [*map(spelt, op.inputs)], [*map(spelt, op.outputs)], len(op.blocks))
            update(attribute_key(op.attrs), op.differentiable, sorted(op.reuses.items()))
        update(spelt(tuple(block.results)))
    return digest.hexdigest()

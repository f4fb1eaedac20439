"""PIR values that stand for a program's inputs and outputs, with a name, a dtype and a shape.

Code written for `paddle.jit` hands them to Paddle's own functions, which take nothing else. A value
does not keep its program alive, and touching a dead one ends the process, so these never die.
"""

from __future__ import annotations

import functools
from typing import Any

import paddle
from paddle import _C_ops
from paddle.base import core
from paddle.static import InputSpec

from ..ir import Block, TensorType
from .recorder import Value, recording

_HOME = paddle.static.Program()
_POSITIONS: dict[int, int] = {}  # of the outputs, by their hashes


@functools.cache
def input(name: str, kind: TensorType) -> Value:
    return _new(name, kind)


@functools.cache
def output(position: int, kind: TensorType) -> Value:
    value = _new(f"output_{position}", kind)
    _POSITIONS[value.hash()] = position
    return value


def position_of(value: Any) -> int | None:
    """The position of an output. None for anything else."""
    return _POSITIONS.get(value.hash()) if type(value) is Value else None


def as_specs(nest: Any) -> Any:
    """An `input_spec`, with an InputSpec in the place of each input that it lists."""
    if type(nest) not in (list, tuple):
        return nest
    return [InputSpec(v.shape, v.dtype, v.name) if type(v) is Value else v for v in nest]


def _new(name: str, kind: TensorType) -> Value:
    shape = [-1 if n is None else n for n in kind.shape]
    with recording(Block()), paddle.static.program_guard(_HOME, paddle.static.Program()):
        return _C_ops.data(name, shape, getattr(paddle, kind.dtype), core.Place())

"""What a well-formed graph is. The tests check this after every pass."""

from __future__ import annotations

import enum
from collections.abc import Iterable

import numpy as np

from . import dtypes
from .core import INDEX, Block, Graph, ListType, Op, TensorType, Type, Var
from .flow import flows
from .ops import info, moved

_PLAIN = (type(None), bool, int, float, complex, str, type, np.generic, np.ndarray, enum.Enum)
# For our own ops: how many operands, results and blocks each has. None is any number.
_ARITIES: dict[str, tuple[int | None, int | None, int]] = {
    "constant": (0, 1, 0),
    "undefined": (0, None, 0),
    "if": (1, None, 2),
    "while": (None, None, 1),
    "detach": (1, 1, 0),
    "write": (2, 0, 0),
    "grad": (3, None, 0),
    "backward": (3, None, 0),
    "custom_gradient": (2, None, 1),
    "print": (None, 0, 0),
    "python": (1, None, 0),
    "raise": (None, 0, 0),
    "raise.fail": (1, 1, 0),
    "raise.after": (2, 1, 0),
    "list.append": (2, 1, 0),
    "list.get": (2, 1, 0),
    "list.set": (3, 1, 0),
    **dict.fromkeys(
        ("list.new", "list.pop", "list.length", "list.stack", "list.concat"), (1, 1, 0)
    ),
}


class InvalidGraph(AssertionError):
    """A fault of the pass that made the graph, and never of the user's code."""


def verify(graph: Graph) -> None:
    """Raise `InvalidGraph` at the first rule that a graph breaks."""
    _require(len(graph.inputs) == len(graph.body.args), "the inputs do not match the arguments")
    _verify_block(graph.body, set(), set())


def verify_after(name: str, graph: Graph) -> None:
    """An observer for `passes.observing`, which blames the pass."""
    try:
        verify(graph)
    except InvalidGraph as error:
        raise InvalidGraph(f"after {name}: {error}\n{graph}") from None


def _require(holds: object, rule: str, op: Op | None = None) -> None:
    if not holds:
        raise InvalidGraph(f"`{op.name}` at {op.location}: {rule}" if op else rule)


def _verify_block(block: Block, visible: set[Var], defined: set[Var]) -> None:
    own: list[Var] = []

    def define(variables: Iterable[Var], op: Op | None) -> None:
        for var in variables:
            _require(var not in defined, "a variable is defined twice", op)
            defined.add(var)
            visible.add(var)
            own.append(var)

    define(block.args, None)
    for op in block.ops:
        _require(visible.issuperset(op.uses), "an operand is not in scope", op)
        for inner in op.blocks:
            _verify_block(inner, visible, defined)
        _verify_op(op)
        define(op.results, op)
    _require(visible.issuperset(block.results), "a block yields a variable that is not in scope")
    visible.difference_update(own)


def _verify_op(op: Op) -> None:
    for name, value in op.attrs.items():
        is_plain = callable(value) if name == "action" else _is_plain(value)
        _require(is_plain, f"the attribute `{name}` is not plain, immutable data", op)
    for operand in (*op.inputs, *op.outputs):
        _require(not isinstance(operand, list), "a vector of variables is not a tuple", op)
    for output, operand_position in op.reuses.items():
        is_present = output < len(op.outputs) and operand_position < len(op.inputs)
        _require(is_present, "`reuses` names a result or an operand that is absent", op)
    if op.name in _ARITIES:
        counts = len(op.inputs), len(op.outputs), len(op.blocks)
        fits = all(wanted in (None, n) for wanted, n in zip(_ARITIES[op.name], counts, strict=True))
        _require(fits, "it has the wrong number of operands, results or blocks", op)
    if op.name == "constant":
        kind, value = op.results[0].tensor, op.attrs.get("value")
        wanted = dtypes.numpy_dtype(kind.dtype), kind.shape
        fits = isinstance(value, np.ndarray) and (value.dtype.name, value.shape) == wanted
        _require(fits, f"its value is not an array of type {kind}", op)
    elif op.name in ("if", "while"):
        _verify_control_flow(op)
    elif info(op).on_lists:
        _verify_list_op(op)


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    is_frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
    return is_frozen or isinstance(value, _PLAIN)


def _verify_control_flow(op: Op) -> None:
    count, is_loop = len(op.results), op.name == "while"
    _require(len(op.uses) == 1 + count * is_loop, "its operands do not match its results", op)
    for block in op.blocks:
        counts = len(block.args), len(block.results)
        _require(counts == (count * is_loop, count + is_loop), "a block does not match it", op)
    for test in op.uses[:1] + op.blocks[0].results[:is_loop]:
        is_flag = isinstance(test.type, TensorType) and test.type.dtype == "bool"
        _require(is_flag and {*test.tensor.shape} <= {1, None}, "a test is not one bool", op)
    for target, sources in flows(op):
        for source in sources:
            _require_fit(source.type, target.type, op)


def _verify_list_op(op: Op) -> None:
    if op.name != "list.new":
        _require(isinstance(op.uses[0].type, ListType), "its first operand is not a list", op)
    if op.name in ("list.get", "list.set"):
        _require(op.uses[1].type == INDEX, "its index is not an int64[]", op)
    for source in moved(op):
        _require_fit(source.tensor, op.results[0].tensor, op)


def _require_fit(source: Type, target: Type, op: Op) -> None:
    if isinstance(source, ListType) and isinstance(target, ListType):
        source, target = source.item, target.item
    fits = isinstance(source, TensorType) and isinstance(target, TensorType)
    if isinstance(source, TensorType) and isinstance(target, TensorType):
        is_promoted = not source.shape and target.shape in ((1,), (None,))
        fits = source.dtype == target.dtype and (is_promoted or target.admits_shape(source))
    _require(fits, f"a value of type {source} lands in a variable of type {target}", op)

"""Read a whole PIR program, such as a file holds, into a *listing*.

A listing is a `Graph` that keeps the meaning of Paddle's executor, so no pass may be run on it:

- An in-place op changes its operand, and later ops name that operand, not the op's result.
- A tensor array is a list that ops such as `pd_op.array_write_` change.
- Types are what the file claims. In a loop, they are often only those of the first iteration.

`operators.overrides.loaded` replays a listing in a trace, which makes a true graph of it.
"""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import NamedTuple

import paddle
from paddle.base.framework import EagerParamBase
from paddle.base.libpaddle import pir
from paddle.jit.pir_translated_layer import PirTranslatedLayer
from paddle.static import InputSpec

from ..errors import ConversionError
from ..ir import Block, Graph, Input, ListType, Op, Operand, Var, flat
from ..ir.constants import Array
from .recorder import Template, Value, attributes_of, type_of

# The mode of what `paddle.jit.load` gives. Only its own `eval` and `train` set it, not a parent's.
STOCK_EVAL_FLAG = "_is_test"

_RENAMED = {"pd_op.if": "if", "pd_op.while": "while", "pd_op.share_data_": "detach"}
_DECLARATIONS = ("pd_op.data", "pd_op.feed", "builtin.parameter", "builtin.shadow_output")
_RNN_WORKSPACE = 4  # the position of the operand in which `pd_op.rnn` keeps its dropout state
_STOCK_METHOD = PirTranslatedLayer._execution_method_creator("forward", None).__code__


def read_program(
    program: paddle.static.Program,
    inputs: Sequence[Value],
    results: Sequence[Value],
    *,
    marks_loops: bool = False,
) -> Graph:
    """The listing that computes `results`. `inputs` has what is passed, and the weights.

    With `marks_loops`, `stop_gradient` in a loop holds for all iterations, and not just the first.
    """
    reader, body = _Reader(program, marks_loops), Block()
    body.args = list(flat(map(reader.define, inputs)))
    reader.read(program.global_block(), body)
    body.results = list(flat(map(reader.operand, results)))
    return Graph(body, [Input(value.name) for value in inputs])


def is_workspace(value: Value) -> bool:
    """Whether a parameter is only the dropout state of recurrent layers, which has no value."""
    users = value.all_used_ops()
    return bool(users) and all(
        op.name() == "pd_op.rnn" and op.operand_source(_RNN_WORKSPACE).is_same(value)
        for op in users
    )


class _Reader:
    def __init__(self, program: paddle.static.Program, marks_loops: bool) -> None:
        self._program, self._marks_loops = program, marks_loops
        self._operands: dict[int, Operand] = {}
        self._with_gradients: set[Var] = set()

    def read(self, source: pir.Block, block: Block) -> None:
        for op in source.ops:
            name = op.name()
            if name in _DECLARATIONS:
                continue
            inputs = [self.operand(value) for value in op.operands_source()]
            if name == "cf.yield":
                block.results = list(flat(inputs))
            elif name == "builtin.combine":
                self._operands[op.result(0).hash()] = tuple(flat(inputs))
            elif name in ("builtin.split", "builtin.slice"):
                items = list(flat(inputs))[op.attrs().get("index", 0) :]
                self._operands.update(zip(map(Value.hash, op.results()), items, strict=False))
            else:
                block.ops.append(self._op(op, inputs))

    def _op(self, source: pir.Operation, inputs: list[Operand]) -> Op:
        name = source.name()
        outputs = [self.define(value) for value in source.results()]
        like_args = outputs if self._marks_loops else inputs[1:]
        blocks = [self._block(inner, like_args) for inner in source.blocks()]
        op = Op(_RENAMED.get(name, name), inputs, outputs, attributes_of(source), blocks)
        if blocks or op.name != name:
            return op
        op.template = Template(source, self._program, name, dict(op.attrs))
        if op.attrs.get("place", "cpu") != "cpu":  # The file's device need not be here.
            op.attrs["place"] = "undefined"
        # A file has no `no_grad`, but only results that are marked as having no gradient.
        if not any(isinstance(var.type, ListType) for var in op.uses):
            has_one = not self._with_gradients.isdisjoint(op.results)
            op.differentiable = has_one or self._with_gradients.isdisjoint(op.uses)
        if name.endswith("_") or name == "pd_op.array_pop":
            op.reuses = pir.get_op_inplace_info(source) if name.endswith("_") else {0: 0}
            for output, operand in op.reuses.items():
                if inputs[operand] is not None:
                    self._operands[source.result(output).hash()] = inputs[operand]
        return op

    def _block(self, source: pir.Block, like_args: list[Operand]) -> Block:
        block = Block(list(flat(self.define(pir.Value(arg)) for arg in source.args())))
        # A file keeps no marks for a loop's arguments.
        self._with_gradients.difference_update(block.args)
        pairs = zip(block.args, like_args, strict=False)
        self._with_gradients.update(arg for arg, like in pairs if like in self._with_gradients)
        self.read(source, block)
        return block

    def operand(self, value: Value) -> Operand:
        if not value.initialized():
            return None
        if value.hash() not in self._operands:
            raise ConversionError(f"the loaded program has no value for `{value.name}`")
        return self._operands[value.hash()]

    def define(self, value: Value) -> Operand:
        defined: Operand
        if not value.initialized():
            return None
        if value.is_dense_tensor_type():
            defined = Var(type_of(value))
        elif value.is_dense_tensor_array_type():
            defined = Var(ListType(type_of(value)))
        elif str(value.type()).startswith("vec["):
            defined = tuple(Var(type_of(item)) for item in value.type().as_vec_type().as_list())
        else:
            raise ConversionError(
                f"the loaded program has a value of type {value.type()}, and only dense tensors "
                "and arrays of them can be read into a graph"
            )
        if not value.stop_gradient:
            self._with_gradients.update(var for var in flat([defined]) if var.type.is_inexact)
        self._operands[value.hash()] = defined
        return defined


def parameter_of(array: Array, *, trainable: bool) -> paddle.Tensor:
    """A Layer's parameter that holds a copy of an array."""
    return EagerParamBase.from_tensor(paddle.to_tensor(array), trainable=trainable)


def own_parameters(layer: paddle.nn.Layer) -> dict[str, paddle.Tensor]:
    """A Layer's parameters by name, without the cost of `state_dict`."""
    parameters: dict[str, paddle.Tensor] = layer._parameters
    return parameters


class StockMethod(NamedTuple):
    """A method of the Layer that `paddle.jit.load` returns."""

    layer: PirTranslatedLayer
    name: str

    @property
    def exists(self) -> bool:
        """Each load adds its methods to the one class, so a layer has those of other files too."""
        return self.name in self.layer._program_holder_dict

    @property
    def is_trainable(self) -> bool:
        return bool(self.layer._get_program_holder(self.name).support_train)

    @property
    def input_spec(self) -> list[InputSpec]:
        return list(self.layer._input_spec(self.name))

    @property
    def weight_names(self) -> list[str | None]:
        """The layer's attribute for each input that is not passed, or None for a workspace."""
        holder = self.layer._get_program_holder(self.name)
        attributes = self.layer._persistable_var_name_dict
        return [
            None if is_workspace(value) else attributes[holder._suffix_varname_dict[name]]
            for name, value in zip(holder.persistable_names, holder.persistable_vars, strict=True)
        ]

    def listing(self) -> Graph:
        holder = self.layer._get_program_holder(self.name)
        inputs = [*holder.input_vars, *holder.persistable_vars]
        return read_program(holder.infer_program, inputs, holder.output_vars)


def stock_method_name(function: object) -> str | None:
    """The name of the method, if a function or method is one that `paddle.jit.load` has made."""
    if type(function) is types.MethodType:
        function = function.__func__
    if type(function) is types.FunctionType and function.__code__ is _STOCK_METHOD:
        return function.__name__
    return None

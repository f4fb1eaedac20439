"""Give an op its *template*: an equivalent PIR op, for the writer and Paddle's gradient rules.

The recorder leaves on each op the PIR op that it was read from. That is only a cache: an op that
was built by hand, or whose name or attributes have changed since, is made again from its data.
"""

from __future__ import annotations

from collections.abc import Mapping

import paddle
from paddle.base import core
from paddle.base.libpaddle import pir

from ..errors import ConversionError, Site
from ..ir import Block, Op, Operand, Var
from ..ir.hashing import attribute_key
from . import ops as kernels
from .recorder import Recorder, Template, recording, without_auto_cast
from .signatures import pir_signature


def template_of(op: Op) -> pir.Operation:
    """A PIR op with the name and attributes of `op`. Its operands and types may be stale."""
    if not (isinstance(op.template, Template) and _is_current(op.template, op)):
        op.template = _rebuild(op)
    return op.template.op


def _is_current(template: Template, op: Op) -> bool:
    attrs = _paddles_attributes(op)
    if template.name != op.name or attrs.keys() != template.attrs.keys():
        return False
    is_untouched = all(value is template.attrs[key] for key, value in attrs.items())
    return is_untouched or attribute_key(attrs) == attribute_key(template.attrs)


def _paddles_attributes(op: Op) -> dict[str, object]:
    return {key: value for key, value in op.attrs.items() if key != "view"}


def _rebuild(op: Op) -> Template:
    block, attrs = Block(), _paddles_attributes(op)
    dialect, _, name = op.name.partition(".")
    if dialect != "pd_op" or not kernels.exists(name):
        raise _refusal(op, "Paddle has no such op")
    point = pir.get_current_insertion_point()
    with without_auto_cast(), recording(block) as recorder:
        operands = [_value(recorder, operand) for operand in op.inputs]
        try:
            kernels.run(name, *arguments_of(op, operands, attrs))
        except (ValueError, TypeError, RuntimeError) as error:
            raise _refusal(op, str(error).strip()) from error
    pir.set_insertion_point(point)  # The writer may be in the middle of a nested block.
    made = next((one for one in reversed(block.ops) if one.name == op.name), None)
    if made is None or not isinstance(made.template, Template):
        raise _refusal(op, "Paddle makes another op of it")
    if made.attrs.keys() != attrs.keys():
        raise _refusal(op, f"its attributes should be {sorted(made.attrs)}")
    if (len(made.inputs), len(made.outputs)) != (len(op.inputs), len(op.outputs)):
        raise _refusal(op, f"it has {len(made.inputs)} operands and {len(made.outputs)} results")
    if made.reuses != op.reuses:
        raise _refusal(op, f"its `reuses` should be {made.reuses}")
    return made.template._replace(attrs=attrs)


def _value(recorder: Recorder, operand: Operand) -> object:
    if isinstance(operand, Var):
        return recorder.value(operand)
    return None if operand is None else [recorder.value(var) for var in operand]


def arguments_of(op: Op, operands: list[object], attrs: Mapping[str, object]) -> list[object]:
    """An op's operands and attributes, in the order that its function takes them."""
    if not attrs:
        return operands
    if (signature := pir_signature(op.name.removeprefix("pd_op."))) is None:
        raise _refusal(op, "the order of its attributes is not known")
    given = dict(zip(signature.operands, operands, strict=False))
    if missing := [one.name for one in signature.parameters if one.name not in {*given, *attrs}]:
        raise _refusal(op, f"it lacks `{missing[0]}`")
    return [
        given[name] if name in given else _attribute(attrs[name], kind)
        for name, kind in signature.parameters
    ]


def _attribute(value: object, kind: str) -> object:
    """A plain attribute as the C++ type that Paddle wants."""
    if kind.endswith("DataType"):
        return core.DataType.UNDEFINED if value == "undefined" else getattr(paddle, str(value))
    if kind.endswith("Place"):
        place = core.Place()
        if value != "undefined":
            place.set_place(paddle.device._convert_to_place(value))
        return place
    return list(value) if isinstance(value, tuple) else value


def _refusal(op: Op, reason: str) -> ConversionError:
    return ConversionError(
        f"`{op.name}` cannot be given to Paddle: {reason}", sites=[Site(op.location)]
    )

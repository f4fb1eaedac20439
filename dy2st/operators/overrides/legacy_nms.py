"""Ops that model code appends by hand when it finds itself in static mode.

Detection libraries spell their suppression this way, in a form that Paddle 3 no longer takes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ...bridge.ops import dtype_named
from ...errors import ConversionError
from ...ir import TensorType
from ..state.graph_value import Value
from ..tensors.values import builder, emit, lift, rebind, retype, value_of


class _Signature(NamedTuple):
    inputs: str
    attributes: str
    outputs: str


# The old names of each op's parts, in today's order.
_SIGNATURES = {
    "multiclass_nms3": _Signature(
        "BBoxes Scores RoisNum",
        "score_threshold nms_top_k keep_top_k nms_threshold normalized nms_eta background_label",
        "Out Index NmsRoisNum",
    ),
    "matrix_nms": _Signature(
        "BBoxes Scores",
        "score_threshold nms_top_k keep_top_k post_threshold use_gaussian gaussian_sigma "
        "background_label normalized",
        "Out Index RoisNum",
    ),
}


def new_output(helper: object, dtype: object = None, *args: object, **kwargs: object) -> Value:
    """A value for `append_op` to define."""
    kind = TensorType(dtype_named(dtype or "float32"), ())
    return value_of(builder().undefined(kind))


def append_op(
    helper: object,
    type: str,
    inputs: Mapping[str, Value] | None = None,
    outputs: Mapping[str, Value] | None = None,
    attrs: Mapping[str, object] | None = None,
    **options: object,
) -> None:
    signature = _SIGNATURES.get(type)
    if not (signature and inputs and outputs and attrs):
        raise ConversionError(
            f"`{type}` is appended to a static program by hand, which Paddle 3 cannot do",
            "Call Paddle's function for it, or take the branch that eager mode takes.",
        )
    operands = [lift(inputs.get(name)) for name in signature.inputs.split()]
    results = emit(type, *operands, *(attrs[name] for name in signature.attributes.split()))
    shapes = [(None, 6), (None, 1), (None,)]  # detections, their positions, a count for each image
    for name, result, shape in zip(signature.outputs.split(), results, shapes, strict=True):
        if name in outputs:
            rebind(outputs[name], retype(result, shape))

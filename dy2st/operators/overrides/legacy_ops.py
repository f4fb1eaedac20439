"""Ops that model code appends by hand when it finds itself in static mode.

Detection libraries spell their priors, proposals and suppression this way, in a form that
Paddle 3 no longer takes.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

from ...bridge.ops import dtype_named
from ...errors import ConversionError
from ...ir import TensorType
from ..state.graph_value import Value
from ..state.pytree import leaves
from ..tensors.shape_inference import build
from ..tensors.values import builder, emit, lift, rebind, retype, value_of


class _Signature(NamedTuple):
    inputs: str
    attributes: str
    outputs: str
    name: str = ""  # today's, if that differs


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
    "prior_box": _Signature(
        "Input Image",
        "min_sizes max_sizes aspect_ratios variances flip clip step_w step_h offset "
        "min_max_aspect_ratios_order",
        "Boxes Variances",
    ),
    "anchor_generator": _Signature(
        "Input", "anchor_sizes aspect_ratios variances stride offset", "Anchors Variances"
    ),
    "box_coder": _Signature(
        "PriorBox PriorBoxVar TargetBox", "code_type box_normalized axis variance", "OutputBox"
    ),
    "generate_proposals_v2": _Signature(
        "Scores BboxDeltas ImShape Anchors Variances",
        "pre_nms_topN post_nms_topN nms_thresh min_size eta pixel_offset",
        "RpnRois RpnRoiProbs RpnRoisNum",
        "generate_proposals",
    ),
    "distribute_fpn_proposals": _Signature(
        "FpnRois RoisNum",
        "min_level max_level refer_level refer_scale pixel_offset",
        "MultiFpnRois MultiLevelRoIsNum RestoreIndex",
    ),
}
_DEFAULTS: dict[str, object] = {"max_sizes": [], "variance": []}
# What a suppression gives: detections, their positions, and a count for each image.
_SHAPES = {"Out": (None, 6), "Index": (None, 1), "NmsRoisNum": (None,), "RoisNum": (None,)}


def new_output(helper: object, dtype: object = None, *args: object, **kwargs: object) -> Value:
    """A value for `append_op` to define."""
    kind = TensorType(dtype_named(dtype or "float32"), ())
    return value_of(builder().undefined(kind))


def append_op(
    helper: object,
    type: str,
    inputs: Mapping[str, Value] | None = None,
    outputs: Mapping[str, Value | list[Value]] | None = None,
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
    values = [{**_DEFAULTS, **attrs}[name] for name in signature.attributes.split()]
    op, names = signature.name or type, signature.outputs.split()
    results = build(op, functools.partial(emit, op), [*operands, *values])
    parts = results if isinstance(results, list | tuple) else [results]
    for name, result in zip(names, parts, strict=True):
        if name in outputs:
            for target, value in zip(leaves(outputs[name]), leaves(result), strict=True):
                rebind(target, retype(value, _SHAPES[name]) if name in _SHAPES else value)

import numpy as np
import paddle
import pytest
from paddle.base.layer_helper import LayerHelper

import dy2st
from dy2st.testing import assert_same

COMMON = {"score_threshold": 0.4, "nms_top_k": 9, "keep_top_k": 5, "background_label": -1}
ATTRIBUTES = {
    "multiclass_nms3": {"nms_threshold": 0.3, "nms_eta": 1.0},
    "matrix_nms": {"post_threshold": 0.3, "use_gaussian": True, "gaussian_sigma": 2.0},
}


def by_hand(name, boxes, scores, attributes):
    helper = LayerHelper(name)
    names = ["Out", "Index", "RoisNum" if name == "matrix_nms" else "NmsRoisNum"]
    outputs = {key: helper.create_variable_for_type_inference("int32") for key in names}
    inputs = {"BBoxes": boxes, "Scores": scores}
    helper.append_op(type=name, inputs=inputs, outputs=outputs, attrs=attributes)
    return tuple(outputs.values())


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_suppression_built_by_hand_is_eagers(name):
    attributes = {**COMMON, **ATTRIBUTES[name], "normalized": False}

    def suppress(boxes, scores):
        if not paddle.in_dynamic_mode():
            return by_hand(name, boxes, scores, attributes)
        pairs = [part for pair in attributes.items() for part in pair]
        counts = [] if name == "matrix_nms" else [None]
        return getattr(paddle._legacy_C_ops, name)(boxes, scores, *counts, *pairs)

    random = np.random.RandomState(0)
    corners = random.uniform(0, 9, (2, 6, 2))
    boxes = paddle.to_tensor(np.concatenate([corners, corners + 8], 2), "float32")
    scores = paddle.to_tensor(random.rand(2, 3, 6), "float32")
    assert_same(suppress, [(boxes, scores * gain) for gain in (1.0, 0.5, 0.0)])


def test_another_op_built_by_hand_is_refused():
    with pytest.raises(dy2st.ConversionError, match="`yolo_loss` is appended"):
        dy2st.to_static(lambda x: by_hand("yolo_loss", x, x, {}))(paddle.ones([1]))


def either_way(name, inputs, outputs, **attributes):
    """Call an op of the old kind as detection libraries do, by one spelling for each mode."""
    if paddle.in_dynamic_mode():
        pairs = [part for pair in attributes.items() for part in pair]
        counts = [one for one in outputs.values() if one]
        results = getattr(paddle._legacy_C_ops, name)(*inputs.values(), *counts, *pairs)
        return list(results) if len(outputs) > 1 else [results]
    helper = LayerHelper(name)
    new = helper.create_variable_for_type_inference
    made = {key: [new("int32") for _ in range(n)] or new("int32") for key, n in outputs.items()}
    given = {key: one for key, one in inputs.items() if one is not None}
    helper.append_op(type=name, inputs=given, outputs=made, attrs=attributes)
    return list(made.values())


def priors(x, boxes):
    sizes = {"min_sizes": [4.0], "aspect_ratios": [2.0], "variances": [0.1] * 4, "flip": True}
    grid = {"step_w": 0.0, "step_h": 0.0, "offset": 0.5, "min_max_aspect_ratios_order": False}
    inputs = {"Input": x, "Image": x.tile([1, 1, 8, 8])}
    return either_way(
        "prior_box", inputs, {"Boxes": 0, "Variances": 0}, clip=False, **sizes, **grid
    )


def decoded(x, boxes):
    inputs = {"PriorBox": boxes, "PriorBoxVar": None, "TargetBox": x.reshape([-1, 4, 4])}
    options = {"code_type": "decode_center_size", "box_normalized": False, "axis": 0}
    return either_way("box_coder", inputs, {"OutputBox": 0}, variance=[0.1] * 4, **options)


def proposals(x, boxes):
    inputs = {"Scores": x[:, :1], "BboxDeltas": x / 9, "ImShape": paddle.full([1, 2], 64.0)}
    inputs |= {"Anchors": boxes, "Variances": paddle.ones_like(boxes)}
    options = {"pre_nms_topN": 4, "post_nms_topN": 3, "nms_thresh": 0.5, "min_size": 0.1}
    outputs = {"RpnRois": 0, "RpnRoiProbs": 0, "RpnRoisNum": 0}
    return either_way(
        "generate_proposals_v2", inputs, outputs, eta=1.0, pixel_offset=False, **options
    )


def levels(x, boxes):
    inputs = {"FpnRois": boxes, "RoisNum": paddle.to_tensor([4], "int32")}
    outputs = {"MultiFpnRois": 2, "RestoreIndex": 0, "MultiLevelRoIsNum": 2}
    options = {"min_level": 2, "max_level": 3, "refer_level": 3, "refer_scale": 20}
    return either_way("distribute_fpn_proposals", inputs, outputs, pixel_offset=False, **options)


@pytest.mark.parametrize("subject", [priors, decoded, proposals, levels])
def test_a_detectors_op_built_by_hand_is_eagers(each_backend, subject):
    boxes = paddle.to_tensor([[0, 0, 9, 9], [2, 1, 40, 30], [5, 5, 12, 20], [9, 9, 50, 50.0]])
    assert_same(subject, [(paddle.randn([1, 4, 2, 2]), boxes) for _ in range(2)])

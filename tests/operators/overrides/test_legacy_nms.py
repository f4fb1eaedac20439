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

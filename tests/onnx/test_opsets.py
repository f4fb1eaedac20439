"""Other opsets. With `DY2ST_ALL_CASES=1`, every row of the op table is tried in each."""

import os

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from dy2st import ConversionError
from dy2st.export.onnx_format import OPSETS
from tests.rows import ROWS, gradients
from tests.rows.cases import cases, compare, trace

from .consistency import session

ALL_CASES = bool(os.environ.get("DY2ST_ALL_CASES"))
# An op that needs each older form, and the first opset that holds it.
SINCE = {
    **dict.fromkeys(
        """argmax clip einsum flatten gelu greater_equal layer_norm log_softmax max maximum mean
        nearest_interp pad3d scatter softmax split squeeze tril""".split(),
        11,
    ),
    "grid_sample": 16,
    "fft_c2c": 17,
}
CHOSEN = [
    row for row in ROWS if ALL_CASES or (row.op in SINCE and id(row) not in map(id, gradients.ROWS))
]


@pytest.mark.parametrize("row", CHOSEN, ids=lambda row: row.op)
def test_an_opset_gives_what_eager_gives_or_is_refused(row):
    dtypes = [one for one in ("float32", "int64") if one in row.dtypes]
    opsets = OPSETS if ALL_CASES else [SINCE[row.op]]
    for case in cases(row, 0, dtypes):
        graph = trace(row.function, case.arrays, any_size=case.any_size)
        for opset in opsets:
            try:
                found = session(graph, opset=opset)(*case.arrays)
            except ConversionError as error:
                assert "opset" in str(error) and (ALL_CASES or row.op == "scatter")
            else:
                compare(found, case.expected, row.tolerance)


@pytest.mark.parametrize("opset", [11, 21])
def test_a_reshape_to_no_elements_keeps_its_shape(opset):
    def merge(x):
        return x.transpose([1, 0, 2]).flatten(0, 1)

    run = session(trace(merge, [np.ones([2, 3, 4], "float32")], any_size=True), opset=opset)
    assert run(np.ones([0, 3, 4], "float32"))[0].shape == (0, 4)


def test_one_error_names_each_line_and_the_opset_that_holds_them_all():
    def warp(x, grid):
        y = F.grid_sample(x, grid)
        return paddle.bitwise_not(y.astype("int32"))

    graph = trace(warp, [np.ones([1, 1, 2, 2], "float32")] * 2)
    with pytest.raises(ConversionError) as caught:
        session(graph, opset=13)
    rule, first, second, remedy = str(caught.value).splitlines()
    assert rule == "opset 13 cannot hold this use of `GridSample`, `BitwiseNot`"
    assert "F.grid_sample" in first and first.endswith("needs 16") and second.endswith("needs 18")
    assert remedy == "Give an `opset_version` of at least 18."
    session(graph, opset=18)

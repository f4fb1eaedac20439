"""The results of empty operands have eager's shapes, on each backend and in a saved file."""

import numpy as np
import paddle
import pytest

import dy2st


def pick_and_rank(boxes, columns):
    """What a detector does with its boxes, of which there may be none."""
    picked = paddle.gather(boxes, columns, 1), paddle.gather(boxes, columns.unsqueeze(1), -1)
    column = boxes[:, int(columns.sum())]
    return *picked, column, *boxes.astype("float32").topk(2, 1)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("way", ["sized", "general", "native", "saved"])
def test_gather_and_topk(tmp_path, way, dtype):
    spec = [dy2st.InputSpec([None, 3, None], dtype), dy2st.InputSpec([None], "int64")]
    if way == "saved":
        dy2st.save(pick_and_rank, tmp_path / "model", spec)
        static = paddle.jit.load(str(tmp_path / "model"))
    else:
        backend = "native" if way == "native" else None
        static = dy2st.to_static(pick_and_rank, None if way == "sized" else spec, backend=backend)
    for count, columns in (2, [2, -1]), (0, [0, 2]), (2, []):
        boxes = paddle.to_tensor(np.arange(count * 12, dtype=dtype).reshape(count, 3, 4))
        arguments = boxes, paddle.to_tensor(columns, "int64")
        for actual, expected in zip(static(*arguments), pick_and_rank(*arguments), strict=True):
            np.testing.assert_array_equal(actual.numpy(), expected.numpy(), strict=True)


def test_the_gradient_of_no_rows_has_none():
    boxes = paddle.zeros([0, 4])
    boxes.stop_gradient = False
    dy2st.to_static(lambda x: x[:, [0, 2]])(boxes).sum().backward()
    assert boxes.grad.shape == [0, 4]


def test_an_index_out_of_range_still_raises_eagers_error():
    def gather(x, columns):
        return paddle.gather(x, columns, 1)

    arguments = paddle.zeros([2, 3]), paddle.to_tensor([3])
    with pytest.raises(Exception, match="index") as eager:
        gather(*arguments)
    spec = [dy2st.InputSpec([None, 3]), dy2st.InputSpec([None], "int64")]
    with pytest.raises(eager.type):
        dy2st.to_static(gather, spec)(*arguments)

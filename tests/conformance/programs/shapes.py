"""One program for every size: dimensions declared as None in the input_spec."""

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec

from tests.conformance.case import case, randn

rows = lambda: [(randn(n, 4),) for n in (3, 1, 6, 2)]
rows_spec = lambda: [InputSpec([None, 4])]
sentences = lambda: [(randn(b, t, 4),) for b, t in ((2, 3), (1, 1), (3, 8), (2, 5))]
sentences_spec = lambda: [InputSpec([None, None, 4])]
images = lambda: [(randn(1, 2, h, w),) for h, w in ((4, 4), (5, 9), (12, 6))]
images_spec = lambda: [InputSpec([None, 2, None, None])]


@case(inputs=rows, spec=rows_spec)
def branch_on_batch_size(x):
    if x.shape[0] > 1:
        x = x - x.mean(axis=0)
    else:
        x = x * 2
    return x


@case(inputs=sentences, spec=sentences_spec)
def range_over_time_dimension(x):
    state = paddle.zeros([x.shape[0], 4])
    outputs = []
    for t in range(x.shape[1]):
        state = paddle.tanh(state + x[:, t])
        outputs.append(state)
    return paddle.stack(outputs, axis=1)


@case(inputs=sentences, spec=sentences_spec)
def starred_shape_unpacking(x):
    *leading, width = x.shape
    flat = x.reshape([-1, width])
    return flat[:, :2].reshape([*leading, 2]), flat.reshape(x.shape[:-1] + [2, 2])


@case(inputs=images, spec=images_spec)
def pad_to_multiple_of_window(x):
    height, width = x.shape[-2:]
    pad_h, pad_w = -height % 4, (4 - width % 4) % 4
    if pad_h or pad_w:
        x = F.pad(x, [0, pad_w, 0, pad_h])
    return x


@case(inputs=images, spec=images_spec)
def resize_longest_side(x):
    _, _, height, width = x.shape
    scale = 8 / max(height, width)
    size = [int(height * scale + 0.25), int(width * scale + 0.25)]
    return F.interpolate(x, size=size, mode="nearest")


@case(inputs=sentences, spec=sentences_spec)
def chunks_with_a_short_last_one(x):
    length = x.shape[1]
    summaries = []
    for start in range(0, length, 3):
        stop = min(start + 3, length)
        summaries.append(x[:, start:stop].sum(axis=1, keepdim=True) / (stop - start))
    return paddle.concat(summaries, axis=1)


@case(inputs=rows, spec=rows_spec)
def enumerate_rows_of_unknown_count(x):
    total = paddle.zeros([4])
    for rank, row in enumerate(x):
        total = total + row / (rank + 1)
    return total


@case(
    inputs=lambda: [(randn(a, 4), randn(b, 4)) for a, b in ((2, 2), (4, 2), (1, 3))],
    spec=lambda: [InputSpec([None, 4])] * 2,
)
def zip_stops_at_the_shorter_input(x, y):
    total = paddle.zeros([])
    for left, right in zip(x, y):
        total = total + paddle.dot(left, right)
    return total


@case(inputs=sentences, spec=sentences_spec)
def make_position_table_truncates_long_input():
    class Positions(nn.Layer):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(4, 4)

        def forward(self, x):
            assert x.ndim == 3 and x.shape[-1] == 4
            length = x.shape[1]
            if length > 4:
                x, length = x[:, -4:], 4
            return x + self.table(paddle.arange(length))

    return Positions()


@case(
    inputs=lambda: [([randn(a, 4), randn(b, 4)],) for a, b in ((1, 3), (4, 2), (2, 2))],
    spec=lambda: [[InputSpec([None, 4]), InputSpec([None, 4])]],
    pure=False,
)
def list_input_padded_to_longest(items):
    longest = max(item.shape[0] for item in items)
    padded = []
    for item in items:
        if item.shape[0] < longest:
            item = paddle.concat([item, paddle.zeros([longest - item.shape[0], 4])])
        padded.append(item)
    return paddle.stack(padded)


@case(inputs=lambda: [(randn(n, 4),) for n in (2, 0, 5)], spec=rows_spec)
def empty_batch_returns_zeros(boxes):
    if boxes.shape[0] == 0:
        return paddle.zeros([4])
    return boxes.max(axis=0)

"""Detection, segmentation and image models, as vision libraries write them."""

import collections
import functools
import itertools
import math

import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec

from tests.conformance.case import case, randn, tensor

images = lambda: [(randn(1, 2, h, w),) for h, w in ((8, 8), (5, 7), (6, 11))]
any_size = lambda: [InputSpec([1, 2, None, None])]


@case(inputs=images, spec=any_size)
def make_pyramid_resizes_only_where_sizes_differ():
    class Pyramid(nn.Layer):
        def __init__(self):
            super().__init__()
            self.stages = nn.LayerList([nn.Conv2D(2, 2, 3, 2, 1) for _ in range(2)])

        def forward(self, x):
            levels = collections.OrderedDict(p0=x)
            for index, stage in enumerate(self.stages, start=1):
                levels[f"p{index}"] = x = stage(x)
            names = list(levels)
            for fine, coarse in zip(names[-2::-1], names[:0:-1]):
                up = F.interpolate(levels[coarse], scale_factor=2)
                if up.shape[2:] != levels[fine].shape[2:]:
                    up = F.interpolate(up, size=levels[fine].shape[2:], mode="bilinear")
                levels[fine] = levels[fine] + up
            return levels

    return Pyramid()


@case(inputs=images, spec=any_size)
def make_sliding_window_inference():
    net = nn.Conv2D(2, 3, 1)

    def slide(image, crop=4, stride=3):
        *_, height, width = image.shape
        rows = max(math.ceil((height - crop) / stride), 0) + 1
        columns = max(math.ceil((width - crop) / stride), 0) + 1
        logits = paddle.zeros([1, 3, height, width])
        count = paddle.zeros([1, 1, height, width])
        for r in range(rows):
            for c in range(columns):
                bottom, right = min(r * stride + crop, height), min(c * stride + crop, width)
                top, left = max(bottom - crop, 0), max(right - crop, 0)
                logits[:, :, top:bottom, left:right] += net(image[:, :, top:bottom, left:right])
                count[:, :, top:bottom, left:right] += 1
        return logits / count

    return slide


@case(inputs=images, spec=any_size)
def window_partition_pads_and_crops(x, window=4):
    n, c, h, w = x.shape
    pad_h, pad_w = -h % window, -w % window
    padded = pad_h > 0 or pad_w > 0
    if padded:
        x = F.pad(x, [0, pad_w, 0, pad_h])
    tiles = x.reshape([n, c, (h + pad_h) // window, window, (w + pad_w) // window, window])
    x = (tiles - tiles.mean(axis=[3, 5], keepdim=True)).reshape(x.shape)
    return x[..., :h, :w] if padded else x


@case(inputs=lambda: [(randn(5, 4), F.sigmoid(randn(5, 3)), tensor(t)) for t in (0.5, 0.99, 0.7)])
def per_class_detections(boxes, scores, threshold, keep_top=2):
    results = []
    for label in range(scores.shape[1]):
        chosen = paddle.nonzero(scores[:, label] > threshold).flatten()
        if chosen.numel() == 0:
            continue
        confidence = scores[:, label].gather(chosen)
        confidence, order = confidence.topk(min(keep_top, len(confidence)))
        labels = paddle.full_like(confidence, label)
        results.append(
            paddle.concat([labels[:, None], confidence[:, None], boxes[chosen[order]]], 1)
        )
    if not results:
        return paddle.full([1, 6], -1.0)
    return paddle.concat(results)


@case(inputs=lambda: [(F.sigmoid(randn(3, 4)), tensor(t)) for t in (0.1, 0.7, 0.999)])
def greedy_matching_strikes_out_rows_and_columns(iou, threshold):
    iou = iou.clone()
    match = paddle.full([iou.shape[0]], -1, "int64")
    while (best := iou.max()) > threshold:
        row, column = divmod(int(iou.argmax()), iou.shape[1])
        match[row] = column
        iou[row, :] = -1
        iou[:, column] = -1
    return match, best


@case(inputs=lambda: [(randn(3, 4) * k, tensor([4.0, 6.0])) for k in (1.0, 9.0, 0.1)])
def make_boxes_clipped_in_place_by_a_method():
    class Boxes:
        __slots__ = ("xyxy",)

        def __init__(self, xyxy):
            self.xyxy = xyxy

        def __len__(self):
            return self.xyxy.shape[0]

        def __getitem__(self, index):
            return type(self)(self.xyxy[index])

        @property
        def area(self):
            return (self.xyxy[:, 2:] - self.xyxy[:, :2]).abs().prod(-1)

        def clip_(self, height, width):
            if self.xyxy.abs().max() > min(height, width):
                self.xyxy[:, 0::2] = self.xyxy[:, 0::2].clip(-width, width)
                self.xyxy[:, 1::2] = self.xyxy[:, 1::2].clip(-height, height)

    def mean_area(raw, size):
        boxes = Boxes(raw)
        boxes.clip_(*size)
        large = boxes[boxes.area > 0.5]
        return large.area.mean() if large else paddle.zeros([])

    return mean_area


@case(inputs=lambda: [(randn(1, 2, 4, 4) * k,) for k in (0.1, 20.0, 1.0)])
def make_augments_at_test_time_only_when_unsure():
    net = nn.Sequential(nn.Flatten(), nn.Linear(32, 3), nn.Softmax())
    flips = [functools.partial(paddle.flip, axis=axes) for axes in ([2], [3], [2, 3])]

    def predict(image):
        votes = [net(image)]
        for flip in flips:
            if all(vote.max() < 0.9 for vote in votes):
                votes.append(net(flip(image)))
        return sum(votes) / len(votes)

    return predict


@case(inputs=lambda: [(randn(4, 4) * 3,) for _ in range(3)])
def heatmap_peak_refined_by_its_neighbours(heatmap):
    height, width = heatmap.shape
    index = heatmap.argmax().item()
    y, x = index // width, index % width
    total, offset = 0.0, paddle.zeros([2])
    for dy, dx in itertools.product((-1, 0, 1), repeat=2):
        if not (0 <= y + dy < height and 0 <= x + dx < width):
            continue
        weight = F.sigmoid(heatmap[y + dy][x + dx])
        offset += weight * paddle.to_tensor([dy, dx], "float32")
        total += weight
    return offset / total + paddle.to_tensor([y, x], "float32")


@case(inputs=lambda: [(randn(2, 2, 4, 4) + shift,) for shift in (2.0, -2.0, 0.5)], grad=True)
def make_features_taken_by_temporary_hooks():
    class Perceptual(nn.Layer):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Conv2D(2, 3, 3), nn.ReLU(), nn.Conv2D(3, 2, 1))

        def forward(self, x):
            features = {}

            def keep(name, layer, inputs, output):
                features[name] = output / output.max() if output.max() > 1 else output

            handles = [
                layer.register_forward_post_hook(functools.partial(keep, name))
                for name, layer in self.body.named_children()
                if isinstance(layer, nn.Conv2D)
            ]
            try:
                self.body(x)
            finally:
                for handle in handles:
                    handle.remove()
            return {name: value.mean([2, 3]) for name, value in sorted(features.items())}

    return Perceptual()


@case(inputs=lambda: [(randn(8, 3), tensor(n)) for n in (3, 1, 6)])
def farthest_point_sampling(points, count):
    chosen = paddle.zeros([count], "int64")
    distance = paddle.full([len(points)], math.inf)
    farthest = 0
    for i in range(count):
        chosen[i] = farthest
        gap = ((points - points[farthest]) ** 2).sum(-1)
        closer = gap < distance
        distance[closer] = gap[closer]
        farthest = distance.argmax()
    return points[chosen]

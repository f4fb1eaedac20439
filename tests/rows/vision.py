"""Convolutions, pooling, resampling and detection."""

import functools

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.vision import ops

from .cases import row as any_row
from .cases import using
from .samples import REALS, scalar

# ONNX Runtime has most of these kernels in float32 alone.
row = functools.partial(any_row, dtypes=REALS, tolerance=1e-5)
IMAGE, VOLUME = (2, 4, 7, 6), (1, 2, 4, 5, 3)


def boxes(*shape, side=10.0):
    random = np.random.default_rng(0)
    corner = random.uniform(0, side, (*shape, 2))
    return np.concatenate(
        [corner, corner + random.uniform(side / 3, side, (*shape, 2))], -1
    ).tolist()


def scores(*shape):
    return np.random.default_rng(1).random(shape).tolist()


def counts(*values):
    return np.array(values, "int32")


def resize(mode, size, factor):
    def every_way(x):
        ways = [{}] if mode == "nearest" else [{}, {"align_corners": True}, {"align_mode": 1}]
        targets = {"size": size}, {"scale_factor": factor}, {"scale_factor": 2}
        return [F.interpolate(x, mode=mode, **to, **way) for to in targets for way in ways]

    return every_way


def multiclass_nms(boxes, scores):
    return paddle._C_ops.multiclass_nms3(boxes, scores, None, 0.3, 8, 9, 0.2, True, 1.0, 0)


ROWS = [
    row("conv2d", F.conv2d, [IMAGE, (3, 4, 3, 2), (3,)]),
    row("conv2d", using(F.conv2d, None, 2, [1, 0, 2, 1], [2, 1], 2), [IMAGE, (6, 2, 3, 3)]),
    row("conv2d", using(F.conv2d, None, 2, "SAME", data_format="NHWC"), [IMAGE, (3, 6, 2, 3)]),
    row("conv2d", using(F.conv1d, padding=1), [(2, 4, 7), (3, 4, 3)]),
    row("depthwise_conv2d", using(F.conv2d, padding=1, groups=4), [IMAGE, (4, 1, 3, 3)]),
    row("conv3d", using(F.conv3d, padding=1), [VOLUME, (3, 2, 2, 3, 2)]),
    row("conv2d_transpose", using(F.conv2d_transpose, None, 2, 1, 1), [IMAGE, (4, 3, 3, 3)]),
    row(
        "conv2d_transpose",
        using(F.conv2d_transpose, None, 2, output_size=[16, 13]),
        [IMAGE, (4, 3, 3, 3)],
    ),
    row("depthwise_conv2d_transpose", using(F.conv2d_transpose, groups=4), [IMAGE, (4, 1, 3, 3)]),
    row("conv3d_transpose", using(F.conv3d_transpose, None, 2), [VOLUME, (2, 3, 2, 2, 2)]),
    *(
        row("pool2d", pool, [IMAGE])
        for pool in [
            using(F.max_pool2d, 3, 2, 1),
            using(F.max_pool2d, 2, ceil_mode=True, data_format="NHWC"),
            using(F.max_pool2d, 3, 2, "SAME"),
            using(F.avg_pool2d, 3, 2, 1),
            using(F.avg_pool2d, 3, 2, 1, exclusive=False),
            using(F.avg_pool2d, 3, 2, 1, ceil_mode=True),
            using(F.avg_pool2d, 2, ceil_mode=True, exclusive=False),
            using(F.adaptive_avg_pool2d, 1),
            using(F.adaptive_avg_pool2d, [7, 3]),
            using(F.adaptive_avg_pool2d, [3, 8]),
        ]
    ),
    row("pool3d", lambda x: (F.avg_pool3d(x, 2), F.adaptive_avg_pool3d(x, 2)), [VOLUME]),
    row("max_pool2d_with_index", using(F.max_pool2d, 3, 2, 1, return_mask=True), [IMAGE]),
    row("max_pool2d_with_index", lambda x: [F.adaptive_max_pool2d(x, n) for n in (1, 4)], [IMAGE]),
    row("max_pool2d_with_index", using(F.adaptive_max_pool2d, [3, 4], True), [IMAGE]),
    row("max_pool3d_with_index", using(F.adaptive_max_pool3d, 2, True), [VOLUME]),
    row("max_pool3d_with_index", using(F.max_pool3d, 2, return_mask=True), [VOLUME]),
    row("unfold", using(F.unfold, [3, 2], [2, 1], [1, 0, 2, 1], [1, 2]), [IMAGE]),
    row("fold", using(F.fold, [4, 5], 2), [(2, 12, 12)], any_size=False),
    row("pixel_shuffle", using(F.pixel_shuffle, 2), [(2, 8, 2, 3)]),
    row("pixel_shuffle", using(F.pixel_shuffle, 2, "NHWC"), [(2, 2, 3, 8)]),
    row("pixel_unshuffle", using(F.pixel_unshuffle, 2), [(2, 3, 4, 6)]),
    row("channel_shuffle", using(F.channel_shuffle, 2), [(2, 6, 2, 2)]),
    row("nearest_interp", resize("nearest", [10, 4], 1.7), [IMAGE]),
    row("linear_interp", resize("linear", [4], 1.7), [(2, 7, 7)]),
    row("linear_interp", resize("linear", [1], 1.1), [(2, 7, 7)]),
    row("bilinear_interp", resize("bilinear", [10, 4], 0.7), [IMAGE]),
    row("bilinear_interp", using(F.interpolate, [1, 3], mode="bilinear"), [IMAGE]),
    row(
        "bilinear_interp",
        lambda x, n: F.interpolate(x, [n, n], mode="bilinear"),
        [IMAGE, scalar(9)],
    ),
    row("bicubic_interp", resize("bicubic", [10, 4], 1.7), [IMAGE]),
    row("trilinear_interp", resize("trilinear", [3, 7, 4], 1.5), [VOLUME]),
    *(
        row("grid_sample", using(F.grid_sample, *how), [IMAGE, (2, 3, 5, 2)])
        for how in [("bilinear", "zeros", False), ("nearest", "border"), ("bilinear", "reflection")]
    ),
    row(
        "affine_grid", lambda t: [F.affine_grid(t, IMAGE, on) for on in (True, False)], [(2, 2, 3)]
    ),
    row(
        "deformable_conv",
        lambda x, offset, w, mask: ops.deform_conv2d(x, offset, w, padding=1, mask=mask),
        [IMAGE, (2, 18, 7, 6), (3, 4, 3, 3), (2, 9, 7, 6)],
    ),
    row("nms", using(ops.nms, 0.2), [boxes(12)]),
    row("nms", lambda b, s: ops.nms(b, 0.2, s), [boxes(12), scores(12)]),
    *(
        row(
            "matrix_nms",
            using(ops.matrix_nms, *how, return_index=True),
            [boxes(2, 9), scores(2, 3, 9)],
        )
        for how in [(0.3, 0.2, -1, 8), (0.1, 0.3, 5, -1, True, 2.0, -1, False), (2.0, 2.0, -1, 5)]
    ),
    row("multiclass_nms3", multiclass_nms, [boxes(2, 12), scores(2, 4, 12)]),
    *(
        row(
            "multiclass_nms3",
            using(paddle._C_ops.multiclass_nms3, *how),
            [boxes(20, 3), scores(20, 3), counts(12, 0, 8)],
        )
        for how in [(0.3, 8, 9, 0.2, True, 1.0, 2), (0.05, -1, -1, 0.3, False, 1.0, -1)]
    ),
    *(
        row("roi_align", using(ops.roi_align, *how), [IMAGE, boxes(3, side=4), counts(1, 2)])
        for how in [(2,), ((2, 3), 0.5, 2, False)]
    ),
    row("box_coder", lambda p, t: ops.box_coder(p, [0.1, 0.1, 0.2, 0.2], t), [boxes(3), boxes(2)]),
    row(
        "box_coder",
        using(ops.box_coder, "decode_center_size", False),
        [boxes(3), scores(3, 4), (2, 3, 4)],
    ),
    row(
        "yolo_box",
        using(ops.yolo_box, [10, 13, 16, 30], 2, 0.4, 8, scale_x_y=1.1),
        [(2, 14, 3, 3), counts([24, 30], [48, 40])],
        any_size=False,
    ),
    row(
        "distribute_fpn_proposals",
        lambda b, n: ops.distribute_fpn_proposals(b, 2, 4, 4, 224, rois_num=n),
        [boxes(7, side=300), counts(3, 4)],
    ),
    row("temporal_shift", using(F.temporal_shift, 2), [(4, 8, 2, 2)]),
    row(
        "prior_box",
        using(ops.prior_box, [2.0, 3.0], [4.0, 5.0], [2.0], flip=True, clip=True),
        [IMAGE, (2, 3, 21, 12)],
    ),
    *(
        row(
            "generate_proposals",
            using(
                ops.generate_proposals, 10, 4, 0.3, size, pixel_offset=offset, return_rois_num=True
            ),
            [
                scores(2, 2, 3, 3),
                scores(2, 8, 3, 3),
                [[15, 20], [12, 12]],
                boxes(3, 3, 2),
                scores(3, 3, 2, 4),
            ],
        )
        for size, offset in [(2.0, False), (2.0, True), (99.0, False)]
    ),
    row("roi_pool", using(ops.roi_pool, (2, 3), 0.7), [IMAGE, boxes(4, side=8), counts(1, 3)]),
    row("lp_pool2d", using(F.lp_pool2d, 2, 3, 2, 1), [IMAGE]),
]

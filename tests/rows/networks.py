"""Normalisation, recurrent layers, losses and decoding."""

import functools

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

from .cases import row
from .samples import SINGLE, ints

IMAGE = (2, 4, 3, 5)
POSITIVE = [1, 2, 0.5, 3]
CHANCES = [[0.1, 0.9], [0.0, 0.4]]
LOOSE = {"tolerance": 1e-6}


@functools.cache
def recurrent(kind, **options):
    layer = kind(3, 4, **options)
    layer.eval()
    return layer


def run(kind, **options):
    layer = recurrent(kind, **options)
    return lambda x, lengths=None: layer(x, None, lengths)


def batch_norm(**options):
    def normalize(x, mean, variance, scale, bias):
        mean, variance = mean.clone(), variance.clone()
        return F.batch_norm(x, mean, variance, scale, bias, **options), mean, variance

    return normalize


def viterbi(with_tags):
    return lambda *inputs: paddle.text.viterbi_decode(*inputs, with_tags)


ROWS = [
    row("layer_norm", lambda x, *w: F.layer_norm(x, 5, *w), [IMAGE, (5,), (5,)], [IMAGE], **LOOSE),
    row("layer_norm", lambda x, w: F.layer_norm(x, [3, 5], w), [IMAGE, (15,)], **LOOSE),
    *(
        row("batch_norm", batch_norm(**how), [shape, (4,), POSITIVE, (4,), (4,)], **LOOSE)
        for shape, how in [
            (IMAGE, {}),
            ((3, 4), {}),
            (IMAGE, {"training": True}),
            ((3, 4), {"training": True}),
            ((1, 4), {"training": True}),
            ((2, 3, 5, 4), {"training": True, "data_format": "NHWC"}),
        ]
    ),
    row(
        "instance_norm",
        lambda x, *w: F.instance_norm(x, None, None, *w),
        [IMAGE, (4,), (4,)],
        **LOOSE,
    ),
    row(
        "group_norm",
        lambda x, *w: F.group_norm(x, 2, 1e-5, *w),
        [IMAGE, (4,), (4,)],
        [IMAGE],
        **LOOSE,
    ),
    row("group_norm", lambda x: F.group_norm(x, 5, data_format="NHWC"), [IMAGE], **LOOSE),
    *(
        row("rnn", run(kind, **how), [(3, 5, 3)], [(3, 5, 3), ints(5, 1, 3)], dtypes=SINGLE)
        for kind, how in [
            (nn.LSTM, {"num_layers": 2, "direction": "bidirect"}),
            (nn.GRU, {"num_layers": 2, "dropout": 0.5}),
            (nn.GRU, {"direction": "bidirect"}),
            (nn.SimpleRNN, {}),
            (nn.SimpleRNN, {"activation": "relu", "direction": "bidirect"}),
        ]
    ),
    row("dropout", lambda x: F.dropout(x, 0.25, None, False, mode="downscale_in_infer"), [(3, 4)]),
    row(
        "cross_entropy_with_softmax",
        lambda x, y: (
            F.cross_entropy(x, y),
            F.cross_entropy(x, y, ignore_index=1, reduction="none"),
        ),
        [(3, 4), ints(3, 1, 0)],
        [[[0, 90], [1, 2]], ints(0, 0)],
    ),
    row(
        "cross_entropy_with_softmax",
        lambda x, y: F.cross_entropy(x, y, soft_label=True),
        [(2, 2), CHANCES],
    ),
    row(
        "nll_loss",
        lambda x, y, w: [F.nll_loss(x, y, w, 1, how) for how in ("mean", "sum", "none")],
        [(3, 4), ints(3, 1, 0), POSITIVE],
        any_size=False,
    ),
    row("bce_loss", F.binary_cross_entropy, [CHANCES, [[1, 0], [1, 0.5]]]),
    row(
        "sigmoid_cross_entropy_with_logits",
        lambda x, y, w: paddle._C_ops.sigmoid_cross_entropy_with_logits(x, y, w, True, -100),
        [(2, 2), CHANCES, [[1, 2], [3, 0.5]]],
    ),
    row("huber_loss", lambda x, y: F.smooth_l1_loss(x, y, "none", 0.5), [(3, 4), (3, 4)]),
    row(
        "kldiv_loss", lambda x, y: (F.kl_div(x, y), F.kl_div(x, y, "sum", True)), [(2, 2), CHANCES]
    ),
    row("log_loss", F.log_loss, [[[0.2], [0.9]], [[1], [0]]], **LOOSE),
    row("label_smooth", F.label_smooth, [(3, 4)], [(3, 4), (1, 4)], **LOOSE),
    row(
        "gather_tree",
        F.gather_tree,
        [(3, 2, 2), [[[0, 0], [1, 1]], [[1, 0], [1, 0]], [[0, 0], [0, 1]]]],
    ),
    *(
        row("viterbi_decode", viterbi(tags), [(3, 5, 4), (4, 4), lengths])
        for tags in (True, False)
        for lengths in (ints(5, 1, 3), ints(2, 4, 4))
    ),
    row(
        "sequence_mask",
        lambda n: (F.sequence_mask(n), F.sequence_mask(n, 4)),
        [np.array([3, 0, 1])],
    ),
    row(
        "spectral_norm",
        lambda *xs: paddle._C_ops.spectral_norm(*xs, 1, 2, 1e-12),
        [(2, 3, 2), (3,), (4,)],
    ),
]

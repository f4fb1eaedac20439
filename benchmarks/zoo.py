"""A model of each family in `paddle.vision.models`, and three from other fields.

Each returns (subject, arguments). With gradients on, images are small and come four at a time.
"""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import models

from benchmarks.workloads import randn


def images(side=224, in_training=96, channels=3):
    batch, side = (4, in_training) if paddle.is_grad_enabled() else (1, side)
    return (randn(batch, channels, side, side),)


def tokens(batch, length):
    return paddle.to_tensor(np.random.randint(1, 1000, (batch, length)))


def classifier(name, *sizes, **options):
    def workload():
        return getattr(models, name)(), images(*sizes, **options)

    workload.__name__ = name.lower()
    return workload


def googlenet():
    class MainHead(models.GoogLeNet):
        def forward(self, x):
            return super().forward(x)[0]

    return MainHead(), images(224, 224)


class UNet(nn.Layer):
    def __init__(self, widths=(16, 32, 64, 128)):
        super().__init__()

        def stage(before, after):
            layers = [nn.Conv2D(before, after, 3, padding=1), nn.BatchNorm2D(after), nn.ReLU()]
            layers += [nn.Conv2D(after, after, 3, padding=1), nn.GroupNorm(8, after), nn.ReLU()]
            return nn.Sequential(*layers)

        self.down = nn.LayerList(map(stage, (3, *widths), widths))
        self.lift = nn.LayerList(nn.Conv2DTranspose(2 * n, n, 2, 2) for n in widths[-2::-1])
        self.up = nn.LayerList(stage(2 * n, n) for n in widths[-2::-1])
        self.head = nn.Conv2D(widths[0], 5, 1)

    def forward(self, x):
        skips = [self.down[0](x)]
        for stage in self.down[1:]:
            skips.append(stage(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for lift, stage in zip(self.lift, self.up, strict=True):
            x = stage(paddle.concat([lift(x), skips.pop()], 1))
        return F.interpolate(self.head(x), scale_factor=2, mode="bilinear")


def unet():
    return UNet(), images(128, 64)


class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(1000, 128)
        self.lstm = nn.LSTM(128, 128, num_layers=2, direction="bidirect")
        self.head = nn.Linear(256, 17)

    def forward(self, words):
        return F.log_softmax(self.head(self.lstm(self.embed(words))[0]))


def tagger():
    return Tagger(), (tokens(8, 40),)


class LanguageModel(nn.Layer):
    def __init__(self, width=192, depth=4):
        super().__init__()
        self.embed, self.place = nn.Embedding(1000, width), nn.Embedding(128, width)
        layer = nn.TransformerEncoderLayer(width, 6, 4 * width, 0.0, "gelu", normalize_before=True)
        self.layers = nn.TransformerEncoder(layer, depth, nn.LayerNorm(width))

    def forward(self, words):
        length = words.shape[1]
        x = self.embed(words) + self.place(paddle.arange(length))
        x = self.layers(x, paddle.triu(paddle.full([length, length], -1e9), 1))
        logits = paddle.matmul(x, self.embed.weight, transpose_y=True)
        return F.cross_entropy(logits[:, :-1], words[:, 1:], reduction="none")


def language_model():
    return LanguageModel(), (tokens(2, 128),)


ZOO = [
    classifier("LeNet", 28, 28, channels=1),
    classifier("alexnet", 224, 224),
    classifier("vgg11", 224, 32),
    classifier("squeezenet1_1"),
    googlenet,
    classifier("inception_v3", 299, 160),
    classifier("resnet50"),
    classifier("resnext50_32x4d"),
    classifier("densenet121"),
    classifier("mobilenet_v1"),
    classifier("mobilenet_v2"),
    classifier("mobilenet_v3_large"),
    classifier("shufflenet_v2_x1_0"),
    unet,
    tagger,
    language_model,
]

"""`save(..., layout=...)` changes how a file computes, and not what."""

import json
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import dy2st
from dy2st import InputSpec

SPEC = [InputSpec([None, 4, None, None])]
SHAPES = [[2, 4, 6, 8], [1, 4, 10, 6]]


def ops_in(stem):
    def walk(owner):
        for block in (one for region in owner.get("regions", ()) for one in region["blocks"]):
            for op in block["ops"]:
                yield op
                yield from walk(op)

    return list(walk(json.loads(Path(f"{stem}.json").read_text())["program"]))


def layouts(stem):
    attributes = (one for op in ops_in(stem) if op["#"] != "p" for one in op["A"])
    return {one["AT"]["D"] for one in attributes if one["N"] == "data_format"}


def transposes(stem):
    return sum(op["#"] == "1.transpose" for op in ops_in(stem))


def predict(stem, x):
    config = paddle.inference.Config(f"{stem}.json", f"{stem}.pdiparams")
    config.disable_glog_info()
    config.disable_mkldnn()
    return paddle.inference.create_predictor(config).run([x.clone()])[0]


def close(got, want):
    assert list(got.shape) == list(want.shape)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


class Between(nn.Layer):
    """Something between two convolutions."""

    def __init__(self, middle, channels=4):
        super().__init__()
        self.first, self.last = nn.Conv2D(4, 4, 3, padding=1), nn.Conv2D(channels, 3, 1)
        self.middle = middle

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


def halved(x):
    while x.abs().max() > 0.5:
        x = F.avg_pool2d(x, 3, 1, 1) / 2 if x.mean() > 0 else x / 3
    return x


MIDDLES = {
    "batch norm": lambda: nn.BatchNorm2D(4),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "instance norm": lambda: nn.InstanceNorm2D(4, weight_attr=nn.initializer.Normal()),
    "depthwise": lambda: nn.Conv2D(4, 4, 3, stride=2, padding="SAME", groups=4),
    "transposed": lambda: nn.Conv2DTranspose(4, 4, 3, stride=2, padding=[1, 0], groups=2),
    "max pool": lambda: nn.MaxPool2D([3, 2], 2, padding=[1, 0], ceil_mode=True),
    "adaptive pool": lambda: nn.AdaptiveAvgPool2D([3, 2]),
    "prelu": lambda: nn.PReLU(4, weight_attr=nn.initializer.Normal()),
    "shuffles": lambda: nn.Sequential(
        nn.ChannelShuffle(2), nn.PixelShuffle(2), nn.PixelUnshuffle(2)
    ),
    "resize": lambda: lambda x: F.interpolate(x, [x.shape[3], x.shape[2]], mode="bilinear"),
    "padding": lambda: lambda x: F.pad(F.pad(x, [1, 2, 0, 1], "reflect"), [0] * 4 + [0, 1, 2, 0]),
    "excitation": lambda: lambda x: x * F.sigmoid(x.mean([2, 3], keepdim=True)),
    "broadcast": lambda: lambda x: x * paddle.arange(4.0).reshape([4, 1, 1]) + x.max(1, True),
    "split and concat": lambda: (
        lambda x: paddle.concat([x[:, :1].exp(), *x.split([1, 3], 1)[1:]], 1)
    ),
    "softmax and flip": lambda: lambda x: F.softmax(x, 1).flip([-1])[:, :, ::2],
    "control flow": lambda: halved,
}


@pytest.mark.parametrize("name", MIDDLES)
def test_only_the_edges_are_transposed(tmp_path, name):
    net, stem = Between(MIDDLES[name]()), tmp_path / "net"
    net.eval()
    dy2st.save(net, stem, SPEC, layout="NHWC")
    assert layouts(stem) <= {"NHWC", "NDHWC"}
    assert transposes(stem) == 2
    for x in map(paddle.randn, SHAPES):
        close(dy2st.load(stem)(x).numpy(), net(x).numpy())
        close(predict(stem, x).numpy(), net(x).numpy())


def test_a_classifier_needs_one_transpose_and_still_trains(tmp_path):
    net, x = (
        paddle.vision.models.mobilenet_v3_small(scale=0.35, num_classes=3),
        paddle.randn([2, 3, 32, 32]),
    )
    net.eval()
    dy2st.save(net, tmp_path / "net", [InputSpec([None, 3, 32, 32])], layout="NHWC")
    assert (layouts(tmp_path / "net"), transposes(tmp_path / "net")) == ({"NHWC"}, 1)
    model = dy2st.load(tmp_path / "net")
    model.train()
    for one in (model, net):
        one(x).square().sum().backward()
    for name, weight in net.named_parameters():
        if not weight.stop_gradient:
            close(model.state_dict()[name].grad.numpy(), weight.grad.numpy())


def test_shufflenets_shuffle_and_a_list_of_patches_need_no_transpose(tmp_path):
    def patches(x):
        x = F.max_pool2d(x, 2).reshape([-1, 2, 2, 3, 4]).transpose([0, 2, 1, 3, 4])
        return x.reshape([-1, 4, 3, 4]).flatten(2).transpose([0, 2, 1])

    dy2st.save(patches, tmp_path / "net", [InputSpec([None, 4, 6, 8])], layout="NHWC")
    assert transposes(tmp_path / "net") == 1
    close(dy2st.load(tmp_path / "net")(x := paddle.randn(SHAPES[0])).numpy(), patches(x).numpy())


def test_a_graph_in_that_layout_is_left_alone_and_one_can_go_back(tmp_path):
    net, x = Between(nn.ReLU()), paddle.randn(SHAPES[0])
    for name, layout in (("plain", None), ("same", "NCHW"), ("last", "NHWC")):
        dy2st.save(net, tmp_path / name, SPEC, layout=layout)
    assert ops_in(tmp_path / "same") == ops_in(tmp_path / "plain")
    dy2st.save(dy2st.load(tmp_path / "last"), tmp_path / "back", layout="NCHW")
    assert (layouts(tmp_path / "back"), transposes(tmp_path / "back")) == ({"NCHW"}, 0)
    close(dy2st.load(tmp_path / "back")(x).numpy(), net(x).numpy())


def test_an_unknown_layout_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="`layout` must be"):
        dy2st.save(nn.ReLU(), tmp_path / "net", SPEC, layout="nhwc")

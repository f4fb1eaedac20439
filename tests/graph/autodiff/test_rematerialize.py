"""`recompute` gives eager's gradients from fewer saved values."""

import math

import paddle
import pytest
from paddle import nn
from paddle.distributed.fleet.utils import recompute
from paddle.incubate.distributed.fleet import recompute_sequential
from paddle.static import InputSpec

import dy2st
from dy2st.backends import training
from tests.backends.test_training import assert_like_eager, gradients


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.wide, self.drop, self.narrow = nn.Linear(4, 32), nn.Dropout(0.3), nn.Linear(32, 4)

    def forward(self, x):
        return x + self.narrow(self.drop(self.wide(x).tanh().sin()))


class Adaptive(Block):
    def forward(self, x):
        wide = self.wide(x)
        while wide.abs().max() > 0.5:
            wide = wide.sin() * 0.7
        return self.narrow(wide) if x.sum() > 0 else wide[:, :4].exp()


def in_sequence(blocks, x, call):
    for block in blocks:
        x = call(block, x)
    return x


def in_a_loop(blocks, x, call):
    count = paddle.zeros([])
    while count < 3:
        x, count = call(blocks[0], x), count + 1
    return x


class Stack(nn.Layer):
    def __init__(self, kind=Block, run=in_sequence, call=recompute):
        super().__init__()
        self.blocks, self.run, self.call = nn.Sequential(kind(), kind(), kind()), run, call

    def forward(self, x):
        return self.run(self.blocks, x, self.call)


def train(model, stop_gradient=False):
    x = paddle.randn([5, 4])
    x.stop_gradient = stop_gradient
    out = model(x)
    out.square().sum().backward()
    return [out.numpy(), paddle.rand([1]).numpy(), *gradients([x, *model.parameters()])]


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(
    ("kind", "run"), [(Block, in_sequence), (Block, in_a_loop), (Adaptive, in_sequence)]
)
def test_recomputing_saves_less_and_gives_the_same_gradients(monkeypatch, kind, run):
    sizes = []

    def call(inputs, versions, saved, *rest, original=training._Call):
        sizes.append(sum(math.prod(one.shape) * one.element_size() for one in saved))
        return original(inputs, versions, saved, *rest)

    monkeypatch.setattr(training, "_Call", call)
    assert_like_eager(lambda: Stack(kind, run), train, tolerance=1e-4)
    paddle.seed(0)
    dy2st.to_static(Stack(kind, run, lambda block, x: block(x)))(paddle.randn([5, 4]))
    assert sizes[0] < 0.4 * sizes[1]


def test_control_flow_is_recomputed_inside_a_loop():
    assert_like_eager(lambda: Stack(Adaptive, in_a_loop), train, tolerance=1e-4)


@pytest.mark.usefixtures("each_backend")
def test_masks_of_unknown_size_are_packed():
    models = []
    for convert in (lambda model: dy2st.to_static(model, [InputSpec([None, 4])]), lambda m: m):
        paddle.seed(0)
        models.append(convert(Stack()))
        for rows in (3, 1):
            x = paddle.randn([rows, 4])
            x.stop_gradient = False
            models[-1](x).sum().backward()
    for found, wanted in zip(*(gradients(model.parameters()) for model in models), strict=True):
        assert found == pytest.approx(wanted, abs=1e-5)


def test_segments_of_a_sequence_are_recomputed():
    def run(blocks, x, call):
        return recompute_sequential({"segments": 2}, blocks, x[None])  # It unpacks that axis.

    assert_like_eager(lambda: Stack(run=run), train, tolerance=1e-4)


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_arguments_without_gradients_stop_those_of_the_parameters_as_in_eager(use_reentrant):
    def run(blocks, x, call):
        return blocks[1](recompute(blocks[0], x * 2, use_reentrant=use_reentrant))

    assert_like_eager(lambda: Stack(run=run), lambda model: train(model, True), tolerance=1e-4)


def test_drawing_other_numbers_for_the_backward_pass_is_refused():
    model = Stack(call=lambda block, x: recompute(block, x, preserve_rng_state=False))
    with pytest.raises(dy2st.ConversionError, match="other random numbers"):
        train(dy2st.to_static(model))

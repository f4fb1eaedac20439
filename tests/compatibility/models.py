"""The Layers behind the files in `saved/`, whose pickles name these classes.

Commit 4f73f4d wrote them, by `python -c "from tests.compatibility.models import *; save()"`.
They stand for those that users have, so they are never written again.
"""

import pickle
from pathlib import Path

import paddle
from paddle import nn

import dy2st

SAVED = Path(__file__).with_name("saved")


class Halver(nn.Layer):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(3, 3)
        self.mix.weight.set_value(paddle.arange(9.0).reshape([3, 3]) / 4 - 0.5)
        self.mix.bias.set_value(paddle.to_tensor([0.25, -0.5, 1.0]))

    def forward(self, x):
        if paddle.isnan(x).any():
            raise ValueError("not a number")
        y = self.mix(x)
        while y.abs().max() > 1:
            y = y / 2
        return y if y.sum() > 0 else y * paddle.to_tensor([1.0, 2.0, 3.0])


class DecoratedHalver(Halver):
    @dy2st.to_static
    def forward(self, x):
        return super().forward(x)


class Reader(nn.Layer):
    """A recurrent layer, a buffer of integers, a list that grows, and several results."""

    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(3, 2)
        for weight in self.cell.parameters():
            weight.set_value(paddle.arange(float(weight.size)).sin().reshape(weight.shape))
        self.register_buffer("order", paddle.to_tensor([1, 0]))
        self.eval()

    def forward(self, x):
        states = [self.cell(x[None])[0][0].index_select(self.order, 1)]
        while len(states) < x.abs().max():
            states.append(states[-1].tanh())
        return paddle.stack(states), x.sum()


def fold(x):
    """It has no weights."""
    return x if x.sum() > 0 else -x


def save():
    spec, batch = [dy2st.InputSpec([None, 3])], [{0: dy2st.Dim("batch", max=8)}]
    dy2st.save(Halver(), SAVED / "halver", spec, dynamic_shapes=batch)
    dy2st.export_onnx(Halver(), SAVED / "halver.onnx", spec, dynamic_shapes=batch)
    for name, subject in {"reader": Reader(), "fold": fold}.items():
        dy2st.save(subject, SAVED / name, spec)
        dy2st.export_onnx(subject, SAVED / f"{name}.onnx", spec)
    options = {"backend": "onnxruntime", "freeze_params": True, "full_graph": False}
    (SAVED / "fold.pickle").write_bytes(pickle.dumps(dy2st.to_static(fold, **options), protocol=4))
    layers = {
        "converted": dy2st.to_static(Halver()),
        "with_options": dy2st.to_static(Halver(), spec, dynamic_shapes=batch, backend="CINN"),
        "decorated": DecoratedHalver(),
    }
    for name, layer in layers.items():
        layer(paddle.ones([2, 3]))
        (SAVED / f"{name}.pickle").write_bytes(pickle.dumps(layer, protocol=4))

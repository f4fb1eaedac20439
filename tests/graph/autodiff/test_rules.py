"""Each kind of op, differentiated at the top level, in a branch and in a loop."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from paddle import nn

import dy2st


class Cube(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, x, scale):
        context.save_for_backward(x)
        return x**3 * scale

    @staticmethod
    def backward(context, dy):
        [x] = context.saved_tensor()
        return dy * x.cos(), None  # Not the true gradient, so that ignoring it shows.


def write_items(x):
    y = x * 1
    y[0] = 1.0
    y[1, 1:3] = x[2, :2] * 3
    y[paddle.to_tensor([2, 3])] = x[:2].sin()
    y[y > 0.5] = 0.25
    return y


def in_place(x):
    return (x * 2).add_(x.sin()).tanh_()


def pool(x):
    image = x.reshape([1, 1, 4, 4])
    return F.max_pool2d(image, 2) + F.avg_pool2d(image, 2) + F.adaptive_avg_pool2d(image, 2)


class Apply(nn.Layer):
    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, x):
        return self.call(self.layer, x)


class Wide(nn.Layer):
    """Weights with more elements than what they multiply, one of them used transposed."""

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 8), self.create_parameter([5, 8])

    def forward(self, x):
        return paddle.matmul(self.up(x.reshape([1, 1, 16])).tanh(), self.down, transpose_y=True)


STEPS = {
    "batch_norm": lambda: nn.BatchNorm1D(4),
    "frozen_batch_norm": lambda: nn.BatchNorm1D(4, use_global_stats=True),
    "layer_norm": lambda: nn.LayerNorm(4),
    "group_norm": lambda: Apply(nn.GroupNorm(1, 2), lambda f, x: f(x.reshape([2, 2, 4]))),
    "dropout": lambda: nn.Dropout(0.4),
    "convolution": lambda: Apply(nn.Conv2D(1, 2, 3), lambda f, x: f(x.reshape([1, 1, 4, 4]))),
    "embedding": lambda: Apply(nn.Embedding(4, 4), lambda f, x: f(x.argmax(-1)) * x),
    "lstm": lambda: Apply(nn.LSTM(4, 3), lambda f, x: f(x[None])[0]),
    "attention": lambda: Apply(nn.TransformerEncoderLayer(4, 2, 8), lambda f, x: f(x[None])),
    "wide_weights": Wide,
    "pooling": lambda: pool,
    "einsum": lambda: lambda x: paddle.einsum("ij,kj->ik", x, x.sin()),
    "unused_part": lambda: lambda x: x.split(2, 1)[1] * x.unbind()[0].sum(),
    "top_k": lambda: lambda x: x.topk(2)[0] + x.sort()[:, :2] + x.max(1, keepdim=True),
    "cross_entropy": lambda: lambda x: F.cross_entropy(x, paddle.arange(4)),
    "broadcast": lambda: lambda x: (x + x[0] - x[:, :1]) / (x.mean() ** 2 + 1) + (x + x),
    "casts": lambda: lambda x: (x.astype("float64") * x.astype("int64").astype("float64")).sum(),
    "python_numbers": lambda: lambda x: x * int(x.max() * 3) * x.min().item() * bool(x.sum()),
    "item_writes": lambda: write_items,
    "in_place": lambda: in_place,
    "py_layer": lambda: lambda x: Cube.apply(x, x.mean().detach()),
}


class Everywhere(nn.Layer):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def mix(self, x):
        return (x + self.step(x).sin().mean().astype(x.dtype)).tanh()

    def forward(self, x, n):
        x = self.mix(x)
        if n > 1:
            x = self.mix(x)
        for _ in range(n):
            x = self.mix(x)
        return x


def observe(make, convert):
    paddle.seed(0)
    model = convert(Everywhere(make()))
    seen = []
    for trips in (2, 0, 1):
        x = paddle.to_tensor(np.random.RandomState(0).randn(4, 4), "float32", stop_gradient=False)
        paddle.seed(trips)
        out = model(x, paddle.to_tensor(trips))
        out.square().sum().backward()
        trained = [x, *(p for p in model.parameters() if not p.stop_gradient)]
        seen += [t.numpy().copy() for t in [out, *(t.grad for t in trained), *model.parameters()]]
    return seen


@pytest.mark.parametrize("name", STEPS)
def test_results_gradients_and_state_match_eager(name):
    expected = observe(STEPS[name], lambda model: model)
    for got, want in zip(observe(STEPS[name], dy2st.to_static), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


@pytest.mark.usefixtures("each_backend")
def test_a_real_matrix_gets_a_real_gradient_from_its_complex_eigenvalues():
    def spectrum(x):
        return paddle.linalg.eig(x.sin())[0]

    found = []
    for function in (spectrum, dy2st.to_static(spectrum)):
        x = paddle.to_tensor([[0.5, -1.0], [2.0, 0.3]], stop_gradient=False)
        function(x).abs().sum().backward()
        found.append(x.grad.numpy())
    np.testing.assert_allclose(*found, rtol=1e-5)

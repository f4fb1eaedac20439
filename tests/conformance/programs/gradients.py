"""Gradients of arguments and parameters through converted control flow."""

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.conformance.case import case, randn, tensor

signs = lambda: [
    (tensor([1.0, 2.0, 3.5]),),
    (tensor([-1.0, -2.5, 0.5]),),
    (tensor([0.5, -0.25, 4.0]),),
]
quadrants = lambda: [
    (tensor([a, 2 * a]), tensor([3 * b, b])) for a in (1.0, -1.5) for b in (0.5, -2.0)
]
counts = lambda: [(tensor([1.0, -2.0, 0.5]), tensor(n)) for n in (3, 0, 1, 5)]
positive_counts = lambda: [(tensor([1.0, -2.0, 0.5]), tensor(n)) for n in (3, 1, 5)]
magnitudes = lambda: [(tensor([0.1, 0.2, 0.4]) * k,) for k in (9.0, 1.0, 90.0, 3.0)]
batches = lambda: [(randn(2, 4) + shift,) for shift in (3.0, -3.0, 2.0, -4.0)]


@case(inputs=quadrants, grad=True)
def argument_used_by_one_branch_only(x, y):
    if x.sum() > 0:
        out = x * y.sin()
    else:
        out = x.exp()
    return out * x


@case(inputs=lambda: [(tensor(v),) for v in ([4.0, 1.0], [0.0, -1.0], [9.0, 0.25])], grad=True)
def untaken_branch_would_give_nan(x):
    if x.min() > 0:
        return x.sqrt() + x.log()
    return x * 3


@case(inputs=magnitudes, grad=True)
def through_while_with_nonlinear_body(x):
    while x.sum() > 1:
        x = paddle.log1p(x) * 0.8
    return x * 2


@case(inputs=positive_counts, grad=True)
def loop_invariant_accumulates_gradient(x, n):
    drive = x.sin()
    state = paddle.zeros_like(x)
    for _ in range(n):
        state = paddle.tanh(state * x + drive)
    return state


@case(inputs=counts, grad=True)
def through_nested_loops(x, n):
    y = x * 0.5
    for i in range(n):
        for _ in range(i):
            y = y.sin() + 0.1 * x
        y = y * 0.9
    return y


@case(inputs=counts, grad=True)
def branch_differs_between_iterations(x, n):
    y = x * 1.5
    for _ in range(n):
        if y.sum() > 0:
            y = y.cos() - 1.5
        else:
            y = y * y * 0.5
    return y


@case(inputs=magnitudes, grad=True)
def through_return_inside_loop(x):
    for _ in range(3):
        if x.sum() < 1.5:
            return x.square()
        x = x / 2
    return x.sqrt()


@case(inputs=positive_counts, grad=True)
def through_list_appended_in_loop(x, n):
    states = []
    h = x
    for _ in range(n):
        h = paddle.tanh(h + x)
        states.append(h)
    return paddle.stack(states)


@case(inputs=lambda: [(randn(4, 2), tensor(n)) for n in (4, 1, 2)], grad=True)
def through_rows_written_in_loop(x, n):
    out = paddle.zeros([4, 2])
    for t in range(n):
        out[t] = x[t] * x[0]
    return out


@case(inputs=lambda: [(randn(2, 4), tensor(n)) for n in (2, 0, 4, 1)], grad=True, train=True)
def make_parameters_shared_across_iterations():
    class Refiner(nn.Layer):
        def __init__(self):
            super().__init__()
            self.step, self.norm, self.head = nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 1)

        def forward(self, x, n):
            for _ in range(n):
                x = self.norm(x + F.gelu(self.step(x)))
            return self.head(x)

    return Refiner()


@case(inputs=signs, grad=True)
def stop_gradient_set_in_one_branch(x):
    if x.sum() > 0:
        weight = F.softmax(x)
        weight.stop_gradient = True
    else:
        weight = F.sigmoid(x)
    return weight * x


@case(
    inputs=lambda: [(randn(5, 3) + shift,) for shift in (2.0, -2.0, 3.0)],
    grad=True,
    train=True,
    tol=1e-4,
)
def make_batch_norm_trains_inside_branch():
    class MaybeNorm(nn.Layer):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1D(3)

        def forward(self, x):
            if self.training and x.mean() > 0:
                x = self.norm(x)
            return x.tanh()

    return MaybeNorm()


@case(inputs=batches, grad=True)
def make_saliency_of_a_model_in_eval_mode():
    class Classifier(nn.Layer):
        def __init__(self):
            super().__init__()
            self.drop, self.head = nn.Dropout(0.5), nn.Linear(4, 2)

        def forward(self, x):
            if x.mean() < 0:
                x = x.tanh()
            return self.head(self.drop(x))

    return Classifier()

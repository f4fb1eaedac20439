"""Conditionals whose test depends on a tensor."""

import dataclasses

import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.conformance.case import case, randn, tensor

signs = lambda: [
    (tensor([1.0, 2.0, 3.5]),),
    (tensor([-1.0, -2.5, 0.5]),),
    (tensor([0.5, -0.25, 4.0]),),
]
levels = lambda: [(tensor([0.1, 0.2, 0.3]) * k,) for k in (-5.0, 1.0, 7.0, 40.0)]
quadrants = lambda: [
    (tensor([a, 2 * a]), tensor([3 * b, b])) for a in (1.0, -1.5) for b in (0.5, -2.0)
]
batches = lambda: [(randn(2, 4) + shift,) for shift in (3.0, -3.0, 2.0, -4.0)]


@case(inputs=signs)
def if_else_assigns_result(x):
    if x.sum() > 0:
        y = F.relu(x)
    else:
        y = paddle.tanh(x)
    return y + 1


@case(inputs=levels)
def rescale_without_else(x):
    norm = paddle.linalg.norm(x)
    if norm > 2.0:
        x = x * (2.0 / norm)
    return x


@case(inputs=quadrants)
def nested_ifs_touch_different_variables(x, y):
    bias = paddle.zeros_like(x)
    if x.mean() > 0:
        if y.mean() > 0:
            x = x + y
        else:
            bias = y.abs()
    else:
        y = y * 2
        if y.max() < 0:
            x, y = y, x
    return x + bias, y


@case(inputs=levels)
def chained_conditional_expression(x):
    peak = x.max()
    return -x if peak < 0 else x * 10 if peak < 1 else x / peak


@case(inputs=signs)
def temporary_in_one_branch_only(x):
    if x.sum() > 0:
        centred = x - x.mean()
        spread = centred.abs().max()
        x = centred / spread
    else:
        shifted = x + 3
        x = shifted.sqrt()
    return x


@case(inputs=signs)
def defined_and_used_under_the_same_condition(x):
    large = x.max() > 2
    if large:
        scale = x.max()
        x = x / scale
    y = paddle.sin(x)
    if large:
        y = y * scale
    return y


@case(inputs=signs)
def python_int_chosen_then_used_as_index(x):
    if x.sum() > 0:
        position = 2
    else:
        position = 0
    return x[position] * (position + 1)


@case(inputs=signs, pure=False)
def python_flag_set_then_tested(x):
    clipped = False
    if x.max() > 3:
        x = x.clip(max=3.0)
        clipped = True
    if not clipped:
        x = x * 2
    return x, clipped


@case(inputs=signs)
def branches_give_different_lengths(x):
    if x.sum() > 0:
        y = paddle.concat([x, x.flip([0])])
    else:
        y = x[:2]
    return y, y.mean()


@case(inputs=quadrants)
def tuple_assigned_in_branches(x, y):
    if x.sum() > y.sum():
        ordered = (y, x)
    else:
        ordered = (x, y)
    low, high = ordered
    return high - 0.5 * low


@case(inputs=signs)
def make_dataclass_assigned_in_branches():
    @dataclasses.dataclass
    class Gaussian:
        mean: paddle.Tensor
        std: paddle.Tensor

    def posterior(x):
        if x.sum() > 0:
            belief = Gaussian(x, paddle.ones_like(x))
        else:
            belief = Gaussian(mean=x * 0.5, std=x.exp())
        return belief.mean + 2 * belief.std

    return posterior


@case(inputs=batches)
def make_attribute_written_in_branches():
    class Block(nn.Layer):
        def __init__(self):
            super().__init__()
            self.proj = nn.Linear(4, 4)
            self.aux_loss = None

        def forward(self, x):
            h = self.proj(x)
            if x.mean() > 0:
                self.aux_loss = h.square().mean()
            else:
                self.aux_loss = h.abs().mean()
            return h.sum() + self.aux_loss

    return Block()


@case(inputs=signs)
def dict_item_written_in_branch(x):
    losses = {"main": x.square().mean(), "sign": paddle.zeros([])}
    if x.min() < 0:
        losses["sign"] = -x.min()
        losses["main"] *= 0.5
    return losses


@case(inputs=signs)
def tensor_item_written_in_branches(x):
    grid = paddle.zeros([2, 3])
    if x.sum() > 0:
        grid[0] = x
        grid[1, x.argmax()] = 1.0
    else:
        grid[:, 1:] = x[:2]
        grid[0, 0] += 5
    return grid


@case(inputs=signs)
def inplace_ops_seen_through_alias(x):
    work = x * 1.5
    same = work
    if x.sum() > 0:
        work.add_(paddle.ones_like(x))
    else:
        work.scale_(-2.0)
    return same + x


@case(inputs=signs)
def argument_modified_in_place(x):
    if x.min() < 0:
        x[0] = 9.0
    return x.sum()


@case(inputs=signs)
def item_in_condition_and_body(x):
    peak = x.max().item()
    if peak > 1.0:
        x = x / peak
    return x


@case(inputs=levels)
def walrus_in_condition(x):
    if (norm := x.abs().sum()) > 4:
        x = x / norm
    return x, norm


@case(
    inputs=lambda: [(tensor([1.0, v]), how) for how in ("clip", "none") for v in (5.0, 0.5)],
    pure=False,
)
def match_on_string_with_tensor_guard(x, how):
    match how:
        case "clip" if x.max() > 2:
            y = x.clip(max=2.0)
        case "clip":
            y = x * 2
        case _:
            y = -x
    return y


@case(inputs=signs)
def del_frees_temporaries(x):
    scores = paddle.outer(x, x)
    if x.sum() > 0:
        weights = F.softmax(scores)
        y = weights @ x
        del weights
    else:
        y = scores.mean(axis=0)
    del scores
    return y


@case(inputs=signs)
def global_written_in_branches(x):
    global LAST_SCALE
    if x.sum() > 0:
        LAST_SCALE = x.max()
    else:
        LAST_SCALE = x.min()
    return x / LAST_SCALE


@case(inputs=batches, grad=True)
def no_grad_block_in_branch(x):
    if x.mean() > 0:
        with paddle.no_grad():
            scale = x.abs().max()
        y = x / scale
    else:
        y = x * x
    return y


@case(inputs=lambda: [(tensor([1.0, 2.0]), tensor([n])) for n in (3, 0, -1)])
def integer_tensor_as_truth_value(x, count):
    if count:
        x = x / count.astype("float32")
    return x

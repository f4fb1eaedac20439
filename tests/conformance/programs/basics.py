"""The if/else idioms that Paddle's own to_static accepts, which existing models rely on."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.static import InputSpec

from tests.conformance.case import case, randn, tensor

grids = lambda: [(randn(4, 6) + shift,) for shift in (2.0, -2.0, 30.0, -30.0)]


@case(inputs=grids)
def numpy_element_compared_with_numpy_mean(x, column=40):
    if abs(column) > x.shape[1]:
        column = paddle.full([], -1, "int64")
    if x.mean().numpy() > x.numpy()[0][column]:
        return x.square()
    return x.tanh()


@case(inputs=grids)
def branch_that_assigns_nothing(x):
    if x.mean() < 0:
        x - 4
    return x / 3


@case(inputs=grids)
def python_int_replaced_by_a_shape_tensor(x):
    rows = 9
    if x.shape[0] != rows:
        rows = paddle.shape(x)[0]
    if x.mean().numpy() > 0:
        if x.abs().mean().numpy() < rows:
            x = x * 5
    return x


@case(inputs=grids)
def impossible_branch_has_another_dtype_and_rank(x):
    if x.shape[0] < 1:
        out = paddle.zeros([2], "int32")
    else:
        out = x
    return out


@case(inputs=grids)
def none_tests_mixed_into_tensor_logic(x, mask=None):
    size = paddle.shape(x)
    if x is not None and (x.mean().numpy() > 0 or mask is not None) and size[0] > 1 and True:
        x = x + 2
    if x.mean().numpy() > 0 and size[0] > 1 and mask:
        x = x - 7
    if mask is not None or size[1] > 2:
        x = x * 3
    return x


@case(inputs=grids)
def float_tensors_as_truth_values(x):
    level = x.mean()
    if level + 1 and level > 1 and x is not None or 0 > 1:
        x = x - 1
    if not (x[0][0] and F.relu(x)[0][0]):
        x = x + 1
    return x


@case(inputs=grids)
def python_loop_with_break_inside_tensor_branch(x):
    x = paddle.assign(x)
    if F.relu(x.mean()):
        for turn in range(8):
            if turn > 2:
                break
            x += 1
    else:
        for turn in range(50):
            x -= 1
            break
            x += turn
    return x


@case(inputs=grids)
def class_defined_inside_the_function(x):
    class Limits:
        def __init__(self):
            self.floor, self.step = 0, 3

    limits = Limits()
    if x.mean() > limits.floor:
        return x + limits.step
    return x - limits.step


@case(inputs=grids)
def conditional_expression_in_mapped_lambda(x):
    def apply(function, items):
        return [function(item) for item in items]

    positive = (x.mean() > 0).astype("int64").reshape([1])
    return apply(lambda item: item if positive == 1 else item + 1, [x])[0]


@case(inputs=grids)
def make_scratch_dict_on_the_layer_gains_a_key_in_one_branch():
    class Scratch(nn.Layer):
        def __init__(self):
            super().__init__()
            self.project, self.pad = nn.Linear(6, 3), {}

        def forward(self, x):
            if x.shape[-1] != 6:
                raise ValueError(f"width {x.shape[-1]}")
            self.pad["offset"] = paddle.ones([3])
            y = self.project(x)
            if x.mean().numpy() < 0:
                self.pad["gain"] = paddle.full([3], 4.0)
                y = y * self.pad["gain"]
                if x.numpy()[0][-1] < -10:
                    self.pad["gain"] = paddle.full([6], 2.0)
                    y = y.abs()
            else:
                y = y - self.pad["offset"]
            return y.mean()

    return Scratch()


@case(inputs=lambda: [(randn(3), "add"), (randn(3), "negate"), (randn(3), "other")], raises=True)
def string_mode_selects_a_return(x, mode):
    if mode == "add":
        return x + 1
    elif mode == "negate":
        return -x
    else:
        raise ValueError("unknown mode")


@case(inputs=lambda: [(False,), (True,)], pure=False)
def no_tensors_and_names_bound_only_in_one_mode(tracking):
    if tracking:
        history = [[0]]
    for turn in range(3):
        if turn > 0:
            score = 5
            if tracking:
                score, entry = -5, [turn]
                history.append(entry)
    return score


@case(inputs=lambda: [(np.array([3, 4]),), (np.array([-3, 4]),)], pure=False)
def python_int_or_tensor_returned(x):
    if paddle.to_tensor(x)[0] > 0:
        return 1
    return paddle.to_tensor(x)[1] + 2


@case(
    inputs=lambda: [(randn(n, 2),) for n in (4, 15)],
    spec=lambda: [InputSpec([None, 2])],
    pure=False,
)
def unknown_dimension_or_constant_returned(x):
    size = x.shape[0]
    if size < 8:
        size = x.shape[-1]
    return size


@case(inputs=grids)
def make_parameter_and_outer_tensor_first_used_in_a_branch():
    noise = randn(6)

    class Noisy(nn.Layer):
        def __init__(self):
            super().__init__()
            self.project = nn.Linear(6, 6)

        def forward(self, x):
            if x.sum() > 0:
                x = self.project(x) + noise
            else:
                x += noise
            return x

    return Noisy()


@case(inputs=lambda: [(tensor([2.0]), tensor([k])) for k in (1, 0)], grad=True, train=True)
def make_gradient_when_the_other_branch_only_prints():
    class Offset(nn.Layer):
        def __init__(self):
            super().__init__()
            self.offset = self.create_parameter([2, 2])

        def forward(self, x, enabled):
            x = x.broadcast_to(self.offset.shape)
            if paddle.equal(enabled, 1):
                unused = x.argmax(axis=-1)
                x = x + self.offset
            else:
                print(enabled)
            return x

    return Offset()


@case(inputs=lambda: [(randn(4, 6) + shift,) for shift in (2.0, 9.0)])
def untaken_branch_tests_a_whole_row(x):
    if x.mean().numpy() < 0:
        if x.numpy()[0] < 3:
            x = x * 2
    else:
        x = x + 1
    return x

"""`paddle.grad` inside a converted function."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import dy2st


def through_a_loop(x, n):
    y = x * 1
    for _ in range(n):
        y = (y * x).sin()
    return paddle.grad(y.sum(), x)[0] * x


def descent_in_a_loop(x, n):
    w = x * 1
    for _ in range(n):
        w = w - 0.1 * paddle.grad((w * w * x).sum(), w, create_graph=True)[0]
    return w


def in_a_branch_of_an_earlier_value(x, n):
    y = x.tanh()
    if n > 1:
        return paddle.grad(y.sum(), x, create_graph=True)[0]
    return y


def penalty_through_a_loop(x, n):
    y = x * x
    for i in range(n):
        y = (y * x).tanh() if i != 1 else y.sin()
    return paddle.grad(y.sum(), x, create_graph=True)[0].square()


def second_derivative(x, n):
    y = x.sin() if n > 1 else x**3
    [first] = paddle.grad(y.sum(), x, create_graph=True)
    return paddle.grad(first.sum(), x)[0] * x


def penalty_of_ops_without_a_second_gradient_kernel(x, n):
    y = F.silu(x).exp() * paddle.maximum(x, x * x)
    return paddle.grad(y.sum(), x, create_graph=True)[0].square()


def observe(function, trips):
    x = paddle.to_tensor([0.5, -1.2, 1.5], stop_gradient=False)
    out = function(x, paddle.to_tensor(trips))
    out.sum().backward()
    return [out.numpy(), x.grad.numpy()]


@pytest.mark.parametrize(
    "function",
    [
        through_a_loop,
        descent_in_a_loop,
        in_a_branch_of_an_earlier_value,
        penalty_through_a_loop,
        second_derivative,
        penalty_of_ops_without_a_second_gradient_kernel,
    ],
)
def test_an_inner_gradient_and_its_own_gradient_match_eager(function):
    static = dy2st.to_static(function)
    for trips in (3, 0, 1):
        np.testing.assert_allclose(observe(static, trips), observe(function, trips), 1e-4, 1e-6)


def test_a_second_gradient_that_paddle_lacks_is_refused_with_its_line():
    def penalty(x, n):
        y = x.i0()
        return paddle.grad(y.sum(), x, create_graph=True)[0]

    with pytest.raises(dy2st.ConversionError, match=r"second gradient for `i0`(.|\n)*y = x"):
        observe(dy2st.to_static(penalty), 1)


def test_a_gradient_through_earlier_turns_of_its_own_loop_is_refused():
    def grow(x, n):
        y = x * 1
        for _ in range(n):
            y = y * x + paddle.grad((y * x).sum(), x, retain_graph=True)[0]
        return y

    with pytest.raises(
        dy2st.ConversionError, match=r"earlier iterations(.|\n)*paddle\.grad\(\(y \* x"
    ):
        observe(dy2st.to_static(grow), 2)

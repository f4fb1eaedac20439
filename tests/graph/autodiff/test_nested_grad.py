"""`paddle.grad` inside a converted function."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import dy2st
from tests.backends.test_training import assert_like_eager, leaf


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


def on_one_path(x, w, allow_unused):
    y = x * w if x.sum() > 0 else x * 2
    [slope] = paddle.grad(y, w, allow_unused=allow_unused)
    return x + 100 if slope is None else slope


@pytest.mark.usefixtures("each_backend")
def test_an_input_that_the_taken_path_does_not_use_has_no_gradient():
    static = dy2st.to_static(on_one_path)
    for value in (1.0, -1.0):
        args = leaf(value), leaf(3.0), True
        assert static(*args).item() == on_one_path(*args).item()
    assert static(leaf(2.0), leaf(3.0), False).item() == 2
    for function in (on_one_path, static):
        with pytest.raises(ValueError, match="does not appear"):
            function(leaf(-1.0), leaf(3.0), False)


def unused_after_a_write(x, w):
    y = x * 2
    y[0] = 1
    return x + (paddle.grad(y, w, allow_unused=True)[0] is None)


def made_a_leaf_after_a_use(x, w):
    h = x.detach() * 2
    early = h * h * w
    h.stop_gradient = False
    return paddle.grad(early + h * 3, h)[0]


def forward_mode(x, w):
    return paddle.incubate.autograd.jvp(lambda a: (a @ w).sin() * a, x)[1]


@paddle.jit.not_to_static
def unconverted_slope(y, x):
    return paddle.grad(y, x, create_graph=True)[0]


def through_unconverted_code(x, w):
    return unconverted_slope((x * w).sin(), x)


@pytest.mark.parametrize(
    "function",
    [unused_after_a_write, made_a_leaf_after_a_use, forward_mode, through_unconverted_code],
)
def test_a_gradient_covers_the_uses_that_it_does_in_eager(function):
    assert_like_eager(lambda: function, lambda call: [call(leaf(), leaf(0.5, 1.0, 3.0)).numpy()])


@pytest.mark.parametrize("starts_alike", [True, False])
def test_a_tensor_with_two_names_gets_the_gradient_of_both(starts_alike):
    w = leaf()

    def slope(a, b):
        return paddle.grad((b * w).sin(), a, allow_unused=True)[0]

    def scenario(function):
        x = leaf(0.5, 1.0, 3.0)
        calls = [(leaf(), x), (x, x), (w, x)]
        found = [function(*args) for args in (calls[::-1] if starts_alike else calls)]
        return [None if one is None else one.numpy() for one in found]

    assert_like_eager(lambda: slope, scenario)


@pytest.mark.parametrize(
    "slope",
    [
        lambda h, x: paddle.grad(h * x, x)[0],
        lambda h, x: paddle.grad(h, x)[0],
        lambda h, x: paddle.autograd.jacobian(h, x)[:],
    ],
)
def test_a_gradient_through_ops_from_before_the_call_is_refused(slope):
    x = leaf()
    with pytest.raises(dy2st.ConversionError, match=r"before the call(.|\n)*lambda h, x"):
        dy2st.to_static(slope)(x.sin() * 2, x)


def test_a_history_is_refused_only_on_the_calls_where_it_leads_to_the_input():
    slope, x = dy2st.to_static(lambda h, x: paddle.grad(h * x, x)[0]), leaf()
    np.testing.assert_array_equal(slope(leaf() * 2, x), leaf() * 2)
    with pytest.raises(dy2st.ConversionError, match="before the call"):
        slope(x * 2, x)


def chosen_and_used(x, n):
    a = x * 2
    z = a if n > 0 else a * 3
    return paddle.grad(z * z + a * 5, z)[0]


def used_in_its_branch(x, n):
    if n > 0:
        h = x * 2
        y = h.sin()
    else:
        h = y = x * 3
    return paddle.grad(y + h, h)[0]


def carried_and_used(x, n):
    w = x
    for _ in range(n):
        w = w - paddle.grad(w * x, w)[0]
    return w


@pytest.mark.parametrize("function", [chosen_and_used, used_in_its_branch, carried_and_used])
def test_an_input_that_control_flow_both_uses_and_hands_on_is_refused(function):
    with pytest.raises(dy2st.ConversionError, match=r"whole gradient(.|\n)*paddle\.grad"):
        observe(dy2st.to_static(function), 1)


def test_a_tensor_that_stops_gradients_gets_none():
    def slope(x, w):
        h = x * 2
        return paddle.grad(h * w, h)[0]

    for function in (slope, dy2st.to_static(slope)):
        with pytest.raises((SystemError, ValueError), match="stop_gradient"):
            function(paddle.ones([3]), leaf())

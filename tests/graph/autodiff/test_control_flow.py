"""Gradients through every arrangement of branches and loops, against eager."""

import numpy as np
import paddle
import pytest
from paddle import nn, tanh

import dy2st

paddle.seed(0)
lin = nn.Linear(3, 3)
FORMS = []


def form(function):
    FORMS.append(function)
    return function


@form
def straight(x, n):
    return tanh(lin(x))


@form
def branch(x, n):
    return tanh(lin(x)) if n > 1 else x * x


@form
def branch_passes_a_value_through(x, n):
    return (x if n > 1 else lin(x)) * x


@form
def branch_gives_a_constant(x, n):
    return (paddle.zeros([2, 3]) if n > 1 else lin(x)) + x


@form
def branch_gives_one_value_twice(x, n):
    if n > 1:
        a = b = tanh(x)
    else:
        a, b = x * 2, lin(x)
    return a * 2 + b * b


@form
def nested_branches(x, n):
    if n > 0:
        return tanh(lin(x)) if n > 1 else tanh(x) * x
    return x * 3


@form
def branch_result_is_unused(x, n):
    pair = (tanh(x), lin(x)) if n > 1 else (x * 2, x * 3)
    return pair[0]


@form
def loop(x, n):
    for _ in range(n):
        x = tanh(x) * 2
    return x * 1


@form
def loop_uses_parameters(x, n):
    for _ in range(n):
        x = tanh(lin(x))
    return x * 1


@form
def parameters_are_also_used_outside(x, n):
    h = lin(x)
    for _ in range(n):
        h = tanh(lin(h))
    return lin(h)


@form
def accumulator_starts_from_zeros(x, n):
    s = paddle.zeros([2, 3])
    for _ in range(n):
        s = tanh(s + lin(x))
    return s + x


@form
def accumulator_starts_from_zeros_that_want_a_gradient(x, n):
    s = paddle.zeros([2, 3])
    s.stop_gradient = False
    for _ in range(n):
        s = tanh(s + lin(x))
    return s + x


@form
def recurrence_starts_from_zeros(x, n):
    s = paddle.zeros([2, 3])
    for _ in range(n):
        s = tanh(lin(s) + x)
    return s + x


@form
def initial_value_is_also_captured(x, n):
    h = y = tanh(x)
    for _ in range(n):
        h = tanh(h * y)
    return h * y


@form
def swap(x, n):
    a, b = x, lin(x)
    for _ in range(n):
        a, b = b, a
    return a * 2 + b * b


@form
def fibonacci(x, n):
    a, b = x, lin(x)
    for _ in range(n):
        a, b = b, tanh(a * b)
    return b


@form
def one_initial_value_twice(x, n):
    a = b = x
    for _ in range(n):
        a, b = tanh(a), a * b
    return a + b


@form
def one_next_value_twice(x, n):
    a, b = x, lin(x)
    for _ in range(n):
        a = b = tanh(a * b)
    return a + b * b


@form
def carried_value_never_changes(x, n):
    a, b = x, lin(x)
    for _ in range(n):
        a, b = tanh(a * b), b
    return a * 1


@form
def carried_value_is_overwritten(x, n):
    a = x * 2
    for _ in range(n):
        a = lin(x)
    return a


@form
def loop_gives_an_outer_value(x, n):
    a, y = x * 2, lin(x)
    for _ in range(n):
        a = y
    return a * y


@form
def body_uses_the_counter(x, n):
    for i in range(n):
        x = tanh(x * (i + 1))
    return x * 1


@form
def body_indexes_by_the_counter(x, n):
    h = x * 1
    for i in range(n):
        h = tanh(h + x[i % 2])
    return h


@form
def tensor_grows(x, n):
    for _ in range(n):
        x = paddle.concat([x, tanh(lin(x[-1:]))])
    return x.sum(0)


@form
def two_loops(x, n):
    for _ in range(n):
        x = tanh(lin(x))
    g = x
    for _ in range(n):
        g = tanh(lin(g)) * x
    return g * 1


@form
def branch_in_loop(x, n):
    for i in range(n):
        x = tanh(lin(x)) if i % 2 == 0 else x * x
    return x * 1


@form
def branch_in_loop_passes_through(x, n):
    for i in range(n):
        if i % 2 == 1:
            x = tanh(lin(x))
    return x * 1


@form
def loop_in_branch(x, n):
    if n > 1:
        for _ in range(n):
            x = tanh(lin(x))
        return x
    return x * 2


@form
def loop_in_loop(x, n):
    for _ in range(n):
        for _ in range(n):
            x = tanh(lin(x))
    return x * 1


@form
def inner_trips_vary(x, n):
    for i in range(n):
        g = tanh(x)
        for _ in range(i):
            g = tanh(lin(g)) * x
        x = g
    return x * 1


@form
def loop_in_branch_in_loop(x, n):
    for i in range(n):
        if i % 2 == 0:
            for _ in range(n):
                x = tanh(lin(x))
        else:
            x = x * x
    return x * 1


def history(x, n):
    states = [x]
    for _ in range(n):
        states.append(tanh(lin(states[-1])))
    return states


@form
def list_is_stacked(x, n):
    states = [x]
    for _ in range(n):
        x = tanh(lin(x))
        states.append(x)
    return paddle.stack(states, 1)


@form
def list_is_read_afterwards(x, n):
    states = history(x, n)
    return states[0] * states[n]


@form
def list_is_read_and_written_in_the_loop(x, n):
    return history(x, n)[-1] * 1


@form
def items_of_different_sizes_are_joined(x, n):
    parts = [x]
    for _ in range(n):
        x = tanh(paddle.concat([x, lin(x[:1])]))
        parts.append(x)
    return paddle.concat(parts) * parts[-1].sum()


@form
def list_is_popped(x, n):
    states = history(x, n)
    while len(states) > 2:
        x = x * states.pop()
    return x + paddle.stack(states).sum(0)


@form
def popped_item_is_dropped(x, n):
    states = history(x, n)
    if n > 0:
        states.pop()
    return paddle.stack(states)


@form
def item_is_replaced(x, n):
    states = history(x, n)
    states[n] = states[0].sin()
    return paddle.stack(states)


@form
def outer_list_is_iterated(x, n):
    states = history(x, n)
    for state in states:
        x = x * state + 1
    return x


@form
def rows_are_written(x, n):
    out = x * 1
    for i in range(n):
        out[i % 2] = tanh(lin(out[0].clone() * x[1]))
        out[0, 1] = 2.0
    return out


@form
def loop_is_left_early(x, n):
    for i in range(n + 2):
        if i == 1:
            continue
        x = tanh(lin(x))
        if i == 3:
            break
        if i == n:
            return x * 5
    return x


@form
def unused_value_has_an_infinite_derivative(x, n):
    norm = (x * n.astype("float32")).square().sum().sqrt()
    return x / norm if norm > 0 else x * 2


@form
def unused_item_has_an_infinite_derivative(x, n):
    roots = [x]
    for i in range(n):
        roots.append((x * x * i).sqrt())
    return roots[0] * 2 if n < 2 else roots[n]


@form
def tensor_shrinks_to_nothing(x, n):
    total = x.sum()
    for _ in range(n):
        x = tanh(x[1:])
        total = total + (x * x).sum()
    return total


@form
def mask_is_saved_in_a_loop(x, n):
    for _ in range(n):
        x = paddle.where(x > 0, x * x, lin(x)) + x[x > 0].sum() * 0.1
    return x * 1


@form
def complex_values(x, n):
    z = paddle.complex(x, lin(x))
    for _ in range(n):
        z = z * z.conj() * 0.2 + z
    return z.real() + z.imag() * 2


@form
def gradient_stops_on_some_turns(x, n):
    for i in range(n):
        with paddle.no_grad():
            scale = lin(x).abs().mean()
        x = tanh(x * scale + (x.detach() if i == 1 else x))
    return x * 1


def observe(function, trips, rows):
    x = paddle.to_tensor(np.random.RandomState(0).randn(rows, 3), "float32", stop_gradient=False)
    out = function(x, paddle.to_tensor(trips))
    weights = paddle.linspace(0.5, 1.5, int(out.size)).reshape(out.shape)
    found = paddle.grad((out * weights).sum(), [x, *lin.parameters()], allow_unused=True)
    return [out, *found]


def assert_like_eager(function, calls, input_spec=None):
    """The gradients match, and are missing exactly where eager has none."""
    static = dy2st.to_static(function, input_spec)
    for call in calls:
        for got, want in zip(observe(static, *call), observe(function, *call), strict=True):
            assert (got is None) == (want is None)
            if want is not None:
                np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-4, atol=1e-5)
    assert static.get_traced_count() == 1


@pytest.mark.parametrize("function", FORMS)
def test_gradients_match_eager_for_each_trip_count(function):
    assert_like_eager(function, [(3, 2), (1, 2), (0, 2), (4, 2)])


@pytest.mark.parametrize(
    "function", [fibonacci, loop_in_branch_in_loop, list_is_popped, branch_result_is_unused]
)
def test_gradients_match_eager_when_the_batch_size_is_unknown(function):
    specs = [dy2st.InputSpec([None, 3]), dy2st.InputSpec([], "int64")]
    assert_like_eager(function, [(3, 2), (0, 5), (2, 1)], specs)

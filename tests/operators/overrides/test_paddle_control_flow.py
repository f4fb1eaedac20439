import numpy as np
import paddle
import pytest

import dy2st

START = "loop, i, y = paddle.static.nn.while_loop, paddle.zeros([], 'int64'), x * 1; "
DATA = {"x": np.array([1.0, 2.0], "float32"), "n": (0, 1, 3)}


@pytest.mark.parametrize(
    "body",
    [
        "r = loop(lambda i, v: i < n, lambda i, v: [i + 1, v * 2], [i, x]); r, i, r[1] is x",
        "loop(lambda _: i < n, lambda _: i + 1, [i]); i",
        "z = -y; loop(lambda i, a, b: i < n, lambda i, a, b: (i + 1, b, a + 1), (i, y, z)); y, z",
        "loop(lambda i, v: i < n, lambda i, v: [i + 1, paddle.concat([v, x])], [i, y]); y",
        "loop(lambda i, v: i < n, lambda i, v: [i + 1, v[v > 1] * 2], [i, y]); y",
        "loop(lambda i, d: i < n, lambda i, d: [i + 1, {'v': d['v'] * 2}], [i, {'v': y}]); y",
        "go = i < n; loop(lambda go, i: go, lambda go, i: [i + 1 < n, i + 1], [go, i]); go, i",
    ],
)
def test_while_loop_updates_the_tensors_that_it_is_given(same, each_backend, body):
    same(START + body, **DATA)


def test_while_loop_passes_gradients(same, each_backend):
    body = "loop(lambda i, v: i < n, lambda i, v: [i + 1, v * 2 + x], [i, y]); y"
    same(START + body, grad=True, **DATA)


def test_while_loop_keeps_a_python_variable_as_it_was_and_warns(same):
    body = "loop(lambda i, k, v: i < n, lambda i, k, v: [i + 1, k + 1, v * k], [i, 2, y])"
    with pytest.warns(UserWarning, match="no tensor"):
        same(START + body, **DATA)


@pytest.mark.parametrize(
    "writes",
    ["paddle.assign(x * 2, x)", "loop(lambda i, v: i < n, lambda i, v: [i + 1, v * 2], [i, x])"],
)
def test_a_leaf_that_is_assigned_to_gets_the_gradient_of_its_first_value(
    define, each_backend, writes
):
    subject, found = define("x, n", f"{START}{writes}; x"), []
    for function in (subject, dy2st.to_static(subject)):
        x = paddle.to_tensor(DATA["x"], stop_gradient=False)
        function(x, paddle.to_tensor(2)).square().sum().backward()
        found.append((x.tolist(), x.grad.tolist()))
    assert found[0] == found[1]


@pytest.mark.parametrize("has_history", [False, True])
@pytest.mark.parametrize("step", ["paddle.concat([v, v])", "v[v > 1] - 1"])
def test_while_loop_resizes_an_argument(define, each_backend, step, has_history):
    subject = define(
        "x, n", f"{START}loop(lambda i, v: i < n, lambda i, v: [i + 1, {step}], [i, x]); -x"
    )
    static = dy2st.to_static(subject)
    for n in map(paddle.to_tensor, (2, 0, 1)):
        x, y = (paddle.to_tensor([1.0, 2, 5], stop_gradient=not has_history) * 1 for _ in "xy")
        assert (static(x, n).tolist(), x.tolist()) == (subject(y, n).tolist(), y.tolist())

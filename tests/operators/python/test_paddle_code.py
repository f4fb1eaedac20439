import numpy as np
import paddle
import pytest

import dy2st

SQUARES = tuple(np.random.RandomState(0).rand(n, n).astype("float32") for n in (3, 5))


@pytest.mark.parametrize(
    "call",
    [
        "paddle.trapezoid(x), x.cumulative_trapezoid(x[0].cumsum())",
        "paddle.vander(x[0])",
        "paddle.addmm(x[0, :2], x[:, :3].reshape([-1, 3]), x[:3, :2].reshape([3, 2]))",
        "F.embedding(x.argmax(0), x), F.embedding(x.argmax(1), x, padding_idx=1)",
        "paddle.linalg.cholesky((x @ x.T + paddle.eye(len(x)))[:3, :3].reshape([-1, 3]))",
        "paddle.histogramdd(x[:, :2].reshape([-1, 2]).detach(), 2)[0] * x.sum()",
    ],
)
def test_a_function_that_computes_with_sizes_takes_unknown_ones(same, call):
    same(call, x=SQUARES, dynamic=True, grad=True)


def test_its_check_of_sizes_raises_at_run_time(define):
    subject = dy2st.to_static(
        define("x", "paddle.linalg.eigvalsh(x)"), [dy2st.InputSpec([None, 7])]
    )
    assert subject(paddle.eye(7)).tolist() == [1] * 7
    with pytest.raises(ValueError, match="square"):
        subject(paddle.ones([3, 7]))


@pytest.mark.parametrize(("dtype", "dynamic"), [("float32", True), ("float64", False)])
def test_matrix_exp_squares_as_often_as_its_input_needs(same, dtype, dynamic):
    x = SQUARES[0].astype(dtype) - 0.5
    same("paddle.linalg.matrix_exp(x)", x=(x / 9, x, x * 12), dynamic=dynamic)


def test_a_function_that_tests_values_converts():
    layer = paddle.nn.AdaptiveLogSoftmaxWithLoss(4, 6, [2, 4], div_value=2.0)
    labels = [[0, 1, 2, 3, 4, 5], [0, 1, 1, 0, 2, 3], [5, 0, 0, 1, 2, 2]]
    inputs = [(paddle.randn([6, 4]), paddle.to_tensor(one)) for one in labels]
    dy2st.testing.assert_same(layer, inputs, grad=True)


def test_a_refusal_of_paddles_code_does_not_ask_the_user_to_rewrite_it(define):
    subject = dy2st.to_static(
        define("n", call := "paddle.rand(n)"), [dy2st.InputSpec([None], "int64")]
    )
    with pytest.raises(dy2st.ConversionError) as refusal:
        subject(paddle.to_tensor([2, 3]))
    rule, users, paddles, remedy = str(refusal.value).splitlines()
    assert rule.startswith("in Paddle's own code") and "not in yours" in remedy
    assert call in users and paddles.endswith("in Paddle")

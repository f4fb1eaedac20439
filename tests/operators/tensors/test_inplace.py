import numpy as np
import pytest

X = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -6.0]], "float32")


@pytest.mark.parametrize(
    "statement",
    [
        "x.add_(x)",
        "x.scale_(2, 1).clip_(min=0)",
        "x.zero_()",
        "x.fill_(x.max().item())",
        "x.copy_(x * 2)",
        "x.set_value(np.ones([2, 3], 'float32'))",
        "x.masked_fill_(x > 0, 9)",
        "x.fill_diagonal_(7)",
        "x[0].tanh_()",
        "x.data = x * 2",
        "x.data.add_(x)",
        "x.normal_()",
        "x.uniform_()",
        "x.exponential_()",
        "paddle.assign(x * 2, x)",
        "paddle.where_(x > 0, x, -x)",
        "paddle.add(x, x, out=x)",
        "F.relu_(x)",
        "x.clone().zero_()",
        "x.detach().zero_()",
        "x.astype('float32').zero_()",
        "x.cast('float32').zero_()",
        "x.contiguous().zero_()",
        "x.T.contiguous().zero_()",
        "x[:, 1:].contiguous().zero_()",
        "x[1].contiguous().zero_()",
        "paddle.to_tensor(x).zero_()",
    ],
)
def test_a_write_is_seen_by_aliases_and_the_caller(same, statement):
    same(f"alias = x; {statement}; alias + 1", x=X)


@pytest.mark.parametrize("call", ["reshape_([3, 2])", "unsqueeze_(0)", "cast_('int32')", "t_()"])
def test_a_change_of_shape_or_dtype_is_seen_by_aliases(same, call):
    same(f"y = x * 2; alias = y; y.{call}; alias", x=X)


def test_a_shape_follows_the_integer_that_was_overwritten(same):
    same("n = paddle.full([], 2, 'int64'); n.add_(n); y = paddle.ones([n]); y, y.shape[0]", x=X)


def test_stop_gradient_cuts_only_later_uses(same):
    same("y = x * 2; z = y * y; y.stop_gradient = True; z + y * x", x=X, grad=True)

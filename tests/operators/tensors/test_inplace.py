import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import dy2st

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


@pytest.mark.parametrize("start", ["x * 2", "paddle.ones([2, 3])"])
@pytest.mark.parametrize(
    "statement",
    [
        "y.copy_(x * 5)",
        "y.copy_(x.detach())",
        "paddle.assign(x * 5, y)",
        "paddle.assign(x.detach(), y)",
        "paddle.assign(np.ones([2, 3], 'float32'), y)",
        "y.floor_divide_(x.abs())",
        "y = paddle.increment(y.sum(), 2)",
        "y = y.cumprod_().sum()",
    ],
)
def test_a_write_replaces_or_keeps_a_history_as_in_eager(same, start, statement):
    same(f"y = {start}; {statement}; y * x", x=X, grad=True)


def test_increment_keeps_the_history_of_a_tensor_of_unknown_size(same):
    same("y = x + x; paddle.increment(y, 2) * y", x=[1.5], grad=True, dynamic=True)


def test_stop_gradient_cuts_only_later_uses(same):
    same("y = x * 2; z = y * y; y.stop_gradient = True; z + y * x", x=X, grad=True)


@pytest.mark.parametrize(
    "call", ["tanh_(x)", "F.relu_(x)", "paddle.tensor.clip_(x, min=0)", "paddle.cumsum_(x, 0)"]
)
def test_code_that_is_not_converted_writes_too(same, call):
    names = {"__name__": "hidden", "paddle": paddle, "F": F, "tanh_": paddle.tanh_}
    same("change(x); x + 1", x=X, captured={"change": eval(f"lambda x: {call}", names)})


@pytest.mark.parametrize("view", ["y[:]", "y[...]", "y.contiguous()"])
def test_a_view_of_everything_keeps_the_shape_of_an_empty_tensor(same, view):
    same(f"y = x[x[:, 0] > limit]; z = {view}; z.add_(z); y, z", x=X, limit=(0.0, 9.0))


@pytest.mark.parametrize("call", ["nn.initializer.Constant(2.0)(y)", "nn.init.zeros_(y)"])
def test_a_constant_initializer_writes(same, call):
    same(f"y = x * 2; z = y + 1; paddle.{call}; y, z", x=X)


@pytest.mark.parametrize(
    "call",
    [
        "paddle.nn.init.normal_(x)",
        "paddle.nn.init.eye_(x)",
        "paddle.nn.initializer.Assign(np.ones([2, 3], 'float32'))(x)",
        "x.get_tensor()",
        "(x * 2)._share_buffer_to(x)",
        "x.T.is_contiguous()",
        "x.is_contiguous()",
    ],
)
def test_what_needs_a_tensors_memory_is_refused(define, call):
    with pytest.raises(dy2st.ConversionError):
        dy2st.to_static(define("x", call))(paddle.to_tensor(X))


def test_new_memory_is_contiguous(same):
    same("(x.T * 2).is_contiguous(), x.T.contiguous().is_contiguous()", x=X)

import numpy as np
import paddle
import pytest

import dy2st

X = np.linspace(-3, 4, 24, dtype="float32").reshape(2, 3, 4)
IMAGES = tuple(
    np.random.RandomState(0).rand(*s).astype("float32") for s in [(2, 4, 2, 4), (1, 8, 4, 2)]
)


@pytest.mark.parametrize(
    "body",
    [
        "paddle.to_tensor(2**60 + 1), paddle.to_tensor(np.array([0.1])), paddle.to_tensor(0.1)",
        "paddle.to_tensor([n, 1]), paddle.to_tensor([[r], [n]]), paddle.to_tensor(r, 'int32')",
        "paddle.to_tensor([x.sum(), 2.5]), paddle.to_tensor(n > 1), paddle.assign([1.5, 2])",
        "paddle.full([2], 2**60 + 1, 'int64'), paddle.Tensor(np.ones(2)), paddle.is_tensor(n)",
        "(x.astype('float64').clip(0.1, 0.7) - 0.1) * 1e12, paddle.ones([1], 'float64') * 0.1",
        "x.clip(min=r), x.clip(max=n), x.masked_fill(x > 0, r), x.pow(n), x.scale(r, r)",
        "paddle.full([n], r), paddle.full([2], n), paddle.arange(n), paddle.arange(0, n, r)",
        "x.topk(n), x.reshape([n, -1]), x.tile([n]), x.roll(n, 2), x.split([n, -1], 2)",
        "paddle.where(x > 0, r, x), paddle.where(x > 0, n, 0), paddle.linspace(0, r, n)",
        "F.pad(x, [0, n]), F.pad(x, [0, 0, n, 1]), F.pad(x, [0, n], mode='reflect')",
        "x.triu(n), x.tril(diagonal=-n), x.repeat_interleave(n, 1), x.narrow(2, n, 1)",
        "F.interpolate(x[None], size=[n, 5]), F.adaptive_avg_pool2d(x[None], [n, 1])",
        "x.view([6, 4]), x.view(n, -1), x.view_as(x.T), x.unfold(2, 2, 1), paddle.tolist(x[0, 0])",
        "[(y, y.dtype) for y in (x.equal_all(x), *x.argmax(0).unique(return_counts=True))]",
        "[(y, y.dtype) for y in (x.any(), i.exp(), i[None].bincount())]",
        "x.index_put([i[None] - 1], x.sum()), x.index_fill(i[None], 1, 9.0)",
        "y = paddle.linalg.slogdet(x[:, :, :3] + paddle.eye(3)); y, list(y.shape)",
        "y = x.astype('int64'); paddle.gcd(y * 6, y + n), paddle.lcm(y, y + 1)",
    ],
)
def test_functions_take_run_time_numbers_and_exact_constants(same, body):
    same("n, r = i.item(), f.item(); " + body, x=X, i=(1, 2), f=np.array(0.3))


@pytest.mark.parametrize(
    "call",
    [
        "x.cumsum()",
        "paddle.fft.rfft(x).abs()",
        "F.pixel_shuffle(x, 2)",
        "F.local_response_norm(x, 3)",
        "F.cosine_similarity(x, x * x)",
        "F.layer_norm(x, x.shape[2:])",
        "F.avg_pool2d(x, x.shape[2:])",
        "F.max_pool1d(x[0], x.shape[3])",
        "paddle.linalg.cov(x[0, 0])",
        "paddle.where(x[:1] > 0.5, x, x[0, 0])",
        "x.take_along_axis(x[:1].argsort(), -1)",
        "paddle.take(x, paddle.to_tensor([-4, 3, 999]), 'clip')",
        "x.take(paddle.to_tensor([[-4, 3, 999]], 'int32'), mode='clip')",
        "x.take(paddle.to_tensor([-4, 3, 999]), 'wrap')",
        "x.masked_scatter(x > 0.5, x * 2)",
        "x.tensor_split(3, 1)[-1]",
        "paddle.signbit(x - 0.5)",
        "paddle.isin(x, x[0, 0])",
        "x[:1].squeeze(0)",
        "F.prelu(x - 0.5, x[0, :, 0, 0]) + F.prelu(-x, x[0, 0, 0, :1], 'NHWC')",
        "paddle.increment(x[0, 0, 0, :1], 2.0)",
        "x.flatten()[: x.shape.numel() // 2]",
    ],
)
def test_an_unknown_dimension_is_never_taken_for_minus_one(same, call):
    same(f"y = {call}; y, list(y.shape)", x=IMAGES, dynamic=True)


@pytest.mark.parametrize(
    "call",
    [
        "one @ x",
        "x @ one",
        "paddle.matmul(x[:, None], one, transpose_y=True)",
        "paddle.atan2(one, x)",
        "x.atan2(one)",
        "one[None] @ x",
        "paddle.matmul(x=one[None], y=x)",
        "paddle.linalg.solve(one, x)",
        "paddle.linalg.solve(x * 0 + one, x[:, 0])",
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_traced_shape_shows_the_broadcast_of_a_batch_axis(same, call, dynamic):
    body = f"one = paddle.eye(3)[None] + 1; y = {call}; y, list(y.shape)"
    same(body, x=np.arange(45, dtype="float32").reshape(5, 3, 3), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "calls",
    [
        "paddle.exp(x=x), paddle.log1p(input=i), paddle.any(input=x > 0, dim=1)",
        "paddle.maximum(other=x[:1], input=x), paddle.multiply(x, y=x), paddle.sum(x=i, axis=0)",
        "paddle.roll(x=x, shifts=1), paddle.triu(input=x), paddle.expand_as(x=x[:1], y=x)",
        "paddle.matmul(x=x[:1], y=x, transpose_y=True), paddle.bmm(input=x, mat2=x.mT)",
    ],
)
def test_an_op_takes_its_operands_by_keyword(same, calls, dynamic):
    same(f"[(y, y.dtype, list(y.shape)) for y in ({calls})]", x=X, i=[1, 2], dynamic=dynamic)


def test_each_operand_may_need_an_unknown_size_of_its_own(define):
    subject = define("a, b, c", "paddle.linalg.multi_dot([a, b, c])")
    static = dy2st.to_static(subject, [dy2st.InputSpec([None, n]) for n in (5, 7, 2)])
    rows = [[paddle.randn(shape) for shape in ([n, 5], [5, 7], [7, 2])] for n in (3, 4)]
    dy2st.testing.assert_same(static, list(map(tuple, rows)), grad=True)


def test_a_solve_whose_rank_would_change_is_refused():
    def solve(a):
        return paddle.linalg.solve(a, paddle.ones([3, 3]))

    converted = dy2st.to_static(solve, dynamic_shapes={"a": {0: dy2st.Dim("batch")}})
    five, three = paddle.eye(3).tile([5, 1, 1]), paddle.eye(3).tile([3, 1, 1])
    assert converted(five).shape == solve(five).shape
    assert solve(three).ndim == 2
    with pytest.raises(dy2st.ConversionError, match="another rank"):
        converted(three)


def test_padding_by_run_time_sizes_leaves_the_other_dimensions_known(same):
    same("y = F.pad(x[None], [0, i.item(), 1, 1]); ['a'] * y.shape[1], y", x=X, i=(0, 2))


def test_a_squeeze_whose_rank_would_change_is_refused(define):
    subject = dy2st.to_static(define("x", "x.squeeze()"), [paddle.static.InputSpec([None, 1, 2])])
    assert subject(paddle.ones([3, 1, 2])).shape == [3, 2]
    with pytest.raises(dy2st.ConversionError, match="another rank"):
        subject(paddle.ones([1, 1, 2]))


@pytest.mark.parametrize("body", ["x.data_ptr()", "F.max_pool1d(x[None], 2, x.shape[0])"])
def test_what_only_static_mode_cannot_do_is_refused(define, body):
    subject = dy2st.to_static(define("x", body), [paddle.static.InputSpec([None, 4])])
    with pytest.raises(dy2st.ConversionError, match=r"subject_\d+\.py:2"):
        subject(paddle.ones([2, 4]))


@pytest.mark.parametrize("body", ["x.reshape([5])", "x @ x", "x + x.astype('int64')"])
def test_an_error_that_eager_has_too_keeps_its_type(define, body):
    subject, x = define("x", body), paddle.to_tensor(X)
    with pytest.raises((ValueError, TypeError)) as expected:
        subject(x)
    with pytest.raises(expected.type):
        dy2st.to_static(subject)(x)


@pytest.mark.parametrize(
    "body",
    [
        "D.Normal([0.0, 1.0], [1.0, 2.0]).log_prob(x), D.Bernoulli(probs=0.3).mean",
        "D.Uniform(np.zeros(2), 3.0).entropy(), D.Categorical([0.2, 0.8]).entropy()",
        "D.Normal(x[0].item(), 1.0).log_prob(x), D.Uniform([0.0, 0.1], x[1].item()).entropy()",
        "y = paddle.tensor.create_tensor('float32'); paddle.assign(x * 2, y); y, x",
    ],
)
def test_a_created_tensor_takes_what_is_assigned_to_it(same, body):
    same(body, x=np.array([0.5, 2.0], "float32"), captured={"D": paddle.distribution})


@pytest.mark.parametrize(
    "call",
    [
        "paddle.linalg.householder_product(x[0].T, x[1, 0, :2])",
        "paddle.linalg.householder_product(x.mT * (1 + 2j), x[:, 0, :2] * 1j)",
        "paddle.linalg.ormqr(x[0].T, x[1, 0, :3], x[1].T[:3], transpose=False)",
    ],
)
def test_reflections_conjugate_and_overwrite_their_argument_as_in_eager(same, call):
    same(call, x=X / 4)


def test_a_mask_of_a_tensor_that_has_a_gradient_can_be_broadcast():
    def masks(x):
        tests = x.isnan(), x.astype("bool"), ~x.isclose(x)
        return [y for one in tests for y in (one.expand([2, 3]), one.tile([2]), one.expand_as(x))]

    x = paddle.to_tensor([0.0, 1.0, np.nan], stop_gradient=False)
    assert [y.tolist() for y in dy2st.to_static(masks)(x)] == [y.tolist() for y in masks(x)]


def test_group_norm_without_a_weight_has_eagers_gradient(same, each_backend):
    same("F.group_norm(x, 2)", x=IMAGES[0], grad=True)


def test_a_sparse_embedding_warns_that_its_gradient_is_dense():
    table = dy2st.to_static(paddle.nn.Embedding(3, 2, sparse=True))
    with pytest.warns(UserWarning, match="dense gradient"):
        table(paddle.to_tensor([1]))

import subprocess
import sys

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st import ConversionError, InputSpec


class Refiner(nn.Layer):
    def __init__(self):
        super().__init__()
        self.step, self.norm = nn.Linear(3, 3), nn.BatchNorm1D(3)
        self.register_buffer("order", paddle.to_tensor([2, 0, 1]))
        self.eval()

    def forward(self, x, steps):
        seen = [x]
        for _ in range(steps):
            x = self.norm(self.step(x)).index_select(self.order, 1)
            if x.mean() > 0:
                x = -x
            seen.append(x)
        return {"last": x, "all": paddle.stack(seen)}


def through_jit_load(prefix):
    loaded = paddle.jit.load(str(prefix))
    return lambda *args: paddle.utils.flatten(loaded(*args))


def through_inference(prefix):
    config = paddle.inference.Config(f"{prefix}.json", f"{prefix}.pdiparams")
    config.disable_glog_info()
    predictor = paddle.inference.create_predictor(config)
    return lambda *args: predictor.run([arg.clone() for arg in args])


def through_load(prefix):
    loaded = dy2st.load(prefix)
    return lambda *args: paddle.utils.flatten(loaded(*args))


@pytest.fixture(params=[through_jit_load, through_inference, through_load])
def saved(request, tmp_path):
    def saved(subject, spec):
        dy2st.save(subject, tmp_path / "model", spec)
        return request.param(tmp_path / "model")

    return saved


def assert_close(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got.numpy(), want.numpy(), 1e-5, 1e-5, strict=True)


def test_loops_branches_lists_and_weights_survive(saved):
    layer = Refiner()
    run = saved(layer, [InputSpec([None, 3]), InputSpec([], "int64")])
    for rows, steps in [(2, 3), (5, 0), (1, 1)]:
        args = paddle.randn([rows, 3]), paddle.to_tensor(steps)
        assert_close(run(*args), layer(*args).values())


def test_a_function_without_weights_may_ignore_an_input_and_repeat_another(saved):
    def pick(unused, x):
        y = x + 1
        return x, y, y, paddle.ones([2])

    args = paddle.zeros([1]), paddle.randn([2])
    assert_close(saved(pick, args)(*args), pick(*args))


def test_constants_keep_every_bit(saved):
    def offset(n, x):
        table = paddle.to_tensor(np.array([0.1, np.inf, np.nan]))
        return n + paddle.to_tensor([2**62 + 1, -(2**53) - 1]), x + table, x.clip(max=float("inf"))

    args = paddle.to_tensor(1), paddle.zeros([3], "float64")
    for got, want in zip(saved(offset, args)(*args), offset(*args), strict=True):
        np.testing.assert_array_equal(got.numpy(), want.numpy())


def test_an_attribute_may_be_nan(saved):
    def blank_out(x):
        return x.masked_fill(x > 0, float("nan"))

    x = paddle.to_tensor([-1.0, 1.0])
    assert_close(saved(blank_out, [x])(x), [blank_out(x)])


def test_a_write_to_an_argument_or_a_weight_does_not_reach_the_next_call(saved):
    table = paddle.zeros([2])

    def mark(x):
        y = table.clone()
        y[0] += x[0]
        return y

    x = paddle.ones([2])
    run = saved(mark, [x])
    assert_close([*run(x), *run(x)], [mark(x), mark(x)])


def test_a_raise_fails_only_the_call_that_reaches_it(saved):
    def root(x):
        if x.min() < 0:
            raise ValueError("negative")
        return x.sqrt()

    run, x = saved(root, [InputSpec([2])]), paddle.to_tensor([4.0, 9.0])
    with pytest.raises(ValueError):
        run(-x)
    assert_close(run(x), [root(x)])


def test_a_raise_comes_before_the_loop_that_it_guards(saved):
    def count_down(n):
        assert n >= 0
        while n != 0:
            n = n - 1
        return n

    with pytest.raises(ValueError):
        saved(count_down, [InputSpec([], "int64")])(paddle.to_tensor(-1))


def float_carried_by_a_loop(x):
    scale = paddle.ones([])
    while x.max() / scale > 1:
        scale = scale * 2
    return x / scale


def outer_value_squared_in_a_branch(x):
    y = x @ x
    if x.mean() > 0:
        z = y.square().cumsum().mean()
    else:
        z = y.abs().cumsum().mean()
    return y.sum() + z


def value_divided_and_read_again(x):
    y = x @ x
    return (y / x).sum() + y.cumsum().sum()


def cast_and_read_again(x):
    whole, wide = x.astype("int32"), x.astype("float64")
    return (
        (whole * whole + 1).astype("float64")
        + (whole + whole).astype("float64")
        + wide * wide
        + wide
    )


def fusable_in_other_dtypes(x):
    whole, wide = x.astype("int64"), x.astype("float64")
    gaps = (whole - whole.sum()) * 4 + (whole - whole.T).abs() + (whole @ whole) * 2
    return gaps.astype("float64") + (wide - wide.T).clip(0, 1) + wide.T.unsqueeze(0)


def written_with_its_own_rows(x):
    y = x + 1
    return paddle.scatter(y, paddle.to_tensor([1, 0]), y)


def elements_without_dimensions(x):
    return paddle.maximum(x[0, 0], x[1, 1])


def several_appends_in_one_iteration(x):
    rows = [x]
    while len(rows) < x.max():
        rows += [x + 1, x - 1]
    return paddle.concat(rows)


@pytest.mark.parametrize(
    "subject",
    [
        float_carried_by_a_loop,
        outer_value_squared_in_a_branch,
        value_divided_and_read_again,
        cast_and_read_again,
        fusable_in_other_dtypes,
        written_with_its_own_rows,
        elements_without_dimensions,
        several_appends_in_one_iteration,
    ],
)
def test_programs_survive_paddles_own_passes(saved, subject):
    x = paddle.to_tensor([[1.0, 2.0], [3.0, 7.0]])
    assert_close(saved(subject, [x])(x), [subject(x)])


def constant_through_two_branches(x):
    y = paddle.ones([2, 2], "int64") if x.sum() > 0 else x.astype("int64").cumsum(0)
    z = y if x.max() > 0 else x.astype("int64").cumsum(1)
    return z * x.astype("int64")


def constant_from_a_loop(x):
    y = x.astype("int64")
    while x.sum() > 5:
        x, y = x / 2, paddle.ones([2, 2], "int64")
    z = y if x.max() > 0 else x.astype("int64").cumsum(1)
    return z * (x * 9).astype("int64")


def constant_in_half_precision(x):
    y = paddle.ones([2, 2], "float16") if x.sum() > 0 else x.cumsum(0).astype("float16")
    return y.astype("float32")


def product_with_a_bias(x):
    return x @ x.T.tanh() + paddle.to_tensor([1.0, 2.0])


@pytest.mark.parametrize(
    "subject",
    [
        constant_through_two_branches,
        constant_from_a_loop,
        constant_in_half_precision,
        product_with_a_bias,
    ],
)
def test_one_run_leaves_nothing_to_the_next(saved, subject):
    x = paddle.to_tensor([[1.0, 2.0], [3.0, 7.0]])
    run = saved(subject, [x])
    for one in (x, x + 2, x - 1):
        assert_close(run(one), [subject(one)])


@pytest.mark.parametrize(
    "draw",
    [
        paddle.bernoulli,
        paddle.poisson,
        paddle.nn.functional.gumbel_softmax,
        lambda chances: paddle.multinomial(chances, 64, True),
        lambda chances: chances.exponential_(),
    ],
)
def test_each_run_draws_anew_from_constant_chances(saved, draw):
    x = paddle.zeros([64])
    run = saved(lambda x: x + draw(paddle.full([64], 0.5)).astype("float32"), [x])
    first, second = (np.array(run(x)) for _ in range(2))
    assert (first != second).any()


@pytest.mark.parametrize(
    "tail", [lambda y: y * 2 * 5, lambda y: y.tanh().sigmoid()], ids=["scales", "activations"]
)
def test_a_linear_layer_keeps_all_that_follows_it(saved, tail):
    layer, x = nn.Linear(2, 2), paddle.to_tensor([[1.0, 2.0], [3.0, 7.0]])
    assert_close(saved(lambda x: tail(layer(x)), [x])(x), [tail(layer(x))])


def test_save_warns_of_weights_that_onednn_would_keep(tmp_path):
    def correlate(x):
        return paddle.nn.functional.conv2d(x, x[:1])

    with pytest.warns(UserWarning, match=r"test_paddle_format.py:\d+: .*disable_mkldnn"):
        dy2st.save(correlate, tmp_path / "model", [paddle.ones([2, 1, 3, 3])])


class Switched(nn.Linear):
    def __init__(self, is_on):
        super().__init__(2, 2)
        self.register_buffer("is_on", paddle.to_tensor([is_on]))

    def forward(self, x):
        assert self.weight.abs().max() < 100
        while x.sum() > 1:
            x = x / 2
            if self.is_on:
                x = x - super().forward(x).abs()
        return super().forward(x) if self.is_on else x


@pytest.mark.parametrize("is_on", [False, True])
@pytest.mark.parametrize("rows", [None, 3])
def test_a_test_may_read_weights_alone(saved, is_on, rows):
    net, x = Switched(is_on), paddle.ones([3, 2])
    assert_close(saved(net, [InputSpec([rows, 2])])(x), [net(x)])


def test_an_empty_tensor_leaves_a_branch_with_its_shape(saved):
    def above(x, limit):
        kept = x[x[:, 0] > limit]
        return kept * 2 if limit > 0 else kept.abs()

    run = saved(above, [InputSpec([None, 2], "float64"), InputSpec([], "float64")])
    x = paddle.rand([3, 2], "float64")  # oneDNN, which takes float32, fails on an empty tensor.
    for limit in paddle.to_tensor([-1.0, 0.5, 2.0], "float64"):
        assert_close(run(x, limit), [above(x, limit)])


def test_the_files_need_no_dy2st(tmp_path):
    layer, args = Refiner(), (paddle.ones([1, 3]), paddle.to_tensor(2))
    dy2st.save(layer, tmp_path / "model", args)
    script = (
        "import sys; sys.modules['dy2st'] = None; import paddle; model = paddle.jit.load('model');"
        "print(*model(paddle.ones([1, 3]), paddle.to_tensor(2))[0][0].tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    last = [float(word) for word in printed.splitlines()[-1].split()]
    np.testing.assert_allclose(last, layer(*args)["last"][0].numpy(), atol=1e-5)


def test_the_files_hold_no_path_and_are_the_same_each_time(tmp_path):
    layer, args = Refiner(), (paddle.ones([1, 3]), paddle.to_tensor(2))
    for name in "ab":
        dy2st.save(layer, tmp_path / name, args)
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()
    assert __file__ not in (tmp_path / "a.json").read_text()


def test_a_failed_save_leaves_the_older_files(tmp_path):
    def mixed(x):
        return x if x.sum() > 0 else "text"

    dy2st.save(nn.Linear(2, 2), tmp_path / "model", [InputSpec([2])])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ConversionError):
        dy2st.save(mixed, tmp_path / "model", [InputSpec([2])])
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert sorted(path.name for path in before) == ["model.json", "model.pdiparams"]


def test_a_path_must_end_in_a_prefix(tmp_path):
    with pytest.raises(ValueError, match="prefix"):
        dy2st.save(nn.ReLU(), f"{tmp_path}/", [InputSpec([2])])

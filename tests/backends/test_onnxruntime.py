import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from paddle import nn

import dy2st
from dy2st.backends.onnxruntime import session as onnx_session


def convert(subject, **options):
    return dy2st.to_static(subject, backend="onnxruntime", **options)


def assert_close(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_allclose(got.numpy(), want.numpy(), 1e-5, 1e-5)


def halve(x):
    while x.abs().max() > 1:
        x = x / 2
    return x


@pytest.mark.parametrize("size", [3, 200])
def test_strided_inputs_are_read_whether_copied_or_viewed(size):
    x = (paddle.randn([size, size]) * 9).T
    assert_close(convert(halve)(x), halve(x))


def test_results_own_their_memory_and_outlive_the_function():
    def parts(x):
        return x.reshape([-1]) * 1, halve(x.clone()), paddle.ones([2]), x[:0]

    static, x = convert(parts), paddle.zeros([200, 200])
    for result in static(x):
        result.add_(paddle.ones([]))
    again = static(x)
    del static
    gc.collect()
    for got, want in zip([x, *again], [paddle.zeros([200, 200]), *parts(x)], strict=True):
        assert_close(got, want)


def test_updated_weights_are_seen():
    layer, x = nn.Linear(3, 3), paddle.randn([2, 3])
    static = convert(lambda x: layer(x))
    optimizer = paddle.optimizer.SGD(0.5, parameters=layer.parameters())

    def step():
        layer(x).sum().backward()
        optimizer.step()

    def replace():
        layer.weight = layer.create_parameter([3, 3])

    for update in (step, lambda: layer.bias.set_value(paddle.randn([3])), replace, step):
        static(x)
        update()
        assert_close(static(x), layer(x))


def test_frozen_parameters_keep_their_values_until_they_are_replaced():
    layer, x = nn.Linear(3, 3), paddle.randn([2, 3])
    static = convert(lambda x: layer(x), freeze_params=True)
    before = layer(x)
    assert_close(static(x), before)
    layer.bias.set_value(paddle.randn([3]))
    assert_close(static(x), before)
    layer.weight = layer.create_parameter([3, 3])
    assert_close(static(x), layer(x))


def test_state_advances_beside_frozen_parameters():
    class Counter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.total = self.create_parameter([1], is_bias=True)
            self.total.stop_gradient = True
            self.register_buffer("calls", paddle.zeros([1]))

        def forward(self, x):
            self.total.add_(x)
            self.calls += 1
            return self.total * self.calls

    static = convert(Counter(), freeze_params=True)
    assert [static(paddle.ones([1])).item() for _ in range(3)] == [1, 4, 9]


def test_backpropagating_is_an_error_that_names_the_backend():
    layer, x = nn.Linear(3, 3), paddle.randn([2, 3])
    static = convert(lambda x: (layer(x), layer(x).argmax()))
    y, index = static(x)
    assert index.stop_gradient
    with pytest.raises(Exception, match=r'cannot backpropagate .*backend="onnxruntime"'):
        y.sum().backward()
    with paddle.no_grad():
        assert static(x)[0].stop_gradient


def test_print_and_raise_happen_in_order_on_the_path_taken(capsys):
    def countdown(n):
        while n != 0:
            print("at", int(n))
            if n < 0:
                raise KeyError(f"passed zero at {int(n)}")
            n = n - 2
        return n

    static = convert(countdown)
    assert static(paddle.to_tensor(4)).item() == 0
    with pytest.raises(KeyError, match="passed zero at -1"):
        static(paddle.to_tensor(1))
    assert capsys.readouterr().out.splitlines() == ["at 4", "at 2", "at 1", "at -1"]


def test_a_failing_kernel_names_the_users_line():
    def pick(x, index):
        while x.sum() < 9:
            x = x + paddle.gather(x, index)
        return x

    static, x = convert(pick), paddle.ones([2])
    with pytest.raises(IndexError, match=r"test_onnxruntime.py:\d+ +x = x \+ paddle.gather"):
        static(x, paddle.to_tensor([0, 5]))
    assert static(x, paddle.to_tensor([0, 1])).tolist() == [8, 8]


def test_a_check_that_the_lowering_adds_raises_its_own_type():
    with pytest.raises(ValueError, match=r"^the matrix is singular\n  test_onnxruntime.py:\d+"):
        convert(lambda x: paddle.linalg.inv(x))(paddle.zeros([2, 2]))


def test_writes_before_a_raise_land_and_what_follows_it_does_not_run():
    def settle(x, n):
        x[0] = 7
        assert n >= 0, "negative"
        while n != 0:
            n = n - 1
        x[1] = 8
        return n

    x = paddle.zeros([2])
    with pytest.raises(AssertionError, match="negative"):
        convert(settle)(x, paddle.to_tensor(-1))
    assert x.tolist() == [7, 0]


def test_threads_share_one_function():
    static, inputs = convert(halve), [paddle.randn([50]) * n for n in range(1, 41)]
    static(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        for got, x in zip(pool.map(static, inputs), inputs, strict=True):
            assert_close(got, halve(x))


def test_weights_too_large_for_one_message_are_frozen_too(monkeypatch):
    monkeypatch.setattr(onnx_session, "INLINE_BYTES", 2000)
    layer, x = nn.Linear(40, 40), paddle.randn([2, 40])
    assert_close(convert(lambda x: layer(x), freeze_params=True)(x), layer(x))


@pytest.mark.parametrize(("setting", "threads"), [("1", 1), ("3", 3), ("2,1", 2), ("", 0)])
def test_sessions_follow_omp_num_threads(tmp_path, monkeypatch, setting, threads):
    dy2st.export_onnx(nn.ReLU(), tmp_path / "relu.onnx", [dy2st.InputSpec([1])], verify=False)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    session = onnx_session.open_session(tmp_path / "relu.onnx")
    assert session.get_session_options().intra_op_num_threads == threads


def test_a_missing_runtime_is_named_with_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r"`onnxruntime`.*dy2st\[onnx\]"):
        convert(halve)(paddle.ones([1]))


@pytest.mark.parametrize(("given", "made"), [("bfloat16", "float32"), ("float32", "bfloat16")])
def test_bfloat16_at_the_edge_is_refused_with_its_line(given, made):
    with pytest.raises(dy2st.ConversionError, match=r"bfloat16 tensors.*\n +test_onnxruntime.py"):
        convert(lambda x: x.astype(made))(paddle.ones([1]).astype(given))

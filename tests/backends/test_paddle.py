import gc
import multiprocessing
import os
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest

import dy2st
from dy2st.testing import assert_same

tensor = paddle.to_tensor


def halve(x):
    while x.sum() > 1:
        x = x / 4 if x.max() > 3 else x / 2
    return x


def test_a_kernel_that_fails_deep_in_control_flow_names_its_line(capfd):
    def pick(x, n):
        for i in range(n):
            if i > 0:
                x = x + x[i * 7]
        return x

    static, x = dy2st.to_static(pick), paddle.ones([4])
    with pytest.raises(IndexError, match=r"test_paddle.py:\d+  x = x \+ x\[i \* 7\]") as failure:
        static(x, tensor(2))
    assert "C++" not in str(failure.value)
    assert "EnforceNotMet" not in capfd.readouterr().err
    assert static(x, tensor(1)).tolist() == [1, 1, 1, 1]


def test_a_failed_call_leaves_nothing_in_the_lists_of_the_next():
    def collect(x, n):
        items = [x]
        for i in range(n):
            items.append(x * i)
            if i == 3:
                raise ValueError("too many")
        return paddle.stack(items)

    assert_same(collect, [(paddle.ones([2]), tensor(n)) for n in (5, 1, 5, 2)])


def test_a_run_leaves_paddles_flags_as_they_were():
    names = ["pir_apply_inplace_pass", "eager_delete_tensor_gb", "call_stack_level"]
    before = paddle.get_flags([f"FLAGS_{name}" for name in names])
    dy2st.to_static(halve)(paddle.ones([3]))
    assert paddle.get_flags(list(before)) == before


def test_strided_inputs_are_read_by_value():
    grid = paddle.arange(12.0).reshape([3, 4])
    static = dy2st.to_static(halve)
    for view in grid.T, grid[:, ::2], grid[1:], grid[:, 1]:
        np.testing.assert_array_equal(static(view), halve(view))


def test_threads_get_their_own_results():
    static = dy2st.to_static(halve)
    inputs = [paddle.full([3], float(n)) for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(static, inputs))
    assert [y.tolist() for y in results] == [halve(x).tolist() for x in inputs]


def test_a_program_can_be_called_from_its_own_print(monkeypatch):
    def report(x):
        y = x * 2
        if x.sum() > 2:
            print(y)
        return y + 1

    static, inner = dy2st.to_static(report), []

    class Output:
        def write(self, text):
            inner.append(static(tensor([1.0])).item())

    static(tensor([0.0]))
    monkeypatch.setattr("sys.stdout", Output())
    assert static(tensor([5.0])).item() == 11
    assert set(inner) == {3}


def test_dropping_programs_frees_them_and_spares_the_others():
    kept, x = dy2st.to_static(halve), tensor([9.0, 2.0])
    programs = []
    for _ in range(40):
        static = dy2st.to_static(halve)
        assert static(x).tolist() == kept(x).tolist() == halve(x).tolist()
        programs.append(weakref.ref(static.main_program))
        del static
    gc.collect()
    assert any(program() is None for program in programs)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_and_drops_programs():
    static, x = dy2st.to_static(halve), tensor([9.0, 2.0])
    expected = static(x).tolist()

    def work():
        for _ in range(4):
            assert static(x).tolist() == dy2st.to_static(halve)(x).tolist() == expected
            gc.collect()

    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_ctrl_c_stops_an_endless_loop():
    def spin(x):
        while x > 0:
            x = x + 0
        return x

    static = dy2st.to_static(spin)
    static(tensor(0))
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        static(tensor(1))
    assert static(tensor(-1)).item() == -1


@pytest.mark.parametrize("most_loops", [0, 99])
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_empty_tensors_keep_their_shape_in_loops_branches_and_lists(dtype, most_loops, monkeypatch):
    monkeypatch.setattr("dy2st.backends.paddle.empties._MOST_LOOPS", most_loops)

    def shrink(x, n):
        parts = [x]
        for i in range(n):
            x = x[1:] if i % 2 == 0 else x[2:]
            parts.append(x)
        return x, parts[n], paddle.concat(parts)

    assert_same(shrink, [(paddle.ones([3, 2], dtype), tensor(n)) for n in (2, 0, 1, 4)])


def test_residuals_of_unlike_and_changing_sizes_share_a_tape():
    def shrink(x, n):
        total = x.sum()
        for i in range(n):
            for _ in range(i):
                total = total + (x[::2].sin() * x[:1].exp()).sum()
            x = x[1:].cos() * x[:-1].tanh()
        return total + x.sum()

    x = tensor(np.linspace(-1, 1, 12).reshape(6, 2), stop_gradient=False)
    assert_same(shrink, [(x, tensor(n)) for n in (3, 0, 1, 5)], grad=True)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float64", "complex64"])
def test_loops_and_lists_hold_any_dtype(dtype):
    def repeat(x, n):
        items, y = [x], x
        for _ in range(n):
            y = y.flip(0) if dtype == "float64" else paddle.concat([y[1:], y[:1]])
            items.append(y)
        return x, paddle.stack(items)

    assert_same(repeat, [(tensor([1, 0, 3]).astype(dtype), tensor(n)) for n in (0, 2)])


def test_a_kernel_that_reads_its_own_result_starts_afresh():
    def put(x, i):
        return paddle.index_put(x, (i,), paddle.zeros([1])) * 2

    assert_same(put, [(paddle.rand([3]), tensor([i])) for i in range(3)])


def test_appending_and_writing_in_a_loop_copy_nothing():
    def fill(x, n):
        items, out = [x], paddle.zeros([8])
        for i in range(n):
            if x.sum() > i:
                items.append(x)
                out[2:4] = x
        return paddle.stack(items), out

    static = dy2st.to_static(fill)
    static(paddle.ones([2]), tensor(3))
    loop = str(static.main_program).partition("pd_op.while")[2].rpartition("cf.yield")[0]
    assert "array_write_" in loop
    assert "assign" not in loop


def test_a_long_run_of_branches_is_split_without_changing_it():
    def steps(x):
        for i in range(45):
            x = x - 1 if x.sum() > i % 7 else x * 0.5 + i
        return x

    assert_same(steps, [(paddle.rand([4]) * scale,) for scale in (1, 30)])


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: paddle.nn.Conv2D(4, 4, 5, padding=2, groups=4), [2, 4, 9, 8]),
        (lambda: paddle.nn.Conv2D(4, 6, 5, padding=[0, 1, 2, 3]), [2, 4, 9, 8]),
        (lambda: paddle.nn.Conv2D(4, 6, (5, 3), padding=(2, 1)), [1, 4, 9, 8]),
        (lambda: paddle.nn.TransformerEncoderLayer(64, 2, 256), [1, 32, 64]),
        (lambda: paddle.nn.BatchNorm2D(4), [2, 4, 3, 3]),
    ],
)
def test_layers_give_the_bits_that_eager_gives(make, shape):
    layer = make()
    layer.eval()
    static = dy2st.to_static(layer.forward)
    with paddle.no_grad():
        for x in paddle.randn(shape), paddle.randn(shape):
            np.testing.assert_array_equal(static(x), layer(x))


def test_paddle_inference_still_starts_after_a_program_that_calls_python(tmp_path):
    x = tensor([9.0])
    dy2st.to_static(halve)(x)
    dy2st.save(halve, tmp_path / "model", [x])
    config = paddle.inference.Config(str(tmp_path / "model.json"), "")
    [y] = paddle.inference.create_predictor(config).run([x.clone()])
    assert y.tolist() == halve(x).tolist()

"""A compiled program among threads, signals, forks, devices and logs."""

import ctypes
import gc
import logging
import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import paddle
import pytest

import dy2st
from dy2st.backends.native.emit import program
from dy2st.backends.native.runtime import launcher
from dy2st.backends.native.target import Library
from dy2st.bridge import buffers

tensor = paddle.to_tensor


def churn(x, n):
    while n != 0:
        x = (x.cumsum(0) + 1).sin()
        n = n - 1
    return x


@pytest.fixture(scope="module")
def static():
    static = dy2st.to_static(churn, backend="native")
    static(paddle.ones([300]), tensor(1))
    return static


def test_threads_share_no_scratch_memory(static):
    calls = [(paddle.randn([300]), tensor(2000 + n)) for n in range(16)]
    expected = [static(*call).tolist() for call in calls]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda call: static(*call).tolist(), calls)) == expected


def test_another_thread_runs_during_an_endless_loop_and_can_interrupt_it(static):
    main, x, endless = threading.main_thread().ident, paddle.ones([300]), tensor(-1)
    threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        static(x, endless)
    assert static(x, tensor(0)).tolist() == x.tolist()


@pytest.mark.parametrize("shape", [[], [64]])
def test_a_costlier_iteration_looks_for_signals_more_often(monkeypatch, shape):
    polls = []
    poll = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: polls.append(None) or 0)
    own = {"PyErr_CheckSignals": ctypes.cast(poll, ctypes.c_void_p).value}
    monkeypatch.setattr(
        launcher, "Library", lambda code, entry, imports: Library(code, entry, imports | own)
    )
    monkeypatch.setattr(program, "_WORK_BETWEEN_POLLS", 1 << 20)

    def count_polls(step):
        def iterate(x, n):
            for _ in range(n):
                x = step(step(step(step(x))))
            return x

        polls.clear()
        dy2st.to_static(iterate, backend="native")(paddle.ones(shape), tensor(50_000))
        return len(polls)

    assert count_polls(paddle.sin) > 2 * count_polls(lambda x: x * x) > 0


def test_threads_compile_side_by_side():
    def scaled(n):
        return dy2st.to_static(lambda x: x * n, backend="native")(paddle.ones([2])).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scaled, range(8))) == [[n, n] for n in range(8)]


def test_a_forked_child_runs_and_compiles(static):
    x, context = paddle.ones([300]), multiprocessing.get_context("fork")
    expected, results = static(x, tensor(3)).tolist(), context.SimpleQueue()

    def child():
        fresh = dy2st.to_static(churn, backend="native")
        results.put([one(x, tensor(3)).tolist() for one in (static, fresh)])

    process = context.Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert results.get() == [expected, expected]


def test_a_program_outlives_the_others():
    programs = [dy2st.to_static(lambda x, n=n: x + n, backend="native") for n in range(4)]
    x = paddle.zeros([2])
    assert [static(x).tolist() for static in programs] == [[n, n] for n in range(4)]
    del programs[:3]
    gc.collect()
    assert programs[0](x).tolist() == [3, 3]


def test_tensors_on_another_device_go_to_the_default_backend_with_one_warning(monkeypatch):
    monkeypatch.setattr(buffers, "has_other_devices", lambda: True)
    static, x = dy2st.to_static(lambda x: x * 2, backend="native"), paddle.ones([2])
    assert static(x).tolist() == [2, 2]
    monkeypatch.setattr(buffers, "is_all_on_cpu", lambda _: False)
    with pytest.warns(UserWarning, match="CPU alone") as caught:
        assert [static(x).tolist() for _ in range(3)] == [[2, 2]] * 3
    assert len(caught) == 1


def test_the_log_shows_each_stage(caplog):
    with caplog.at_level(logging.DEBUG, "dy2st.native"):
        dy2st.to_static(lambda x: (x * 2 + 1).exp().cumsum(0) * 3, backend="native")(
            paddle.ones([9])
        )
    lowered, fused, _, module = (record.getMessage() for record in caplog.records)
    assert lowered.count("array.map") >= 4
    assert fused.count("array.kernel") == 2
    assert 'define ptr @"run"' in module

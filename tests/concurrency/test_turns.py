"""Traces and runs beside other threads' calls and forks. None waits for ever on a lock of ours."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import paddle
import pytest

import dy2st
from dy2st.concurrency import turns
from tests.concurrency import interrupts
from tests.concurrency.meeting import PATIENCE, Meeting
from tests.samples import tensor

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def halve(x):
    while x.max() > 1:
        x = x / 2
    return x


def first_call(backend=None):
    return dy2st.to_static(halve, backend=backend)(tensor([8.0])).item()


def test_a_trace_may_wait_for_a_thread_that_traces_too(each_backend):
    def step(x):
        y = x * 2
        meeting.pause()
        return y + 1

    before = interrupts.settings()
    with (meeting := Meeting(first_call)):
        assert dy2st.to_static(step)(tensor(1.0)).item() == 3
    assert meeting.result == 1 and interrupts.settings() == before


def test_a_trace_may_wait_for_a_lock_whose_holder_calls_the_same_function():
    lock, inside, held = threading.RLock(), threading.Event(), threading.Event()

    @dy2st.to_static
    def double(x):
        inside.set()
        held.wait(PATIENCE)
        with lock:
            return x * 2

    def work():
        inside.wait(PATIENCE)
        with lock:
            held.set()
            return double(tensor([2.0])).item()

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(work)
        assert double(tensor(1.0)).item() == 2 and other.result() == 4


def test_traces_that_overlap_keep_their_ops_apart(monkeypatch):
    monkeypatch.setattr(turns, "SHORT", -1.0)  # Each overtakes the others at once.
    linear, interval = paddle.nn.Linear(3, 3), sys.getswitchinterval()

    def chain(x):
        for n in range(15):
            x = paddle.concat([paddle.tanh(linear(x))[:2], x[2:] + n])
        return x.sum() if x[0] > 0 else x.mean()

    def work(number):
        x = paddle.full([3], float(number))
        return dy2st.to_static(chain)(x).item() == chain(x).item()

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert all(pool.map(work, range(3)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_function_may_read_a_loader_whose_dataset_is_converted(workers):
    normalise = dy2st.to_static(lambda x: x / 2)

    class Data(paddle.io.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, at):
            return normalise(paddle.ones([3]) * at).numpy()

    def total(x):
        for batch in loader:
            x = x + batch.sum()
        return x

    loader = paddle.io.DataLoader(Data(), batch_size=2, num_workers=workers)
    with pytest.warns(UserWarning, match="DataLoader is read once"):
        assert dy2st.to_static(total)(tensor(0.0)).item() == 9


def test_a_program_may_wait_in_python_for_a_thread_that_calls_it(each_backend, monkeypatch):
    monkeypatch.setattr(turns, "LONG", 0.1)

    def hand_over(n):
        if n:
            with ThreadPoolExecutor(1) as pool:
                seen.append(pool.submit(step, tensor(0), tensor(5.0)).result(PATIENCE).item())

    @dy2st.to_static
    def step(n, x):
        dy2st.in_python(hand_over)(n)
        return x.add_(tensor(1.0))

    seen = []
    assert step(tensor(1), tensor(1.0)).item() == 2 and seen == [6]


def test_a_call_that_is_overtaken_in_python_warns_that_it_replaces_a_count(monkeypatch):
    monkeypatch.setattr(turns, "LONG", 0.05)
    layer = paddle.nn.Layer()
    layer.calls = 0

    def hand_over(n):
        if n:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(step, tensor(0)).result(PATIENCE)

    @dy2st.to_static
    def step(n):
        layer.calls += 1
        dy2st.in_python(hand_over)(n)

    step(tensor(0))
    with pytest.warns(UserWarning, match="written over any change .* to `layer.calls`"):
        step(tensor(1))


def test_functions_that_change_one_place_take_turns():
    layer = paddle.nn.Layer()
    layer.calls = 0

    def count(x):
        layer.calls += 1
        return halve(x)

    functions = [dy2st.to_static(count), dy2st.to_static(count)]
    for function in functions:
        function(tensor(1e30))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda function: [function(tensor(1e30)) for _ in range(40)], functions))
    assert layer.calls == 82


@pytest.mark.filterwarnings("ignore:.*layer.name")
@pytest.mark.parametrize("is_one_function", [False, True])
def test_slow_traces_that_are_overtaken_lose_no_write(is_one_function, monkeypatch):
    monkeypatch.setattr(turns, "SHORT", 0.01)
    layer, nap = paddle.nn.Layer(), dy2st.not_to_static(lambda: time.sleep(0.03))
    layer.calls, layer.total, layer.name = 0, tensor(0.0), ""

    def count(x):
        layer.calls, layer.total = layer.calls + 1, layer.total + x
        layer.name += "i"  # So each call is traced.
        nap()
        return layer.total

    def call_thrice(function):
        return [function(tensor(1.0)).item() for _ in range(3)]

    functions = [dy2st.to_static(count) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        totals = pool.map(call_thrice, functions[:1] * 6 if is_one_function else functions)
    assert sorted(one for three in totals for one in three) == [*range(1, 19)]
    assert layer.calls == 18


def test_a_call_does_not_count_on_from_what_a_trace_has_lent():
    counts, inside, other_ended = {"calls": 0}, threading.Event(), threading.Event()

    @dy2st.to_static
    def count(x):
        counts["calls"] += 1
        return x + 1

    def count_slowly(x):
        whole = counts
        whole["calls"] += len(list(whole))
        inside.set()
        other_ended.wait(0.1)
        return x + 1

    count(tensor(1.0))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (inside.wait(PATIENCE), count(tensor(1.0)), other_ended.set()))
        dy2st.to_static(count_slowly)(tensor(1.0))
    assert counts == {"calls": 3}


def test_a_trace_does_not_build_on_another_ones_values(monkeypatch):
    monkeypatch.setattr(turns, "LONG", 0.02)
    totals, inside = [tensor(0.0)], threading.Event()
    nap = dy2st.not_to_static(lambda: time.sleep(0.3))

    def add_slowly(x):
        whole = totals
        whole[0] = sum(whole) + x
        inside.set()
        nap()

    read = dy2st.to_static(lambda x: x + sum(totals))
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(lambda: inside.wait(PATIENCE) and read(tensor(10.0)).item())
        dy2st.to_static(add_slowly)(tensor(1.0))
    assert other.result() in (10, 11) and totals[0].item() == 1


def beside_an_endless_loop(backend):
    layer = paddle.nn.Layer()
    layer.loops = layer.calls = 0

    def count_down(n):
        layer.loops += 1
        while n != 0:
            n = n - 1
        return n

    def count(x):
        layer.calls += 1
        return halve(x)

    endless, short = (dy2st.to_static(one, backend=backend) for one in (count_down, count))
    endless(tensor(1))
    threading.Thread(target=endless, args=[tensor(-1)], daemon=True).start()
    time.sleep(0.1)
    results = [short(tensor(8.0)).item() for _ in range(3)]
    return results, layer.calls, interrupts.in_child(first_call, backend)


@pytest.mark.parametrize("backend", ["paddle", "native", "onnxruntime"])
def test_an_endless_loop_holds_up_neither_other_functions_nor_a_fork(backend):
    assert interrupts.in_child(beside_an_endless_loop, backend) == ([1, 1, 1], 3, 1)


def test_a_fork_leaves_another_threads_trace_behind(monkeypatch):
    history, before = [None], interrupts.settings()

    def look():
        changed = [name for name, now in interrupts.settings().items() if now != before[name]]
        return history, changed, first_call()

    def step(x):
        history[0] = x * 2
        y = paddle.stack(history)
        meeting.pause()
        return y

    monkeypatch.setattr(turns, "LONG", 0.1)
    with (meeting := Meeting(lambda: interrupts.in_child(look))):
        assert dy2st.to_static(step)(tensor(1.0)).item() == 2
    assert meeting.result == ([None], [], 1)


def test_a_process_that_the_function_starts_is_eager():
    @dy2st.not_to_static
    def ask():
        return interrupts.in_child(lambda: (paddle.in_dynamic_mode(), first_call()))

    assert dy2st.to_static(lambda x: (x + 1, ask()))(tensor(1.0))[1] == (True, 1)


def test_a_fork_waits_for_a_thread_that_is_in_llvm():
    """A thread gets there outside any compile too, when it frees a program."""
    first_call("native")
    inside = threading.Event()

    def linger():
        if not inside.is_set():
            inside.set()
            time.sleep(0.3)

    callbacks = linger, lambda: None
    llvm.ffi.register_lock_callback(*callbacks)
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(llvm.get_process_triple)
            inside.wait()
            assert interrupts.in_child(first_call, "native") == 1
    finally:
        llvm.ffi.unregister_lock_callback(*callbacks)


def test_forks_work_while_other_threads_compile(each_backend):
    done = threading.Event()

    def compile_on():
        while not done.is_set():
            first_call()

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(compile_on)
        try:
            found = [interrupts.in_child(first_call) for _ in range(4)]
        finally:
            done.set()
    assert found == [1] * 4 and other.result() is None

import contextlib
import csv
import io
import json
import logging
import multiprocessing
import os
import queue
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest

import dy2st
from dy2st.testing import assert_same
from tests.samples import refusal, signs, tensor


@pytest.fixture
def world(tmp_path_factory):
    """A folder, an open file, a pair of sockets and some queues, and a check that none changed."""
    tmp_path = tmp_path_factory.mktemp("world")
    path, log = tmp_path / "checkpoint", tmp_path / "log"
    path.write_text("good")
    near, far = socket.socketpair()
    with near, far, open(log, "w", buffering=1) as file:
        far.setblocking(False)
        queues = {"jobs": queue.Queue(), "simple": queue.SimpleQueue()}
        queues["pipe"] = multiprocessing.SimpleQueue()
        yield types.SimpleNamespace(path=path, log=log, file=file, near=near, **queues)
        with pytest.raises(BlockingIOError):
            far.recv(1)
    assert {one.name: one.read_text() for one in tmp_path.iterdir()} == {
        "checkpoint": "good",
        "log": "",
    }
    assert all(one.empty() for one in queues.values()) and "DIVERGED" not in os.environ


@dy2st.not_to_static
def quietly(action, *args):
    for _ in range(2):
        with contextlib.suppress(Exception):
            action(*args)


EFFECTS = [
    "os.remove(w.path)",
    "open(w.path, 'w').write('bad')",
    "open(w.path, mode='r+')",
    "w.path.write_text('bad')",
    "w.path.unlink()",
    "w.path.rename(w.log)",
    "os.makedirs(w.path.parent / 'new')",
    "shutil.copy(w.path, w.log)",
    "shutil.rmtree(w.path.parent, ignore_errors=True)",
    "list(map(os.remove, [w.path]))",
    "np.save(w.path, np.ones(2))",
    "np.ones(2).tofile(w.path)",
    "paddle.save({'x': x}, str(w.path))",
    "np.savetxt(w.path, [1])",
    "os.write(fd, b'bad')",
    "rows.writerow([1])",
    "logger.handle(record)",
    "subprocess.run([sys.executable, '-c', f'open({str(w.path)!r}, \"w\")'])",
    "os.system(f'rm {w.path}')",
    "os.environ['DIVERGED'] = '1'",
    "threading.Thread(target=w.path.unlink).start()",
    "w.near.sendall(b'bad')",
    "w.jobs.put(1)",
    "w.simple.put(1)",
    "w.pipe.put(1)",
    "quietly(os.remove, w.path)",
    "quietly(w.jobs.put, 1)",
    "quietly(w.file.write, 'bad')",
]


@pytest.mark.parametrize("effect", EFFECTS)
def test_an_effect_under_a_staged_test_is_refused_before_it_happens(define, world, effect):
    logger = logging.Logger("model")
    logger.addHandler(logging.StreamHandler(world.file))
    modules = {one.__name__: one for one in (os, shutil, subprocess, sys, threading)}
    names = {"fd": world.file.fileno(), "rows": csv.writer(world.file), "logger": logger}
    names["record"] = logging.makeLogRecord({"levelno": logging.ERROR})
    body = f"if paddle.isnan(x).any(): {effect}; x"
    text = refusal(define("x", body, w=world, quietly=quietly, **names, **modules))
    assert effect[:6] in text or "action(*args)" in text
    assert "a tensor decides whether it is reached" in text and "in_python" in text
    assert sys.getprofile() is None


def test_so_is_one_on_a_file_that_the_call_has_opened(world):
    def f(x, write):
        with open(world.log, "a") as file:
            if paddle.isnan(x).any():
                write(file)

    for write in (lambda f: f.write("1"), lambda f: print(1, file=f), lambda f: json.dump(1, f)):
        assert "changes a file" in refusal(f, *signs()[0], write)


def test_so_is_one_that_a_staged_exit_may_skip(world):
    def returns(x):
        if x.sum() > 0:
            return x
        world.path.unlink()
        return -x

    def breaks(x):
        for _ in range(3):
            if x.sum() > 0:
                break
            world.path.unlink()

    def loops(x):
        while x.sum() < 0:
            x = x + len(world.path.name + str(world.path.unlink()))

    for f in (returns, breaks, loops):
        assert "world.path.unlink()" in refusal(f)


@pytest.mark.usefixtures("each_backend")
def test_an_effect_after_an_assert_happens_if_the_call_gets_there(tmp_path, capsys):
    def f(x, total, state, folder):
        state["calls"] += 1
        total.add_(paddle.rand([1]))
        print("checking")
        for step in (1, 2):
            assert x.sum() > step, f"step {step}"
            try:
                (folder / str(step)).write_text("")
            except Exception:
                state["calls"] = -1
        return x * total

    def history(function, folder):
        folder.mkdir()
        paddle.seed(0)
        total, state = tensor([0.0]), {"calls": 0}
        for value in (0.5, 1.5, 2.5, 0.5, 3.5):
            try:
                result = function(tensor([value]), total, state, folder).tolist()
            except AssertionError as error:
                result = str(error).splitlines()[0]
            yield result, total.item(), {**state}, sorted(os.listdir(folder)), capsys.readouterr()

    static = dy2st.to_static(f)
    assert [*history(static, tmp_path / "static")] == [*history(f, tmp_path / "eager")]
    assert static.get_traced_count() == 1


def test_and_it_happens_once(tmp_path):
    def f(x):
        for step in range(3):
            with open(tmp_path / "log", "a") as file:
                file.write(str(step))
            assert paddle.grad(x**3, x)[0] > step

    dy2st.to_static(f)(paddle.to_tensor(1.0, stop_gradient=False))
    assert (tmp_path / "log").read_text() == "012"


def test_it_is_refused_where_that_cannot_be_found_out(world):
    def swallows(x):
        assert x.sum() < 0
        try:
            world.path.unlink()
        except BaseException:
            return -x

    def calls_python(x):
        dy2st.in_python(world.jobs.put)(1)
        assert x.sum() < 0
        world.path.unlink()

    for f in (swallows, calls_python):
        assert "world.path.unlink()" in refusal(f)


def test_a_file_is_of_the_calls_that_get_past_an_assert(tmp_path):
    def f(x):
        assert x.sum() > 0
        os.makedirs(tmp_path / "cache", exist_ok=True)
        return -x

    dy2st.save(f, tmp_path / "model", [dy2st.InputSpec([1])])
    assert dy2st.load(tmp_path / "model")(tensor([2.0])).item() == -2


def test_every_kind_of_log_message_waits_for_its_branch(tmp_path):
    logger = logging.Logger("model")
    logger.addHandler(handler := logging.FileHandler(tmp_path / "log"))
    adapter = logging.LoggerAdapter(logger)

    def f(x):
        if x.sum() < 0:
            adapter.info("negative")
            try:
                int("?")
            except ValueError:
                logger.exception("no number")
        return x

    static = dy2st.to_static(f)
    with contextlib.closing(handler):
        for count, value in enumerate((1.0, -1.0, -2.0)):
            static(tensor([value]))
            text = (tmp_path / "log").read_text()
            assert text.count("negative") == text.count("ValueError: invalid") == count


def test_calls_that_change_nothing_are_not_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)

    def f(x):
        if x.sum() > 0:
            os.makedirs(tmp_path, exist_ok=True)
            with contextlib.closing(sqlite3.connect(":memory:")) as table:
                x = x * table.execute("select 3").fetchone()[0] * len(tempfile.gettempdir())
        return x

    assert dy2st.to_static(f)(tensor([1.0])).item() == 3 * len(tempfile.gettempdir())


def test_a_handler_cannot_swallow_the_refusal(world):
    def f(x):
        if paddle.isnan(x).any():
            try:
                os.remove(world.path)
            except Exception:
                world.log.write_text("could not remove it")
        return x

    assert "os.remove" in refusal(f)


def test_a_handler_that_only_a_refusal_leads_to_has_no_effect(world):
    def f(x):
        try:
            return np.median(x.numpy())
        except Exception:
            world.path.unlink()

    assert "np.median" in refusal(f)


def test_a_bare_except_is_not_entered_when_a_trace_starts_again(world):
    seen = []

    def f(x):
        try:
            dy2st.in_python(seen.append)(x.sum().item())
        except BaseException:
            world.path.unlink()
        try:
            return np.zeros(1) + x.numpy()
        except BaseException:
            return None

    assert dy2st.to_static(f)(tensor([2.0])).tolist() == seen == [2]


def test_a_model_cannot_be_saved_from_inside_a_trace(world):
    spec = [dy2st.InputSpec([3])]
    assert "in_python" in refusal(lambda x: dy2st.save(paddle.nn.ReLU(), world.path, spec))
    with ThreadPoolExecutor() as pool:
        assert pool.submit(paddle.in_dynamic_mode).result()


def test_in_python_mends_it(tmp_path):
    def f(x):
        if x.min() < 0:
            dy2st.in_python(np.save)(tmp_path / "bad.npy", x.numpy())
        return x

    static = dy2st.to_static(f)
    static(tensor([1.0]))
    assert not list(tmp_path.iterdir())
    static(tensor([-2.0]))
    assert np.load(tmp_path / "bad.npy").tolist() == [-2]


def test_reads_imports_and_work_in_memory_are_not_refused(world, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("modules")
    (folder / "late_module.py").write_text("open(__file__ + '.seen', 'w').close()\nSCALE = 3")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    @dy2st.not_to_static
    def scale():
        import late_module

        json.dump([1], text := io.StringIO())
        return late_module.SCALE + len(text.getvalue())

    def f(x):
        if x.sum() > 0:
            pending = queue.Queue()
            pending.put(len(world.path.read_text()))
            x = x * scale() * pending.get()
        return x

    assert dy2st.to_static(f)(tensor([1.0])).item() == 24
    assert_same(f, signs())


def test_other_threads_and_lines_that_always_run_are_not_refused(tmp_path):
    inside, done = threading.Event(), threading.Event()

    def work():
        inside.wait(5)
        (tmp_path / "other").write_text("")
        done.set()

    wait = dy2st.not_to_static(lambda: (inside.set(), done.wait(5)))

    def f(x):
        (tmp_path / "always").write_text("")
        if x.sum() > 0:
            wait()
        return x

    threading.Thread(target=work).start()
    dy2st.to_static(f)(tensor([1.0]))
    assert sorted(one.name for one in tmp_path.iterdir()) == ["always", "other"]

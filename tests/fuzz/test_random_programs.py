"""The fuzzer's quick mode. `python -m tests.fuzz --help` describes the long one."""

import ast
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import dy2st
from tests.fuzz.control_flow import write_program
from tests.fuzz.derivatives import write_derivatives
from tests.fuzz.oracle import judge
from tests.fuzz.reduction import reduce
from tests.fuzz.workers import CrashError, Worker

HEADER = """\
import types
import paddle
GRAD = ON = True
DYNAMIC = False
box = types.SimpleNamespace(total=paddle.ones([3]))
"""
CHAIN = """\
from tests.fuzz.operands import Operand
GRAD = FAULTS = SHARED_DIMS = False
OPERANDS = {"t1": Operand("float32", [[5]] * 4)}
def main(t1, n):
    return {"%s": t1 * 2 + 11}
"""


def convert_with(monkeypatch, fault):
    monkeypatch.setattr(dy2st, "to_static", lambda f, **options: lambda *args: fault(f(*args)))


@pytest.mark.parametrize(
    ("backend", "count"), [("paddle", 60), ("native", 50), ("onnxruntime", 30)]
)
def test_random_programs_match_eager(backend, count, tmp_path):
    options = [f"--backend={backend}", f"--count={count}", "--reduce=0", f"--out={tmp_path}"]
    command = [sys.executable, "-m", "tests.fuzz", *options]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    failures = [path.read_text() for path in tmp_path.glob("*.py")]
    assert run.returncode == 0, "\n".join([*failures, run.stdout, run.stderr])
    tally = ast.literal_eval(run.stdout.rpartition("total ")[2])
    assert tally["same"] + tally.get("same gradients", 0) > 0.8 * count


def test_random_derivatives_match_differences_of_eager():
    without = ("blocks", "lists", "dynamic")  # These take seconds to compile at the third order.
    sources = (write_derivatives(random.Random(seed), without=without) for seed in range(4))
    assert [judge(source).kind for source in sources] == ["same gradients"] * 4


def test_the_oracle_notices_a_wrong_second_derivative():
    source = """import paddle
ORDER, INSIDE, DYNAMIC = %d, 0, False
def main(x, w, b, s, n):
    return {"r1": x * x.detach()}
"""  # Differences of the gradient move the detached factor too, and derivatives do not.
    assert [judge(source % order).kind for order in (1, 2)] == ["same gradients", "wrong gradient"]


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (lambda x: x, "same gradients"),
        (lambda x: x + 0.01, "wrong value"),
        (lambda x: x.detach(), "wrong gradient"),
    ],
)
def test_the_oracle_notices_a_faulty_converter(monkeypatch, fault, kind):
    convert_with(monkeypatch, fault)
    assert judge(HEADER + "def main(x, y, m, seq, n, on):\n    return x * y\n").kind == kind


@pytest.mark.parametrize(
    ("name", "factor", "kind"),
    [("r2", 1 + 2**-22, "same"), ("r2", 1.001, "wrong value"), ("t2", 1 + 2**-22, "wrong value")],
)
def test_only_values_that_round_may_differ_by_rounding(monkeypatch, name, factor, kind):
    convert_with(monkeypatch, lambda result: {name: result[name] * factor})
    assert judge(CHAIN % name).kind == kind


def test_a_worker_that_dies_is_reported_and_replaced():
    worker = Worker()
    try:
        with pytest.raises(CrashError, match="Aborted"):
            worker.run(os.abort)
        assert worker.run(abs, -3) == 3
    finally:
        worker.stop()


def test_reduction_keeps_only_what_the_failure_needs():
    sources = (write_program(random.Random(seed)) for seed in range(100))
    source = next(source for source in sources if "continue" in source)
    small = reduce(source, lambda text: "continue" in text)
    (function,) = (node for node in ast.parse(small).body if isinstance(node, ast.FunctionDef))
    kept = [line for line in ast.unparse(function.body).splitlines() if "fuel" not in line]
    assert kept == ["continue"]

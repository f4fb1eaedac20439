"""The fuzzer's quick mode. `python -m tests.fuzz --help` describes the long one."""

import ast
import random

import hypothesis
import pytest
from hypothesis import strategies as st

import dy2st
from tests.fuzz.control_flow import write_program
from tests.fuzz.oracle import judge
from tests.fuzz.reduction import reduce

HEADER = """\
import types
import paddle
GRAD = ON = True
DYNAMIC = False
box = types.SimpleNamespace(total=paddle.ones([3]))
"""


@pytest.mark.parametrize("grad", [False, True])
@hypothesis.settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
@hypothesis.given(choices=st.randoms(use_true_random=False))
def test_random_programs_match_eager(choices, grad):
    source = write_program(choices, grad)
    verdict = judge(source)
    hypothesis.assume(verdict.kind != "unusable")
    assert not verdict.failed, f"{source}\n{verdict.kind}: {verdict.detail}"


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (lambda x: x, "same gradients"),
        (lambda x: x + 0.01, "wrong value"),
        (lambda x: x.detach(), "wrong gradient"),
    ],
)
def test_the_oracle_notices_a_faulty_converter(monkeypatch, fault, kind):
    monkeypatch.setattr(dy2st, "to_static", lambda f, **options: lambda *args: fault(f(*args)))
    assert judge(HEADER + "def main(x, y, m, seq, n, on):\n    return x * y\n").kind == kind


def test_reduction_keeps_only_what_the_failure_needs():
    sources = (write_program(random.Random(seed)) for seed in range(100))
    source = next(source for source in sources if "continue" in source)
    small = reduce(source, lambda text: "continue" in text)
    (function,) = (node for node in ast.parse(small).body if isinstance(node, ast.FunctionDef))
    kept = [line for line in ast.unparse(function.body).splitlines() if "fuel" not in line]
    assert kept == ["continue"]

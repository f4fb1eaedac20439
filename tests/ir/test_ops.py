"""The table of ops, against the ops that Paddle has."""

import re
from pathlib import Path

import paddle
import paddle.nn.functional as F
import pytest

from dy2st.graph.simplify.pipeline import optimize
from dy2st.ir import Op
from dy2st.ir.ops import Effect, has_effect, is_random, named
from dy2st.ir.text import parse
from dy2st.testing import assert_same


def test_every_op_that_takes_a_seed_is_known_to_be_random():
    include = Path(paddle.sysconfig.get_include())
    header = (include / "paddle/fluid/pir/dialect/operator/ir/pd_op.h").read_text()
    seeded = [
        match[1]
        for body in header.split("\n};")
        if (match := re.search(r'return "(pd_op\.\w+)"', body))
        and re.search(r"void Build\(.*\bseed\b", body)
        and not re.search(r"_(grad|sr)_?$", match[1])
    ]
    assert "pd_op.uniform" in seeded
    assert [name for name in seeded if named(name).effect is Effect.NONE] == []


@pytest.mark.parametrize("shuffle", [F.channel_shuffle, F.pixel_shuffle, F.pixel_unshuffle])
def test_an_op_is_not_random_for_having_shuffle_in_its_name(shuffle):
    def f(x):
        y = shuffle(x, 2)
        paddle.seed(1)
        return y

    assert_same(f, [(paddle.rand([1, 4, 2, 2]),)])


def test_dropout_is_random_only_while_it_drops():
    assert is_random(Op("pd_op.dropout", [], [], {"is_test": False}))
    assert not has_effect(Op("pd_op.dropout", [], [], {"is_test": True}))
    assert not has_effect(Op("pd_op.dropout_grad", [], [], {"is_test": False}))


@pytest.mark.parametrize("name", ["pd_op.bernoulli", "pd_op.not_yet_invented", "custom_op.mine"])
def test_a_random_or_unknown_op_is_neither_merged_nor_dropped(name):
    graph = parse(f"""
        (%p: float32[2]) {{
          %a: float32[2] = {name}(%p)
          %b: float32[2] = {name}(%p)
        }} -> %p""")
    optimize(graph)
    assert [op.name for op in graph.body.ops] == [name, name]

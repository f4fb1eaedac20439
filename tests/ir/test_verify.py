import pytest

from dy2st.ir.passes import run_passes
from dy2st.ir.text import parse
from dy2st.ir.verify import InvalidGraph

LOOP = """
(%go: bool[], %x: float32[2]) {
  %y: float32[2] = while(%go, %x)
  (%a: float32[2]) {
    %b: float32[2] = pd_op.softmax(%a, axis=0)
  } -> %go, %b
} -> %y"""


def leak_from_the_body(body, loop, inner):
    body.results = inner.results


def define_twice(body, loop, inner):
    loop.blocks[0].ops.append(inner)


def use_before_definition(body, loop, inner):
    inner.inputs = inner.outputs


def forget_the_test(body, loop, inner):
    del loop.blocks[0].results[0]


def yield_another_type(body, loop, inner):
    loop.blocks[0].results[1] = body.args[0]


def branch_on_a_float(body, loop, inner):
    loop.inputs[0] = body.args[1]


def keep_a_list_as_an_attribute(body, loop, inner):
    inner.attrs["axis"] = [0]


def drop_the_block(body, loop, inner):
    loop.blocks = []


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        (leak_from_the_body, "not in scope"),
        (define_twice, "defined twice"),
        (use_before_definition, "not in scope"),
        (forget_the_test, "does not match"),
        (yield_another_type, r"bool\[\] lands in a variable of type float32\[2\]"),
        (branch_on_a_float, "not one bool"),
        (keep_a_list_as_an_attribute, "`axis` is not plain"),
        (drop_the_block, "wrong number"),
    ],
)
def test_the_pass_that_breaks_a_rule_is_named(damage, rule):
    def faulty(graph):
        [loop] = graph.body.ops
        damage(graph.body, loop, loop.blocks[0].ops[0])

    with pytest.raises(InvalidGraph, match=f"after faulty: .*{rule}"):
        run_passes(parse(LOOP), [faulty])

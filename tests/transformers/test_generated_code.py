"""What the operators are told, and what users read."""

import ast
import textwrap

import pytest

from dy2st.transformers import MAX_DEPTH, MAX_NESTING, TooDeep, convert, is_converted
from dy2st.transformers.pipeline import PASSES

from .harness import convert_and_bind, define
from .test_behaviour import CASES


def text(source):
    return convert(define(source)).text


def routed(statements):
    source = "def outer(free):\n def f(x):\n" + textwrap.indent(statements, "  ") + "\n return f"
    return convert(define(source, "outer")(0)).stages[-1][1]


def test_an_early_return_moves_the_rest_into_the_other_arm():
    assert text("""
        def f(x, limit):
            if x.sum() < 0:
                return -x
            while x.max() > limit:
                x = x / 2
            return x
    """) == textwrap.dedent("""\
        def f(x, limit):
            result = d2s.Undefined('result')
            def if_2():
                nonlocal result
                result = -x
            def else_2():
                nonlocal result
                def body_4():
                    nonlocal x
                    x = x / 2
                d2s.while_loop(lambda: x.max() > limit, body_4, carry=('x',))
                result = x
            d2s.cond(x.sum() < 0, if_2, else_2, carry=('result',))
            return result
    """)


def test_a_return_and_a_break_print_briefly():
    code = text("""
        def f(x, limit):
            if x.sum() < 0:
                return -x
            steps = 0
            while x.max() > limit:
                x = x / 2
                if x.min() < 1:
                    break
                steps += 1
            return x
    """)
    assert len(code.splitlines()) <= 36
    assert "carry=('break_5', 'steps', 'x'), stop='break_5', drop=('steps',))" in code


def test_a_path_that_has_left_binds_placeholders():
    code = text("""
        def f(a, b):
            if a:
                if b:
                    return 0
                y = 1
            else:
                y = 2
            return y
    """)
    assert "y = d2s.PLACEHOLDER" in code
    assert "d2s.bound" not in code


def test_a_name_that_only_a_break_needs_is_a_placeholder_on_the_other_paths():
    code = text("""
        def f(rows):
            for row in rows:
                if row:
                    found = True
                    break
            else:
                found = False
            return found
    """)
    assert code.index("found = d2s.PLACEHOLDER") < code.index("def body_2")
    assert "d2s.bound" not in code


def test_a_name_that_a_break_brings_along_unbound_is_checked_after_the_merge():
    code = text("""
        def f(rows):
            for row in rows:
                if row.a:
                    if row.b: break
                y = 1
                if row.c:
                    if row.d: continue
                use(y)
            return y
    """)
    assert "use(d2s.bound(y))" in code


def test_the_end_returns_none_only_where_it_can_be_reached():
    source = "def f(x):\n while {}:\n  if x: return x"
    assert "result = None" in text(source.format("x"))
    assert "result = None" not in text(source.format("True"))


def test_a_flag_is_plainly_true_where_every_path_has_set_it():
    code = text("""
        def f(x, cm):
            with cm:
                while True:
                    if x: return x
    """)
    assert "stop='break_3')\n        returned = True\n" in code


def test_what_stays_in_python_refuses_tensors():
    code = text("""
        def f(xs):
            for x in xs:
                if x.done:
                    break
                if x.large:
                    x = x / 2
                yield x
    """)
    assert "in d2s.iterate(xs):" in code
    assert "if d2s.truth(x.done):" in code
    assert "d2s.cond(x.large, if_5, carry=('x',))" in code


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("x.a.b()", "d2s.callee(d2s.attributes(d2s.attributes(x, receiver=True).a).b)()"),
        ("G[0][1] = 1", "d2s.items(d2s.items(d2s.module(receiver=True).G, receiver=True)[0])[1] ="),
        ("del free.a", "del d2s.attributes(d2s.cell(lambda: free, receiver=True).value).a"),
        ("global G\nG = 1", "d2s.module().G = 1"),
        ("nonlocal free\nfree = 1", "d2s.cell(lambda: free).value = 1"),
        ("x //= 2", "x = d2s.augmented(x, 'ifloordiv', 2)"),
        ("x is not None", "d2s.compare(x, 'is not', None)"),
        ("f'{x:3}' % x", "d2s.binary(d2s.text(f'{d2s.formatted(x):3}'), 'mod', x)"),
        ("a, b = x", "a, b = d2s.unpack(x, 2)"),
        ("a, *b = x", "a, *b = d2s.unpack(x, 2, 1)"),
        ("[*x]", "[*d2s.spread(x)]"),
        ("yield from x", "yield from d2s.iterate(x)"),
        ("with x: pass", "with d2s.context(x):"),
        ("@x\ndef g(): pass", "@d2s.callee(x)"),
        ("try: pass\nexcept x: pass", "attempt_3 = d2s.attempt(lambda: (x,))"),
        ("try: pass\nfinally: pass", "with attempt_3.cleanup():"),
    ],
)
def test_the_last_pass_routes(statements, expected):
    assert expected in routed(statements)


@pytest.mark.parametrize("name", CASES)
def test_every_stage_prints_as_python(name):
    converted = convert(define(CASES[name]))
    assert [stage for stage, _ in converted.stages] == [rewrite.__name__ for rewrite in PASSES]
    assert converted.stages[-2][1] == converted.text
    for _, code in converted.stages:
        ast.parse(code)


def test_generated_names_and_code_are_told_apart_from_the_users():
    function = define("def f(result):\n if result: return lambda: 1")
    converted = convert(function)
    assert converted.results == {"result_1"} < converted.generated
    assert is_converted(convert_and_bind(function)(1).__code__)
    assert not is_converted(function(1).__code__)


@pytest.mark.parametrize("keyword", ["if", "elif"])
def test_long_chains_of_returns_stay_flat(keyword):
    arms = "".join(f" {keyword if k else 'if'} n == {k}: return {k}\n" for k in range(300))
    function = define(f"def f(n):\n{arms} return -1")
    assert [convert_and_bind(function)(n) for n in (0, 7, 299, 300)] == [0, 7, 299, -1]
    assert " " * 28 not in convert(function).text


def nested(depth, heading="if n:"):
    lines = [" " * level + heading for level in range(1, depth + 1)]
    return define("\n".join(["def f(n):", *lines, " " * (depth + 1) + "return 1"]))


def test_nesting_has_a_limit():
    assert convert_and_bind(nested(MAX_NESTING))(1) == 1
    with pytest.raises(TooDeep, match="nested more than") as caught:
        convert(nested(MAX_NESTING + 1))
    assert caught.value.line == MAX_NESTING + 3


def test_a_very_long_expression_is_refused_without_a_recursion_error():
    with pytest.raises(TooDeep, match="levels deep"):
        convert(define("def f(n): return " + " + ".join("n" * (MAX_DEPTH + 1))))

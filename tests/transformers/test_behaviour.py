"""Converted code does what the original does."""

import sys
import traceback
from pathlib import Path

import pytest

from .harness import convert_and_bind, define, outcome

_TEXT = Path(__file__).with_name("corner_cases.txt").read_text(encoding="utf-8")
CASES = dict(case.split("\n", 1) for case in _TEXT.split("## ")[1:])


@pytest.mark.parametrize("name", CASES)
def test_corner_case(name):
    original, converted = define(CASES[name]), define(CASES[name])
    original.__globals__["convert"] = lambda function: function
    converted.__globals__["convert"] = convert_and_bind
    expected = [outcome(original, n) for n in range(4)]
    assert [outcome(convert_and_bind(converted), n) for n in range(4)] == expected
    assert len(set(map(str, expected))) > 1, "the inputs should take different paths"


def test_the_converted_function_shares_cells_and_defaults():
    count = 0

    def bump(step=[1], *, scale=2):  # noqa: B006
        nonlocal count
        count += step[0] * scale
        return step

    assert convert_and_bind(bump)() is bump()
    assert count == 4


def test_a_traceback_names_the_users_lines():
    function = define("""
        def f(n):
            for i in range(n):
                if (i
                        > 0):
                    n = 1
                    return 1 / 0
    """)
    with pytest.raises(ZeroDivisionError) as caught:
        convert_and_bind(function)(2)
    frames = traceback.extract_tb(caught.tb)
    assert [f.lineno for f in frames if f.filename == function.__code__.co_filename] == [2, 3, 6]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="code objects have no qualified name")
def test_inner_definitions_keep_their_qualified_names():
    def make(n):
        if n:

            class Inner:
                def method(self):
                    pass

        return Inner.__qualname__, Inner.method.__qualname__

    assert convert_and_bind(make)(1) == make(1)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs except*")
def test_exception_groups():
    function = define("""
        def f(n):
            y = 0
            try:
                raise ExceptionGroup("", [KeyError(), ValueError()])
            except* KeyError:
                if n:
                    y = 1
            except* ValueError:
                z, y = y, 5
            return y, z
    """)
    assert [convert_and_bind(function)(n) for n in (0, 1)] == [(5, 0), (5, 1)]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs type parameters")
def test_type_parameters():
    function = define("""
        def f[T](n: T):
            def g[U](v: U):
                return U if v else T
            class Box[V]:
                def get(self):
                    return V
            type Alias = list[T]
            return g(n), Box().get(), Alias
    """)
    assert [outcome(convert_and_bind(function), n) for n in (0, 1)] == [
        "(T, V, Alias)",
        "(U, V, Alias)",
    ]

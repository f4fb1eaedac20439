"""Debuggers and tracebacks speak of the user's own lines."""

import io
import pdb
import re
import sys
import traceback

import paddle
import pytest

import dy2st
from dy2st import transformers

X = paddle.to_tensor([1.0, 9.0])


def test_each_line_of_the_code_knows_its_source_lines():
    def spread(x):
        if x > 0:
            x = max(
                x,
                1,
            )
        return x

    converted = transformers.convert(spread)
    lines = zip(converted.text.splitlines(), converted.origins, strict=True)
    found = {text.strip(): sorted(n - converted.first_line for n in at) for text, at in lines}
    assert (found["x = max(x, 1)"], found["return x"]) == ([2, 3, 4], [6])


def test_pdb_stops_and_steps_on_the_users_lines(monkeypatch):
    def stopping(x, scale):
        if x.max() > 1:
            doubled = scale * 2
            breakpoint()
            x = x * doubled
            x = x + 1
        return x

    output, earlier = io.StringIO(), sys.gettrace()
    commands = io.StringIO("p doubled\nnext\nnext\ncontinue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=output, nosigint=True, readrc=False)
    monkeypatch.setattr(sys, "breakpointhook", lambda: debugger.set_trace(sys._getframe(1)))
    try:
        assert dy2st.to_static(stopping)(X, 21).tolist() == [43.0, 379.0]
    finally:
        sys.settrace(earlier)
    assert re.search(r"> .*test_debugging\.py\(\d+\)", output.getvalue())
    assert all(one in output.getvalue() for one in ("-> x = x * doubled", "42", "-> x = x + 1"))


def test_tracebacks_show_the_users_lines():
    def lookup(x, table):
        while x.max() > 1:
            x = x / 2
        return x * table["absent"]

    def positive(x):
        if x.min() > 0:
            raise ValueError("at run time")
        return x

    def last_line(function, *args):
        with pytest.raises((KeyError, ValueError)) as raised:
            dy2st.to_static(function)(*args)
        return [one.line for one in traceback.extract_tb(raised.tb) if one.filename == __file__][-1]

    assert last_line(lookup, X, {}) == 'return x * table["absent"]'
    assert last_line(positive, X) == 'raise ValueError("at run time")'

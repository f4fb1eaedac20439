"""The logs of conversions, new traces and transformed code."""

import paddle
import pytest

import dy2st
from dy2st import transformers

X = paddle.to_tensor([1.0, 9.0])


def halve(x):
    if x.max() > 1:
        return x / 2
    return x


@pytest.fixture(autouse=True)
def quiet_afterwards():
    yield
    dy2st.set_code_level(None)
    dy2st.set_verbosity(None)


def logged(caplog, function=halve):
    caplog.clear()
    dy2st.to_static(function)(X)
    return [record.getMessage() for record in caplog.records if record.name.startswith("dy2st")]


def test_nothing_is_logged_unless_it_is_asked_for(caplog):
    assert logged(caplog) == []


def test_the_code_is_logged_after_any_pass(caplog):
    dy2st.set_code_level()
    assert logged(caplog) == [f"halve, as converted:\n{dy2st.to_static(halve).code}"]
    for level, (name, text) in enumerate(transformers.convert(halve).stages, 1):
        dy2st.set_code_level(level)
        assert logged(caplog) == [f"halve, after pass {level} ({name}):\n{text}"]


def test_the_environment_is_read_late_and_yields_to_a_call(caplog, monkeypatch):
    monkeypatch.setenv("TRANSLATOR_CODE_LEVEL", "100")
    assert "d2s.cond(" in logged(caplog)[0]
    dy2st.set_code_level(-1)
    assert logged(caplog) == []
    monkeypatch.setenv("TRANSLATOR_VERBOSITY", "1")
    assert [line.split()[0] for line in logged(caplog, lambda x: x)] == ["tracing", "converted"]


def test_the_code_goes_to_stdout_on_request(capsys):
    dy2st.set_code_level(100, also_to_stdout=True)
    dy2st.set_verbosity(1)
    dy2st.to_static(halve)(X)
    assert "d2s.cond(" in capsys.readouterr().out


def test_verbosity_logs_conversions_and_new_traces(caplog):
    dy2st.set_verbosity(1)
    static = dy2st.to_static(lambda x, n: x * n)
    static(X, 1), static(X, 2)
    assert "converted " in caplog.text and "`n` was 1, and is now 2" in caplog.text

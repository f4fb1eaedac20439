"""A long compile shows on a terminal, and nowhere else."""

import io
import sys
import time

import pytest

from dy2st.backends.native import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)


def test_the_stage_is_shown_and_then_erased(monkeypatch, impatient):
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    with progress.progress() as report:
        report("fusing ops")
        for _ in range(3000):
            if "dy2st: fusing ops" in screen.getvalue():
                break
            time.sleep(0.01)
    assert "dy2st: fusing ops" in screen.getvalue()
    assert screen.getvalue().endswith("\r\033[K")


def test_a_short_compile_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 60)
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    with progress.progress() as report:
        report("fusing ops")
    assert not screen.getvalue()


def test_a_pipe_gets_nothing(impatient, capsys):
    with progress.progress() as report:
        report("fusing ops")
        time.sleep(0.05)
    assert not capsys.readouterr().err

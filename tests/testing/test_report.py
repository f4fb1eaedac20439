"""The Markdown report is enough to reproduce a mismatch."""

import re

import paddle
import pytest
from paddle import nn

from dy2st.testing import assert_same


class Drifting(nn.Linear):
    def forward(self, x, options):
        """Holds a fence: ```"""
        y = super().forward(x)
        if y.abs().sum() > options["limit"]:
            y = y * (1 if paddle.in_dynamic_mode() else 2)
        return y


def test_report_reproduces_the_mismatch(tmp_path, monkeypatch):
    inputs = [(paddle.randn([200, 2]), {"limit": paddle.to_tensor(0.1), "unused": (float("inf"),)})]
    with pytest.raises(AssertionError) as failure:
        assert_same(Drifting(2, 2), inputs, atol=1e-3, report=tmp_path / "mismatch.md")
    report = (tmp_path / "mismatch.md").read_text()
    assert str(failure.value) in report
    assert f"paddle {paddle.__version__}" in report
    assert "````python\ndef forward(self, x, options):" in report
    assert "d2s.cond(" in report

    monkeypatch.chdir(tmp_path)
    script = re.search(r"## To reproduce\n\n```python\n(.*)```", report, re.DOTALL)[1]
    with pytest.raises(AssertionError) as again:
        exec(script, {"subject": Drifting(2, 2)})
    assert str(again.value) == str(failure.value)


def test_passing_check_writes_nothing(tmp_path):
    assert_same(lambda x: x + 1, [(paddle.ones([2]),)], report=tmp_path / "mismatch.md")
    assert not list(tmp_path.iterdir())

"""The report as a page, as text and in a browser."""

import re
from html.parser import HTMLParser
from pathlib import Path

import paddle
import pytest

import dy2st
from dy2st.tools import page
from tests.tools.browser import EXECUTABLE, browser

X = paddle.to_tensor([1.0, 9.0])
MARKUP = '</style></script><b id="mine">&amp;'


def settle(x):
    while x.max() > 1:
        if x.min() > 0:
            x = x.sqrt()
        x = x / 2
    return x.tanh()


def marked_up(x, note):
    text = "</div><b id='mine'>&amp;"  # <b id="mine">
    if x.sum() > len(note):
        return text + "<b id='mine'>"
    return x


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report():
    return dy2st.explain(settle, X)


def test_the_page_needs_no_other_file(report):
    assert not re.search(r"\b(src|href)=|url\(|@import", report.html())


def test_the_users_text_stays_text():
    parsed = Parsed(dy2st.explain(marked_up, X, MARKUP).html())
    assert not any("id" in attributes for _, attributes in parsed.tags)
    assert MARKUP in parsed.text
    assert '"</div><b id=\'mine\'>&amp;"  # <b id="mine">' in parsed.text


def test_a_notebook_gets_the_same_page_in_a_frame(report):
    [(tag, attributes)] = Parsed(report._repr_html_()).tags
    assert (tag, attributes["srcdoc"]) == ("iframe", report.html())


def test_a_failed_save_leaves_the_older_page(report, tmp_path, monkeypatch):
    report.save(path := tmp_path / "new" / "page.html")

    def fill_the_disk(draft, text, *_):
        draft.write_bytes(text[:10].encode())
        raise OSError("no space")

    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        report.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text("utf-8") == report.html()


def test_a_huge_graph_is_drawn_in_part_and_says_so(report, monkeypatch):
    monkeypatch.setattr(page, "_MOST_DRAWN", 2)
    parsed = Parsed(report.html())
    assert sum(attributes.get("class") == "op" for _, attributes in parsed.tags) == 2
    assert "later ops not drawn" in parsed.text


@pytest.mark.skipif(EXECUTABLE is None, reason="Chromium is not installed")
class TestInABrowser:
    @pytest.fixture(scope="class")
    @staticmethod
    def started(tmp_path_factory):
        with browser(tmp_path_factory.mktemp("profile")) as tab:
            yield tab

    @pytest.fixture
    def tab(self, started, report, tmp_path):
        report.save(tmp_path / "page.html")
        started.open(tmp_path / "page.html")
        return started

    def test_pointing_at_a_source_line_lights_its_code_and_ops(self, tab):
        tab.point_at(".source .text", "x.sqrt()")
        assert tab.texts(".code .lit") == ["x = x.sqrt()"]
        assert tab.texts(".while .if .op.lit b") == tab.texts(".op.lit b") == ["sqrt"]
        tab.point_at(".source .text", "if x.min()")
        assert tab.texts(".op.lit b") == ["min", "greater_than", "if"]
        assert tab.texts(".code .lit")[-1].startswith("d2s.cond(x.min() > 0")
        background = "getComputedStyle(document.querySelector('{}')).backgroundColor".format
        assert tab.evaluate(background(".op.lit")) != tab.evaluate(background(".op:not(.lit)"))

    def test_pointing_at_an_op_lights_its_line_and_a_click_pins_it(self, tab):
        tab.point_at(".op", "tanh", click=True)
        tab.point_at(".op", "sqrt")
        assert tab.texts(".source .lit") == ["return x.tanh()"]
        tab.point_at("h1", "settle", click=True)
        assert tab.texts(".lit") == []

    def test_it_follows_the_colour_scheme(self, tab):
        def brightness(scheme):
            tab.prefer(scheme)
            colour = tab.evaluate("getComputedStyle(document.body).backgroundColor")
            return int(re.findall(r"\d+", colour)[0])

        assert brightness("dark") < 64 and brightness("light") > 192

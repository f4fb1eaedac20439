import re
import runpy
from pathlib import Path

import pytest

import dy2st

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
OUTPUT = re.compile(r"^```output\n(.*?)^```", re.DOTALL | re.MULTILINE)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each([page for page in PAGES if EXAMPLE.search(page.read_text())])
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch, capsys):
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text("\n".join(EXAMPLE.findall(page.read_text())))
    monkeypatch.chdir(tmp_path)
    try:
        assert {"dy2st", "assert_same"} & runpy.run_path(str(script)).keys()
    finally:
        dy2st.set_code_level(None)
        dy2st.set_verbosity(None)
    printed = capsys.readouterr().out
    assert [shown for shown in OUTPUT.findall(page.read_text()) if shown not in printed] == []


@each(PAGES)
def test_the_links_of_a_page_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in dy2st.__all__ if f"`{name}" not in text] == []

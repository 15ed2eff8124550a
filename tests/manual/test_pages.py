"""The manual's code runs, and its reference is complete."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import ppmle

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_in_order_and_its_own_assertions_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "manual"}
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback show the page's own line numbers.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, page, "exec"), namespace)
    plt.close("all")
    assert {"ppmle", "pm"} & set(namespace)


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: ppmle\.(\w+)", (ROOT / "docs/reference.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(ppmle.__all__)


def test_every_path_that_the_architecture_names_exists():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", page)
    assert len(paths) > 50
    assert [p for p in paths if not ((ROOT / "ppmle" / p).exists() or (ROOT / p).exists())] == []

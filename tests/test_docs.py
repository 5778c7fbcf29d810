"""Every ```python block of the README and the manual runs, in order, a page to a namespace."""

import re
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([\w./-]+\.\w+)(?:#[\w-]*)?\)")


def name(page):
    return str(page.relative_to(ROOT))


def text(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(text(page))], ids=name)
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings, namespace = dict(jax.config.values), {"__name__": "__main__"}
    for block in BLOCK.finditer(text(page)):
        # Blank lines in front make a traceback show the page's own line numbers.
        source = "\n" * block.string.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, page, "exec"), namespace)
    assert jax.config.values == settings, "use a context manager, or later tests inherit the change"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    assert [link for link in LINK.findall(text(page)) if not (page.parent / link).exists()] == []

"""Imports run one way, as the manual's table says, and the manual's API page is true."""

import ast
import functools
import re
from pathlib import Path

import pytest

import jaxbound as jb

ROOT = Path(__file__).parent.parent


def table(page):
    """The names in backticks, for each cell of each row of the page's first table."""
    rows = re.search(r"(?m)(^\|.*\n)+", (ROOT / "docs" / page).read_text("utf-8"))[0].splitlines()
    return [[re.findall(r"`([\w.]+)`", cell) for cell in row.split("|")[1:-1]] for row in rows[2:]]


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("jaxbound"):
            yield from node.module.split(".")[1:2] or [name.name for name in node.names]


def test_imports_run_one_way():
    allowed = {part: may for parts, _, may in table("architecture.md") for part in parts}
    for path in (ROOT / "jaxbound").rglob("*.py"):
        part = Path(path.relative_to(ROOT / "jaxbound").parts[0]).stem
        if part not in ("cli", "plot", "__main__"):
            used = {name for name in imported_parts(path) if not name.startswith("_")}
            assert used <= {part, *allowed.get(part, [])}, path


@pytest.mark.parametrize("row", table("api.md"), ids=lambda row: row[0][0])
def test_the_api_page_names_what_exists(row):
    (part,), functions, results = row
    module = functools.reduce(getattr, part.split(".")[1:], jb)
    assert [name for name in functions + results if not hasattr(module, name)] == []


def test_every_public_function_has_been_timed():
    timed = re.findall(
        r"(?m)^\| `(?:\w+\.)?(\w+)`", (ROOT / "docs/everywhere.md").read_text("utf-8")
    )
    public = {name for _, functions, _ in table("api.md") for name in functions if name.islower()}
    assert public - set(timed) == set()

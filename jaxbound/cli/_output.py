"""Reports as JSON, and as tables and notes."""

import json
import math
import shutil
import textwrap
from typing import Any

import numpy as np

Report = dict[str, Any]


def plain(value: Any) -> Any:
    """The same structure with Python's own numbers and lists in place of arrays."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return np.asarray(value).tolist()


def records(columns: Report) -> list[Report]:
    """One dict a row, from columns that broadcast. A column that is None stays None."""
    rows = zip(*np.broadcast_arrays(*map(np.asarray, columns.values())), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def as_json(report: Report) -> str:
    """Strict JSON, which has null where a number is not finite."""
    return json.dumps(json.loads(json.dumps(report), parse_constant=lambda _: None), indent=2)


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"


def from_log(log: float) -> str:
    """A number that may be too small or too large for a float."""
    if abs(log) < 700 or math.isinf(log):
        return number(math.exp(log))
    return f"10^{log / math.log(10):.1f}"


def table(rows: list[dict[str, str]]) -> None:
    """Print rows of {heading: cell}, with no cell cut short however narrow the terminal is."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(heading, justify="right") for heading in rows[0])
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        grid.add_row(*row.values())
    print()
    Console(width=1000, markup=False, highlight=False).print(grid)
    print()


def note(text: str) -> None:
    width = min(100, shutil.get_terminal_size((100, 0)).columns)
    for line in text.splitlines():
        print(
            textwrap.fill(
                line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
        )

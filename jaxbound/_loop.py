"""The chunked loop: long work is cut into calls that show progress and can be interrupted."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax

from jaxbound._checks import is_traced

State = TypeVar("State")
Item = TypeVar("Item")

_SECONDS_BEFORE_BAR = 1.5


def with_progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yield the items. Once that proves slow, show a bar on a terminal or in a notebook."""
    start = time.monotonic()
    done = 0
    while done < len(items) and time.monotonic() - start < _SECONDS_BEFORE_BAR:
        yield items[done]
        done += 1
    if done == len(items):
        return
    from rich.console import Console  # Short calls need not pay for these imports.
    from rich.progress import track

    console = Console(stderr=True)
    if console.is_jupyter:
        yield from _in_notebook(items, done, description)
        return
    yield from track(
        items[done:],
        description,
        total=len(items),
        completed=done,
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )


def _in_notebook(items: Sequence[Item], done: int, description: str) -> Iterator[Item]:
    """Show a percentage, since rich's bar needs ipywidgets, which many kernels lack."""
    from IPython.display import Pretty, display

    line, shown = display(Pretty(""), display_id=True), None
    try:
        for index in range(done, len(items)):
            if (text := f"{description}: {100 * index // len(items)}%") != shown:
                line.update(Pretty(shown := text))
            yield items[index]
    finally:
        line.update(Pretty(""))


def run_chunks(
    advance: Callable[[State, Any], State],
    state: State,
    chunks: Sequence[Any],
    description: str,
    stop: Callable[[State], Any] | None = None,
) -> State:
    """Fold `advance` over the chunks, ending early once `stop(state)` is true."""
    for chunk in with_progress(chunks, description):
        state = advance(state, chunk)
        if not is_traced(state):
            jax.block_until_ready(state)  # Else the bar would count dispatches, not work.
        if stop is not None and stop(state):
            break
    return state

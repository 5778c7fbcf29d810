"""The command line: it shows the library's results, and holds no mathematics.

Each command is a module with `compute(options) -> report` and `show(report)`. The report is what
`--json` prints. The library is reached lazily, through `jb`, so that `--help` needs no JAX.
"""

import atexit
import gc
import importlib
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any

from jaxbound.cli._parser import parse

# The library's messages name its own arguments.
_AS_FLAGS = {
    r"\b(step|groups|delta)=(?=[\s.,)]|$)": r"--\1",
    r"\bmin_variance\b": "--min-variance",
    r"\bentropy\.principal\b": "the estimator 'principal'",
    r"overwrite=True": "--overwrite",
    r"give the key of": "give --key with",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 1 for bad input, 2 for bad usage and 130 for Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    atexit.register(gc.freeze)  # Collecting JAX's objects at exit would take a quarter of a second.
    before = signal.signal(signal.SIGINT, _interrupt)
    try:
        _run(parse(arguments))
    except BrokenPipeError:  # The reader has left, so the rest of the output has nowhere to go.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError as error:
        return _fail(f"Out of memory: use fewer rows. {error}")
    except (ValueError, ImportError) as error:
        return _fail(str(error))
    finally:
        signal.signal(signal.SIGINT, before)
    return 0


def _run(options: Any) -> None:
    from jaxbound.cli._output import as_json, plain

    command = importlib.import_module(f"jaxbound.cli._{options.command}")
    report = plain(command.compute(options))
    if options.json:
        print(as_json(report))
    else:
        command.show(report)
    sys.stdout.flush()


def _fail(message: str) -> int:
    for argument, flag in _AS_FLAGS.items():
        message = re.sub(argument, flag, message)
    print("jaxbound:", *message.splitlines(), file=sys.stderr)
    return 1


def _interrupt(*_: Any) -> None:
    # KeyboardInterrupt can be swallowed in JAX's callbacks, and there is nothing to save.
    show_cursor = b"\x1b[?25h\n" if os.isatty(2) else b""
    os.write(2, show_cursor + b"jaxbound: interrupted.\n")
    os._exit(130)

"""Each command in a new process, cold and with JAX's compilation cache, beside its target."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from benchmarks.everywhere.case import ONE_COLUMN, TALL, WIDE, rows
from benchmarks.timing import clock, mnist_path, print_table

MADE_UP = {f"{count}×{dim}": (count, dim) for count, dim in (*TALL, ONE_COLUMN[1], WIDE[1])}
CERTIFIED = "--latent 1 2 4 8 --lipschitz 10 --code sigmoid"
KDE = "--latent 2 10 60 --lipschitz 10 --code sigmoid --entropy kde --min-variance 0.01"
COMMANDS = [  # The command, its target in seconds, and how many runs to take the median of.
    ("--help", None, 3),
    ("bound --dim 100 --latent 1 4 20 --lipschitz 0.3 --entropy 0", None, 3),
    ("entropy t10k --method kde --min-variance 0.01", None, 1),
    (f"floor t10k {CERTIFIED}", 6, 3),
    (f"floor t10k {KDE}", 8, 3),
    ("floor t10k --latent 1 2 4 8 --target 10 --code sigmoid", None, 1),
    (f"floor train {CERTIFIED}", 20, 1),
    *((f"floor {name} {CERTIFIED}", None, 1) for name in MADE_UP),
    *((f"entropy {name}", None, 1) for name, (count, dim) in MADE_UP.items() if count > dim),
    ("entropy 601×3001 --method principal", None, 1),
    ("demo", 60, 1),
]
REACH_BOUNDS = """
import time, jax
start = time.perf_counter()
import jaxbound.bounds
print(time.perf_counter() - start)
"""


def python(*arguments, **variables):
    command, environment = [sys.executable, *arguments], os.environ | variables
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout


def resolve(word, folder):
    """The path of the file that a word stands for, or else the word."""
    if word in MADE_UP:
        np.save(path := Path(folder, "rows.npy"), rows(MADE_UP[word]))
        return path
    return mnist_path(word) if word in ("t10k", "train") else word


def cold_and_cached(command, runs):
    with tempfile.TemporaryDirectory() as folder:
        words = [resolve(word, folder) for word in command.split()]

        def seconds(**variables):
            return clock(lambda: python("-m", "jaxbound", *words, **variables))[0]

        cache = {
            "JAX_COMPILATION_CACHE_DIR": folder,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        cold = statistics.median(seconds() for _ in range(runs))
        seconds(**cache)
        return f"{cold:.2f}", f"{seconds(**cache):.2f}"


def main(pattern=""):
    """A pattern, given as the first argument, picks among the commands."""
    reach = statistics.median(float(python("-c", REACH_BOUNDS)) for _ in range(3))
    lines = [("`import jaxbound.bounds`, after `import jax`", f"{reach:.2f}", "", 0.3)]
    lines += [
        (f"`{command}`", *cold_and_cached(command, runs), target or "")
        for command, target, runs in COMMANDS
        if re.search(pattern, command)
    ]
    print_table(["command", "cold", "cached", "target"], lines)
    print(f"JAX {jax.__version__}")


if __name__ == "__main__":
    main(*sys.argv[1:])

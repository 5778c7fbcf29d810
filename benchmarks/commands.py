"""Each command from a cold start, in a new process, beside its target."""

import re
import statistics
import subprocess
import sys

import jax

from benchmarks.timing import clock, mnist_path, print_table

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
    ("demo", 60, 1),
]
REACH_BOUNDS = """
import time, jax
start = time.perf_counter()
import jaxbound.bounds
print(time.perf_counter() - start)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE).stdout


def seconds(command, runs):
    words = [mnist_path(word) if word in ("t10k", "train") else word for word in command.split()]
    return statistics.median(
        clock(lambda: python("-m", "jaxbound", *words))[0] for _ in range(runs)
    )


def main(pattern=""):
    """A pattern, given as the first argument, picks among the commands."""
    reach = statistics.median(float(python("-c", REACH_BOUNDS)) for _ in range(3))
    rows = [("`import jaxbound.bounds`, after `import jax`", f"{reach:.2f}", 0.3)]
    rows += [
        (f"`{command}`", f"{seconds(command, runs):.2f}", target or "")
        for command, target, runs in COMMANDS
        if re.search(pattern, command)
    ]
    print_table(["command", "seconds", "target"], rows)
    print(f"JAX {jax.__version__}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Side-by-side timing, shared by the benchmarks."""

import os
import time
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Timing(NamedTuple):
    first: float  # Includes compilation.
    warm: float  # The least of the later calls.
    result: object


def clock(work):
    """Seconds until the result of `work()` is ready, and that result."""
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    return time.perf_counter() - start, result


def race(contenders, repeats=3):
    """Time each of {name: work}. They take turns, so that drift in the machine hits all alike."""
    first = {name: clock(work) for name, work in contenders.items()}
    rounds = [{name: clock(work)[0] for name, work in contenders.items()} for _ in range(repeats)]
    return {
        name: Timing(seconds, min((each[name] for each in rounds), default=seconds), result)
        for name, (seconds, result) in first.items()
    }


def matrix_rate(size=4096):
    """Floating-point operations a second in a large, full-precision float32 product."""
    a = jax.random.normal(jax.random.key(0), (size, size), jnp.float32)
    product = jax.jit(lambda a, b: jnp.matmul(a, b, precision="highest"))
    return 2 * size**3 / race({"product": lambda: product(a, a)})["product"].warm


def print_table(header, rows):
    """Print Markdown, ready for the manual."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def mnist_path(part):
    """The images of "train" or "t10k", in the folder that JAXBOUND_DATA names."""
    return Path(os.environ["JAXBOUND_DATA"], "mnist", f"{part}-images-idx3-ubyte.gz")

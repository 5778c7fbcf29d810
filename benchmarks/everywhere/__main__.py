"""Every public function on inputs that nothing was tuned to, cold and warm, beside its peers.

python -m benchmarks.everywhere [PATTERN]

A pattern picks among the rows, by "part: function", such as `entropy` or `knn|survey`.
"""

import importlib
import re
import sys
import time
from functools import partial

import jax
import numpy as np

from benchmarks.timing import clock, print_table

PARTS = ("bounds", "lipschitz", "entropy", "floors", "training", "potential", "data", "plots")
SECONDS_OF_REPEATS = 0.3


def best(work, first):
    """The least time of a few more calls, or `first` if that was slow."""
    times, end = [first], time.perf_counter() + SECONDS_OF_REPEATS
    while min(times) < 1 and (len(times) < 3 or time.perf_counter() < end):
        times.append(clock(work)[0])
    time.sleep(0.1)  # Idle BLAS threads spin.
    return min(times)


def rounded(value):
    return f"{float(f'{value:.2g}'):,g}"


def measure(case, size, compilations):
    """A cell of the table, and the name of the fastest peer."""
    x = case.draw(size)
    jax.clear_caches()
    cold, _ = clock(partial(case.ours, x))
    x = case.draw(size)
    compilations.clear()
    second, ours = clock(partial(case.ours, x))
    assert not compilations, f"{case.function} compiled again, for new values of size {size}."
    warm = best(partial(case.ours, x), second)
    cell = f"{rounded(1e3 * cold)} / {rounded(1e3 * warm)}"
    times = {}
    for name, peer in case.peers.items():
        theirs = peer(x)
        times[name] = best(partial(peer, x), clock(partial(peer, x))[0])
        if case.same:
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3, err_msg=case.function)
    if not times:
        return cell, ""
    name = min(times, key=times.get)
    return f"{cell} **{rounded(times[name] / warm)}×**", name


def line(case, compilations):
    cells, peers = zip(*(measure(case, size, compilations) for size in case.sizes), strict=True)
    sizes = ", ".join("×".join(map(str, np.ravel(size))) for size in case.sizes)
    cells = cells if len(cells) == 3 else ("", *cells, "")
    return case.function, sizes, *cells, ", ".join(dict.fromkeys(peers))


def main(pattern=""):
    compilations = []

    def count(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            compilations.append(duration)

    jax.monitoring.register_event_duration_secs_listener(count)
    for part in PARTS:
        cases = importlib.import_module(f"benchmarks.everywhere.{part}").cases()
        lines = [
            line(case, compilations)
            for case in cases
            if re.search(pattern, f"{part}: {case.function}")
        ]
        if lines:
            print_table(["function", "sizes", "small", "usual", "ten times", "peer"], lines)
    print(f"Milliseconds, cold / warm, with JAX {jax.__version__}.")


if __name__ == "__main__":
    main(*sys.argv[1:])

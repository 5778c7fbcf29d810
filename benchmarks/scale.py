"""Time and peak memory of large KDE jobs, a process each: python -m benchmarks.scale [JOB ...]"""

import multiprocessing
import resource
import sys

import jax

import jaxbound as jb
from benchmarks.kde import sample
from benchmarks.timing import clock, mnist_path

JOBS = ("250000x16", "1000000x16", "50000x784", "200000x784", "mnist", "gradient")


def run(job):
    entropy = jb.entropy.kde
    if job == "mnist":
        x = jb.files.read(mnist_path("train"))
    elif job == "gradient":
        x, entropy = sample(50_000, 100), jax.value_and_grad(lambda x: jb.entropy.kde(x).value)
    else:
        x = sample(*map(int, job.split("x")))
    seconds, _ = clock(lambda: entropy(x))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB.
    print(f"{job}: {x.shape}, {seconds:.1f} s with compilation, {peak:.2f} GB at the peak")


if __name__ == "__main__":
    for job in sys.argv[1:] or JOBS:
        process = multiprocessing.get_context("spawn").Process(target=run, args=(job,))
        process.start()
        process.join()

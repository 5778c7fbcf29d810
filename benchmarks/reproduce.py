"""Every table and figure of both papers: tables go to standard output, and figures to a folder.

python -m benchmarks.reproduce [--quick] [--only PART ...]

The parts that use MNIST need JAXBOUND_DATA to name a folder that holds mnist/.
"""

import argparse
import os
import tempfile
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import jaxbound as jb
from benchmarks import latent_search, overfitting, paper_table, potential_experiments
from benchmarks.timing import mnist_path

FIGURES = Path(__file__).parent.parent / "docs" / "figures"
HAS_MNIST = "JAXBOUND_DATA" in os.environ
NO_MNIST = "Left out for want of MNIST: set JAXBOUND_DATA to a folder that holds mnist/.\n"
PUBLISHED_MNIST_ENTROPY = -494.5


def axes(rows=1, columns=1, size=(6.4, 4)):
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure.subplots(rows, columns)


def objective(quick):
    ax = jb.plot.noise_objective(784, 10, 1e5, -300.0, ax=axes())
    ax.set_title("d = 784, l = 10, h = −300, K = 10⁵")
    return ax


def mnist_entropy(quick):
    if not HAS_MNIST:
        return print(NO_MNIST)
    x = jb.files.read(mnist_path("t10k"))[: 1000 if quick else None]
    print(jb.entropy.kde(x, bandwidth="scott", covariance="full", min_variance=0.01))
    print(f"Published: {PUBLISHED_MNIST_ENTROPY}\n")


def mnist_floors(quick):
    if not HAS_MNIST:
        return print(NO_MNIST)
    survey = jb.survey(jb.files.read(mnist_path("t10k"))[: 1000 if quick else None])
    latents = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32]
    ax = jb.plot.floors(survey, latents, [3, 10, 30], code="sigmoid", ax=axes())
    ax.set_title(f"{survey.rows:,} MNIST test images, with a code in [0,1]")
    return ax


def bound_table(quick):
    latents, settings = paper_table.LATENTS, {}
    if quick:
        latents, settings = [2], {"epochs": 4, "seeds": 2}
    for name in paper_table.DISTRIBUTIONS:
        paper_table.report(name, [paper_table.measure(name, size, **settings) for size in latents])


def search(quick):
    latent_search.report(*latent_search.measure(**{"epochs": 1} if quick else {}))


def overfitting_panels(quick):
    shrink = 20 if quick else 1
    found = overfitting.synthetic(shrink) | overfitting.probes(shrink)
    if HAS_MNIST:
        found |= overfitting.mnist(shrink)
    overfitting.report(found)
    panels = ["U, N=50, true", "TN, N=50, true", "MNIST, N=500"]
    panels += ["U, N=50, regression", "TN, N=50, regression", "MNIST, N=20, l=60"]
    for ax, panel in zip(axes(2, 3, (5.4, 4)).flat, panels, strict=True):
        if panel.startswith("MNIST") and not HAS_MNIST:
            ax.set_title(f"{panel}: needs JAXBOUND_DATA")
            continue
        case = next(case for case in found if case.startswith(panel))
        if case.startswith("MNIST"):
            ax.axhline(overfitting.papers_line(), color="C4", label="the paper's line")
            ax.set_yscale("symlog", linthresh=0.1, linscale=0.3)
        jb.plot.training(found[case], ax=ax).set_title(case)
    return ax


def rates(quick):
    few = {"dims": (1, 2), "repeats": 3} if quick else {}
    short = {"horizon": 3200} if quick else {}
    potential_experiments.show_exponents(**few, **short, **{"draws": 2} if quick else {})
    potential_experiments.show_dimension(**few)
    potential_experiments.show_bounds(**{"repeats": 3} if quick else {})
    potential_experiments.show_regression(**short)


def memorization(quick):
    settings = {"steps": 10_000} if quick else {}
    potential_experiments.show_memorization(**settings)
    found = potential_experiments.memorization(**settings)
    problem, flow, kl = found["problem"], found["trajectory"], found["kl"]
    first, *others = axes(1, 3, (5, 3.8))
    jb.plot.trajectory(flow, kl, ax=first).set_title("25 rows in one dimension")

    def draw(ax, params, label, x=None):
        variables, base = problem.variables | {"params": params}, jb.potential.uniform_base(-1, 1)
        model = potential_experiments.MODEL
        fitted = jb.potential.normalize(jax.random.key(0), model, variables, base)
        jb.plot.density(fitted, x, limits=(-1, 1), label=label, ax=ax)

    records = {"Stopped early": np.argmin(kl), "Trained on": -1}
    for ax, (title, record) in zip(others, records.items(), strict=True):
        draw(ax, {"a": flow.params["a"][record]}, f"step {found['step'][record]:,}")
        draw(ax, problem.target["params"], "target", problem.data[0])
        ax.set_title(title)
    return first


# Each part prints its tables, and returns an axis of its figure if it has one.
PARTS = {
    part.__name__: part
    for part in (
        objective,
        mnist_entropy,
        mnist_floors,
        bound_table,
        search,
        overfitting_panels,
        rates,
        memorization,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small trial, in a temporary folder")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="jaxbound-")) if options.quick else FIGURES
    for name in options.only:
        print(f"## {name}{' (reduced, so not comparable)' * options.quick}\n", flush=True)
        if (ax := PARTS[name](options.quick)) is not None:
            path = folder / f"{name}.png"
            jb.plot.save(ax, path, overwrite=True, dpi=100)
            Image.open(path).convert("RGB").quantize().save(path)  # A third of the size.
            print(f"Drew {path}\n", flush=True)

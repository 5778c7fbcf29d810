"""What a survey says of each latent size."""

import math
from typing import Any

import numpy as np

import jaxbound as jb
from jaxbound._checks import as_real, require, require_positive
from jaxbound._constant import Lipschitz, log_lipschitz
from jaxbound.plot._canvas import CERTIFIED, CONDITIONAL, ERROR, axis, is_geometric, legend

_MOST_MARKERS = 16


def floors(
    survey: Any, latent: Any, lipschitz: Any, *, code: Any, target: Any = None, ax: Any = None
) -> Any:
    """The floor and PCA's error against latent size. A size whose floor reaches `target` fails.

    The arguments are those of `mse_floor`. Several Lipschitz constants give a line each.
    """
    sizes, log_ks = _sizes(latent), np.ravel(log_lipschitz(lipschitz))
    require(len(log_ks) > 0, "lipschitz is empty: give at least one K.")
    found = [jb.mse_floor(survey, sizes, Lipschitz(log=log_k), code=code) for log_k in log_ks]
    target = None if target is None else require_positive(target, "target")

    ax = axis(ax)
    style = _latent_axis(ax, sizes)
    pca = style | {"color": "0.45", "linestyle": ":", "label": "PCA's held-out error"}
    ax.plot(sizes, found[0].pca, **pca)
    for log_k, floor in zip(log_ks, found, strict=True):
        at = f"K ≤ {math.exp(log_k):.4g}" if log_k < 700 else f"log K ≤ {log_k:.4g}"
        (line,) = ax.plot(
            sizes, floor.certified, label=f"certified floor, {at}", **CERTIFIED, **style
        )
        if len(survey.entropies.value):
            hollow = style | {"color": line.get_color(), "markerfacecolor": "white"}
            label = f"conditional on the entropy, {at}"
            ax.plot(sizes, floor.conditional, label=label, **CONDITIONAL, **hollow)
    silent = sizes[np.any([np.asarray(floor.value) == 0 for floor in found], 0)]
    if len(silent):
        ax.plot(silent, 0 * silent, "kx", markersize=5, clip_on=False, label="0: no information")
    if target is not None:
        ax.axhline(target, color="firebrick", linestyle="-.", label=f"target {target:.4g}")
    ax.set(ylabel=ERROR, ylim=(0, None))
    legend(ax)
    return ax


def least_lipschitz(survey: Any, latent: Any, target: Any, *, code: Any, ax: Any = None) -> Any:
    """The least K that an error below `target` needs, as in `jb.floors.least_lipschitz`."""
    sizes, target = _sizes(latent), require_positive(target, "target")
    needed = jb.floors.least_lipschitz(survey, sizes, target, code=code)
    lines = [("certified", needed, CERTIFIED)]
    if len(survey.entropies.value):
        certified = jb.floors.least_lipschitz(survey.certified_only(), sizes, target, code=code)
        hollow = CONDITIONAL | {"markerfacecolor": "white"}
        lines = [
            ("certified", certified, CERTIFIED),
            ("conditional on the entropy", needed, hollow),
        ]

    ax = axis(ax)
    style = _latent_axis(ax, sizes)
    for label, least, kind in lines:
        # The log itself is drawn, since such a K can be beyond any float.
        ax.plot(sizes, np.asarray(least.log) / math.log(10), label=label, **style, **kind)
    for log, height, marker, label in [
        (-np.inf, 0, "kx", "no information"),
        (np.inf, 1, "k^", "no K is enough"),
    ]:
        if len(at := sizes[np.asarray(needed.log) == log]):
            edge = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            ax.plot(at, np.full(len(at), height), marker, label=label, **edge)
    ax.yaxis.set_major_formatter(
        lambda power, _: f"{10**power:.3g}" if abs(power) < 4 else f"$10^{{{power:g}}}$"
    )
    ax.set_ylabel(f"least K for an error below {target:.4g}")
    legend(ax)
    return ax


def _sizes(latent: Any) -> np.ndarray:
    sizes = np.unique(np.asarray(as_real(latent, "latent")))
    require(len(sizes) > 0, "latent is empty: give the sizes to draw.")
    return sizes


def _latent_axis(ax: Any, sizes: np.ndarray) -> dict[str, Any]:
    """Lay out the x-axis, and return the style of a line along it."""
    ax.set_xlabel("latent size")
    if is_geometric(sizes):
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:g}")
    if len(sizes) > _MOST_MARKERS:
        return {}
    ax.set_xticks(sizes, [f"{size:g}" for size in sizes])
    return {"marker": "o", "markersize": 4}

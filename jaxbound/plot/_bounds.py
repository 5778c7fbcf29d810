"""Bounds as functions of their arguments."""

import math
from typing import Any

import numpy as np

import jaxbound as jb
from jaxbound._checks import as_real, require
from jaxbound._constant import Lipschitz
from jaxbound.plot._canvas import axis, is_geometric, legend


def noise_objective(dim: Any, latent: Any, lipschitz: Any, entropy: Any, *, ax: Any = None) -> Any:
    """The paper's F(s) against log s, with its maximum F*, which is the noise bound."""
    setting = dim, latent, lipschitz, entropy
    bound = jb.bounds.noise_bound(*setting)
    require(np.ndim(bound.value) == 0, "Give one number for each argument, or use plot.sweep.")
    peak, best = float(bound.log_argmax), float(bound.value)
    peaked = math.isfinite(peak)
    # Left of the peak F falls as s^(l/d), and right of it as -√s, which is far faster.
    reach = np.clip(float(dim) / max(float(latent), 1e-3), 10, 60)
    low, high = (peak - reach, peak + 2 * np.log(reach) + 2) if peaked else (-25, 5)
    log_s = np.linspace(low, high, 512)
    values = np.asarray(jb.bounds.noise_objective_at_log(log_s, *setting))

    ax = axis(ax)
    ax.axhline(0, color="0.7", linewidth=0.8)
    label = "F(s)" if bound.log_value > -np.inf else "F(s), nowhere above 0: no information"
    (line,) = ax.plot(log_s / math.log(10), values, label=label)
    if peaked:
        power = peak / math.log(10)
        label = f"maximum F* = {best:.4g}, at s = $10^{{{power:.1f}}}$"
        ax.plot(power, best, "o", color=line.get_color(), label=label)
    drawn = np.concatenate([each.get_ydata() for each in ax.lines])
    if (top := drawn[np.isfinite(drawn)].max()) > 0:
        ax.set_ylim(-0.4 * top, 1.15 * top)
    ax.set(xlabel="log₁₀ s, the variance of the noise on the code", ylabel="F(s)")
    legend(ax)
    return ax


def sweep(x: Any, y: Any, values: Any, *, xlabel: str, ylabel: str, ax: Any = None) -> Any:
    """A heat map of a `Bound`, a `Floor` or an array, over two arguments.

    Pass x and y as they were broadcast, such as shapes (m, 1) and (n,). For two vectors, `values`
    has a row for each y. Floors of 0 are grey, and a `Floor` is hatched where it is conditional.
    """
    label, conditional = "", np.zeros((), bool)
    if isinstance(values, jb.Floor):
        conditional = np.asarray(values.conditional) > np.asarray(values.certified)
        label = "floor (hatched: conditional)" if conditional.any() else "certified floor"
    elif isinstance(values, jb.bounds.Bound):
        label = "floor, conditional on the entropy"
    heights = np.asarray(as_real(values.value if label else values, "values"))
    x, y, cells = _grid(_coordinates(x, "x"), _coordinates(y, "y"), heights.shape)
    conditional, heights = np.broadcast_to(conditional, heights.shape)[cells], heights[cells]
    silent = (heights == 0) & bool(label)

    ax = axis(ax)
    edges = _edges(x, ax.set_xscale), _edges(y, ax.set_yscale)
    mesh = ax.pcolormesh(*edges, np.ma.masked_where(silent, heights), vmin=0 if label else None)
    if conditional.any():
        hatched = np.ma.masked_where(~conditional, heights)
        ax.pcolor(*edges, hatched, hatch="//", facecolor="none", edgecolor="white", linewidth=0)
    ax.figure.colorbar(mesh, ax=ax, label=label + "; grey: 0" * bool(silent.any()))
    ax.set(xlabel=xlabel, ylabel=ylabel, facecolor="0.85")
    return ax


def _coordinates(values: Any, name: str) -> np.ndarray:
    if isinstance(values, Lipschitz):
        with np.errstate(over="ignore"):
            values = np.exp(np.asarray(values.log, np.float64))
    values = np.asarray(as_real(values, name), np.float64)
    require(np.isfinite(values), f"{name} must be finite. For a huge K, pass its log.")
    return values


def _grid(x: np.ndarray, y: np.ndarray, shape: tuple) -> tuple[np.ndarray, np.ndarray, tuple]:
    """The sorted x and y, and the index that gives an array of `shape` a row for each y."""
    message = (
        f"values of shape {shape} is no grid over x of shape {x.shape} and y of shape {y.shape}: "
        "it needs two axes, of at least two values each, with x along one and y along the other."
    )
    if x.ndim == y.ndim == 1:
        y = y[:, None]
    try:
        x, y = np.broadcast_to(x, shape), np.broadcast_to(y, shape)
    except ValueError:
        raise ValueError(message) from None
    (xs, column), (ys, row) = (np.unique(each, return_inverse=True) for each in (x, y))
    place = np.full((len(ys), len(xs)), -1)
    place[row.ravel(), column.ravel()] = np.arange(x.size)
    require(len(shape) == 2 and min(place.shape) > 1 and (place >= 0).all(), message)
    return xs, ys, np.unravel_index(place, shape)


def _edges(centres: np.ndarray, set_scale: Any) -> np.ndarray:
    """The cells' edges, on the scale that suits their centres."""
    geometric = is_geometric(centres)
    set_scale("log" if geometric else "linear")
    wider = np.pad(np.log(centres) if geometric else centres, 1, "reflect", reflect_type="odd")
    edges = (wider[1:] + wider[:-1]) / 2
    return np.exp(edges) if geometric else edges

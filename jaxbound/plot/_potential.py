"""The bias-potential model: its training and its density."""

from typing import Any

import jax
import numpy as np

import jaxbound as jb
from jaxbound._checks import as_real, as_rows, require, require_finite
from jaxbound.plot._canvas import axis, legend, legend_on_top

_GRID_SIDE = {1: 2048, 2: 192}  # By dimension.
_MOST_ROWS = 1000


def trajectory(result: Any, kl: Any = None, *, ax: Any = None) -> Any:
    """KL over time with its least value, and on the right-hand axis the RKHS norm.

    Args:
        result: a `Trajectory` from `potential.flow`, or a `Density` from `potential.fit`.
        kl: the KL divergence from the target, at each record. Without it the losses are drawn,
            and a fit's held-out loss is KL up to a constant.
    """
    if isinstance(result, jb.potential.Trajectory):
        records, curves = result, {"training loss": result.loss}
        unit, time = ("step", result.step) if result.time is None else ("time", result.time)
    elif isinstance(result, jb.potential.Density) and result.history is not None:
        records, unit, time = result.history, "step", result.history.step
        curves = {"training loss": records.train, "held-out loss": records.held_out}
    else:
        raise ValueError("result must come from potential.flow or potential.fit.")
    time, norm = np.asarray(time), np.asarray(records.norm)
    require(norm.ndim == 1, "result holds several flows: take one out, with jax.tree.map.")
    if kl is not None:
        kl = np.asarray(as_real(kl, "kl"))
        require(kl.shape == time.shape, f"kl must have one value for each of {len(time)} records.")
        curves = {"KL from the target": kl}

    ax = axis(ax)
    for label, values in curves.items():
        ax.plot(time, values, label=label)
    if kl is not None:
        best = np.nanargmin(kl)
        label = f"least KL, {kl[best]:.3g} at {unit} {time[best]:,.7g}"
        ax.plot(time[best], kl[best], "o", color="firebrick", label=label)
        ax.set_yscale("log")
    elif isinstance(result, jb.potential.Density):
        ax.axvline(result.step, color="firebrick", linestyle="-.", label=f"kept step {result.step}")
    ax.set_xscale("symlog", linthresh=time[1], linscale=0.3)
    ax.set(xlabel=unit, ylabel="loss" if kl is None else "KL, in nats", xlim=(0, None))

    right = ax.twinx()
    right.plot(time, norm, color="0.45", linestyle=":", label="RKHS norm (right)")
    right.set_ylabel("RKHS norm")
    if norm.max() > 0:
        right.set_yscale("log", nonpositive="mask")
    legend_on_top(ax, right)
    return ax


def density(
    fitted: Any, x: Any = None, *, limits: Any = None, label: str = "density", ax: Any = None
) -> Any:
    """A `Density` in one or two dimensions, with up to 1,000 rows of x as marks.

    `limits` is (low, high), for all axes or for each. By default it covers nearly all the mass.
    """
    if not isinstance(fitted, jb.potential.Density):
        raise ValueError("fitted must come from potential.fit or potential.normalize.")
    dim = len(fitted.centre)
    require(dim in _GRID_SIDE, f"Only 1 or 2 dimensions can be drawn, not {dim}: plot samples.")
    if x is not None:
        x = np.asarray(as_rows(x, least=1))
        require_finite(x)
        require(x.shape[1] == dim, f"x must have the density's {dim} columns, not {x.shape[1]}.")
        x = x[:: -(-len(x) // _MOST_ROWS)]
    limits = _limits(fitted, limits)
    sides = [np.linspace(low, high, _GRID_SIDE[dim]) for low, high in limits]
    points = np.stack(np.meshgrid(*sides), -1)
    log_prob = np.asarray(jb.potential.log_prob(fitted, points.reshape(-1, dim)), np.float64)
    heights = np.exp(log_prob).reshape(points.shape[:-1])

    ax = axis(ax)
    if dim == 1:
        ax.plot(*sides, heights, label=label)
        if x is not None:
            ax.plot(x[:, 0], np.zeros(len(x)), "k|", alpha=0.6, label="rows")
        ax.set(xlabel="x", ylabel="density", xlim=limits[0])
        legend(ax)
        return ax
    mesh = ax.pcolormesh(*sides, heights, cmap="Blues", vmin=0, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label=label)
    if x is not None:
        ax.plot(*x.T, ".", color="darkorange", markersize=2, markeredgewidth=0, alpha=0.7)
    ax.set(xlabel="column 0", ylabel="column 1", xlim=limits[0], ylim=limits[1])
    return ax


def _limits(fitted: Any, limits: Any) -> np.ndarray:
    """(low, high) for each axis."""
    dim = len(fitted.centre)
    if limits is None:
        drawn = jb.potential.sample(jax.random.key(0), fitted, 4000)
        low, high = np.quantile(drawn, [0.002, 0.998], 0)
        return np.stack([low - (high - low) / 8, high + (high - low) / 8], 1)
    limits = np.asarray(as_real(limits, "limits"), np.float64)
    require(
        limits.shape in ((2,), (dim, 2))
        and np.isfinite(limits).all()
        and (np.diff(limits) > 0).all(),
        "limits must be (low, high) with low < high, once or for each axis.",
    )
    return np.broadcast_to(limits, (dim, 2))

"""KL, total variation and W₂ between low-dimensional densities, given by their values on points."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import spatial

from jaxbound._checks import as_real, as_rows, float_dtype, require, require_finite

_MOST_PAIRS = 2**24
_COST_RANGE = 1e5


def kl_divergence(log_p: Any, log_q: Any) -> jax.Array:
    """KL(p‖q), from log-densities (up to a constant) on the same evenly spread points.

    The points lie along the last axis, and other axes broadcast. For two potentials over one base,
    pass −V at points drawn from that base.

    >>> x = np.linspace(-9, 9, 1000)
    >>> round(float(kl_divergence(-x**2 / 2, -(x - 1) ** 2 / 2)), 4)
    0.5
    """
    return _kl(*_log_densities(log_p, log_q))


def total_variation(log_p: Any, log_q: Any) -> jax.Array:
    """½∫|p − q|, from the same arguments as `kl_divergence`.

    >>> round(float(total_variation([0.0, 0.0], [0.0, -np.inf])), 4)
    0.5
    """
    return _total_variation(*_log_densities(log_p, log_q))


def wasserstein(x: Any, y: Any, *, log_p: Any = None, log_q: Any = None) -> float:
    """The exact W₂ between points x with weights ∝ exp(log_p) and y with weights ∝ exp(log_q).

    A sample needs no weights; a density is a grid with its log-density. This runs on the host.
    Beyond one dimension it takes at most 2²⁴ pairs, such as 4,096 points on each side.

    >>> wasserstein([0.0, 1.0], [3.0, 4.0])
    3.0
    """
    (x, p), (y, q) = _measure(x, log_p, "x", "log_p"), _measure(y, log_q, "y", "log_q")
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"x has {x.shape[1]} columns and y {y.shape[1]}: match them.")
    if x.shape[1] > 1 and len(x) * len(y) > _MOST_PAIRS:
        raise ValueError(f"x and y make more than {_MOST_PAIRS:,} pairs: pass fewer points.")
    # Both get one total, below 1. Powers of two keep a sample's equal masses exact.
    shift = -np.frexp(p.sum() * q.sum())[1]
    p, q = np.ldexp(p * q.sum(), shift), np.ldexp(q * p.sum(), shift)
    exponent = np.frexp(max(abs(x).max(), abs(y).max()))[1]  # So that no square overflows.
    x, y = np.ldexp(x, -exponent), np.ldexp(y, -exponent)
    cost = _on_a_line(x[:, 0], p, y[:, 0], q) if x.shape[1] == 1 else _by_simplex(x, p, y, q)
    return float(np.ldexp(np.sqrt(cost / p.sum()), exponent))


def _log_density(values: Any, name: str) -> Any:
    values = as_real(values, name)
    if values.ndim == 0:
        raise ValueError(f"{name} must hold one log-density for each point.")
    require(values < np.inf, f"{name} contains NaN or +infinity, which is no log-density.")
    require((values > -np.inf).any(-1), f"{name} is −infinity everywhere: cover its support.")
    return values


def _log_densities(log_p: Any, log_q: Any) -> list[Any]:
    pair = _log_density(log_p, "log_p"), _log_density(log_q, "log_q")
    if pair[0].shape[-1] != pair[1].shape[-1]:
        raise ValueError("log_p and log_q must be on the same points, along their last axis.")
    return [values.astype(float_dtype()) for values in pair]


@jax.jit
def _kl(log_p: Any, log_q: Any) -> jax.Array:
    log_p, log_q = jnp.broadcast_arrays(jax.nn.log_softmax(log_p), jax.nn.log_softmax(log_q))
    ratio = jnp.where(log_p == -jnp.inf, 0, log_p - log_q)
    return jnp.where(ratio == jnp.inf, ratio, jnp.exp(log_p) * ratio).sum(-1)


@jax.jit
def _total_variation(log_p: Any, log_q: Any) -> jax.Array:
    p, q = jnp.broadcast_arrays(jax.nn.softmax(log_p), jax.nn.softmax(log_q))
    return jnp.abs(p - q).sum(-1) / 2


def _measure(points: Any, log_weights: Any, name: str, weights_name: str) -> tuple[Any, Any]:
    points = np.asarray(as_rows(points, name, least=1), np.float64)
    require_finite(points, name)
    if log_weights is None:
        return points, np.ones(len(points))
    log_weights = np.asarray(_log_density(log_weights, weights_name), np.float64)
    if log_weights.shape != (len(points),):
        raise ValueError(f"{weights_name} needs one value for each of {name}'s {len(points)} rows.")
    weights = np.exp(log_weights - log_weights.max())
    return points[weights > 0], weights[weights > 0]


def _by_simplex(x: np.ndarray, p: np.ndarray, y: np.ndarray, q: np.ndarray) -> float:
    """The solver errs by a share of the greatest cost, so costs far above the answer are capped."""
    import ot  # It loads every array library that it finds, which can take seconds.

    costs = spatial.distance.cdist(x, y, "sqeuclidean")
    least = cap = costs.max()
    while cap > 0:
        plan = ot.emd(p, q, np.minimum(costs, cap) / cap, numItermax=2**31 - 1)
        least = min(least, np.vdot(plan, costs))
        cap = _COST_RANGE * least if 10 * _COST_RANGE * least < cap else 0
    return least


def _on_a_line(x: np.ndarray, p: np.ndarray, y: np.ndarray, q: np.ndarray) -> float:
    """There the best coupling matches quantiles."""
    by_x, by_y = np.argsort(x), np.argsort(y)
    below_x, below_y = np.cumsum(p[by_x])[:-1], np.cumsum(q[by_y])[:-1]
    cuts = np.concatenate([[0], below_x, below_y])
    order = np.argsort(cuts, kind="stable")  # One merge, since both runs are sorted.
    passed_y = np.cumsum(order >= len(x))
    gaps = x[by_x][np.arange(len(cuts)) - passed_y] - y[by_y][passed_y]
    return (np.diff(cuts[order], append=p.sum()).clip(0) * gaps**2).sum()

"""The noise bound of Venkatasubramanian, Moushegian, Aloui and Tarokh.

In u = log 4s, with p = l/d, r = 2p and level = 2·log(4pαβ/γ), the objective is

    F = αβ·sigmoid(u)^p·(1 − r·exp((ramp(u) − level)/2)),

and its peak is where ramp(u) + 2·softplus(u) = level.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbound._checks import require_choice, require_count
from jaxbound.bounds._arguments import DIM, LATENT, LIPSCHITZ, Kind, evaluate, logarithm
from jaxbound.bounds._bound import Bound, Mask, Sweep, assemble, rounding
from jaxbound.bounds._inequalities import LOG_2_PI_E
from jaxbound.bounds._peak import Problem, asymptote, first_guess, point, pose, root

CUBE_ENTROPY = Kind(
    "entropy",
    "at most 0 for the noise bound, whose data lies in [0,1]^dim: for other data use tube_bound",
    lambda x: x <= 0,
)
_S = Kind("s", "a variance, so at least 0", lambda x: x == x, logarithm)
_LOG_S = Kind("log_s", "a number, not NaN", lambda x: x == x)

_GRID_BLOCK = 8  # Grid points evaluated at once, which sets the memory of a sweep.
_GRID_SPAN = (-1.5, 0.5)  # Around the first guess, in log s. The peak is always inside.


def noise_objective(s: Any, dim: Any, latent: Any, lipschitz: Any, entropy: Any) -> jax.Array:
    """The floor that noise of variance s on the code proves. It may be negative.

        F(s) = αβ·(s/(s + 1/4))^(l/d) − γ√s,    α = d/(2πe), β = exp(2h/d), γ = 2K√(ld).

    >>> print(f"{noise_objective(0.01, 100, 20, 0.1, 0.0):.3f}")
    2.157
    """
    return evaluate(_objective, {_S: s, **_named(dim, latent, lipschitz, entropy)})


def noise_objective_at_log(
    log_s: Any, dim: Any, latent: Any, lipschitz: Any, entropy: Any
) -> jax.Array:
    """F(exp(log_s)), for the variances that are too small for a float.

    >>> print(f"{noise_objective_at_log(-200.0, 100, 2, 1e40, 0.0):.3f}")
    0.100
    """
    return evaluate(_objective, {_LOG_S: log_s, **_named(dim, latent, lipschitz, entropy)})


def noise_bound(
    dim: Any, latent: Any, lipschitz: Any, entropy: Any, *, method: str = "exact", points: int = 256
) -> Bound:
    """The paper's floor F* = max F(s), for data and reconstructions in [0,1]^d. See `tube_bound`.

    Args:
        method: "exact" is the maximum, rounded down. "grid" is the best of `points` log-spaced
            variances, in a range that follows the arguments. "closed_form" is F(ŝ), with
            ŝ = (γ/(2·4^p·αβ·p))^(1/(p − 1/2)) and p = l/d; it is 0 for l ≥ d/2 or F(ŝ) < 0.

    >>> for method in ("exact", "grid", "closed_form"):
    ...     print(f"{noise_bound(100, 20, 0.1, 0.0, method=method).value:.3f}")
    2.214
    2.214
    2.200
    """
    require_choice(method, "method", ("exact", "grid", "closed_form"))
    points = require_count(points, "points", least=2)
    return evaluate(noise, _named(dim, latent, lipschitz, entropy), method=method, points=points)


def in_practical_regime(lipschitz: Any) -> jax.Array:
    """Whether K ≥ 1/(πe√2) ≈ 0.083, where the noise bound is positive exactly when l < d/2.

    >>> in_practical_regime([0.08, 0.09]).tolist()
    [False, True]
    """
    return evaluate(_practical, {LIPSCHITZ: lipschitz})


def _named(dim: Any, latent: Any, lipschitz: Any, entropy: Any) -> dict[Kind, Any]:
    return {DIM: dim, LATENT: latent, LIPSCHITZ: lipschitz, CUBE_ENTROPY: entropy}


def _practical(log_k: Sweep) -> Mask:
    return log_k >= -math.log(math.pi * math.e * math.sqrt(2))


def _objective(log_s: Sweep, dim: Sweep, latent: Sweep, log_k: Sweep, entropy: Sweep) -> Sweep:
    gains = (log_s > -jnp.inf) & (entropy > -jnp.inf)
    costs = (log_s > -jnp.inf) & (log_k > -jnp.inf) & (latent > 0)
    blur = jax.nn.softplus(-jnp.where(gains, log_s, 0) - math.log(4))
    log_gain = (2 * jnp.where(gains, entropy, 0) - latent * blur) / dim - LOG_2_PI_E
    log_cost = jnp.where(costs, log_k + (log_s + jnp.log(jnp.where(costs, latent, 1) * dim)) / 2, 0)
    return jnp.where(gains, dim * jnp.exp(log_gain), 0) - jnp.where(costs, 2 * jnp.exp(log_cost), 0)


def noise(
    dim: Sweep,
    latent: Sweep,
    log_k: Sweep,
    entropy: Sweep,
    *,
    method: str = "exact",
    points: int = 0,
) -> Bound:
    possible, coded = entropy > -jnp.inf, latent > 0
    entropy = jnp.where(possible, entropy, 0)
    latent = jnp.where(coded, latent, dim / 4)
    terms: tuple = (
        jnp.log(2 * latent / dim),
        math.log(2) - 2 * LOG_2_PI_E,
        4 * (entropy / dim),
        -2 * log_k,
    )
    problem, headroom, positive = pose(2 * latent, dim, sum(terms) - rounding(*terms), 2.0)

    if method == "closed_form":
        u = asymptote(problem)
        factor = _factor(problem, u, 0.0, jnp.zeros_like(u))
        positive &= problem.gap > 0
    elif method == "grid":
        u, factor = _best_on_grid(problem, _guess(problem, headroom), points)
    else:

        def residual(u: Sweep) -> Sweep:
            at = point(u, problem)
            return at.ramp + 2 * at.softplus - problem.level

        u = root(residual, _guess(problem, headroom))
        factor = point(u, problem).slope  # What the factor comes to at the peak.

    positive &= factor > 0
    log_fraction = _log_fraction(problem, u, jnp.where(positive, factor, 1))
    # With no code, F is αβ at every s > 0.
    log_share = jnp.where(coded, log_fraction, 0) - LOG_2_PI_E
    log_s = jnp.where(coded, u - math.log(4), 0)
    return assemble(dim, entropy, log_share, log_s, possible & (positive | ~coded))


def _guess(problem: Problem, headroom: Sweep) -> Sweep:
    guess = first_guess(problem, headroom, 2 + problem.ratio, rise=2.0)
    return jnp.minimum(guess, problem.level / 3)  # The root is left of both.


def _factor(problem: Problem, centre: Sweep, offset: Any, tilt: Sweep) -> Sweep:
    """1 − r·exp((ramp − level)/2) at u = centre + offset, given tilt = gap·centre − level.

    The parts come apart because the offset may be below the centre's rounding step.
    """
    ratio, gap, level = problem
    u = centre + offset
    at = point(u, problem)
    excess = jnp.where(u > 0, at.ramp - level, tilt + gap * offset + ratio * at.softplus)
    near_one = gap < 0.5
    log_ratio = jnp.where(near_one, jnp.log1p(-jnp.where(near_one, gap, 0)), jnp.log(ratio))
    return -jnp.expm1(jnp.minimum(log_ratio + excess / 2, 1))


def _log_fraction(problem: Problem, u: Sweep, factor: Sweep) -> Sweep:
    """log(F/αβ)."""
    return jnp.log(factor) - problem.ratio / 2 * point(u, problem).softminus


def _best_on_grid(problem: Problem, centre: Sweep, points: int) -> tuple[Sweep, Sweep]:
    """The best u of the grid, and its factor."""
    gap = problem.gap
    tilt = jnp.where(gap > 0, gap * (centre - asymptote(problem)), gap * centre - problem.level)
    fixed, fixed_centre, fixed_tilt = lax.stop_gradient((problem, centre, tilt))

    def score(offset: Any) -> Sweep:
        # log F less a constant: far to the left, softplus(-u) changes by just the offset.
        factor = jnp.maximum(_factor(fixed, fixed_centre, offset, fixed_tilt), 0)
        u = fixed_centre + offset
        at = point(u, fixed)
        blur = jnp.where(fixed_centre < 0, at.softplus - offset, at.softminus)
        return jnp.log(factor) - fixed.ratio / 2 * blur

    def keep_best(best: tuple[Sweep, Sweep], offsets: jax.Array) -> tuple[Any, None]:
        for each, offset in zip(jax.vmap(score)(offsets), offsets, strict=True):
            best = jnp.maximum(each, best[0]), jnp.where(each > best[0], offset, best[1])
        return best, None

    grid = np.linspace(*_GRID_SPAN, points, dtype=centre.dtype)
    blocks = jnp.asarray(np.resize(grid, (-(-points // _GRID_BLOCK), _GRID_BLOCK)))
    start = jnp.full_like(fixed_tilt, -jnp.inf), jnp.zeros_like(fixed_tilt)
    (_, offset), _ = lax.scan(keep_best, start, blocks)
    return centre + offset, _factor(problem, centre, offset, tilt)

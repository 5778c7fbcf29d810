"""The tube bound."""

import math
from typing import Any

import jax.numpy as jnp

from jaxbound.bounds._arguments import DIM, ENTROPY, LATENT, LIPSCHITZ, evaluate
from jaxbound.bounds._bound import Bound, Sweep, assemble, rounding
from jaxbound.bounds._peak import first_guess, point, pose, root


def tube_bound(dim: Any, latent: Any, lipschitz: Any, entropy: Any) -> Bound:
    """The best floor that follows from (d, l, K, h), for any encoder and any support.

        T = max over w > 0 of (w²/π)·(h − (d − l)·log w − l·log(w + K)), or 0 if that is negative.

    For a code in a box of side r, pass r·K. The result is rounded down.

    >>> print(f"{tube_bound(100, 20, (2.25 / 4) ** 2, 0.0).value:.3f}")
    4.901
    """
    return evaluate(tube, {DIM: dim, LATENT: latent, LIPSCHITZ: lipschitz, ENTROPY: entropy})


def tube(dim: Sweep, latent: Sweep, log_k: Sweep, entropy: Sweep) -> Bound:
    """In v = log(w/K), the peak is where ramp + slope/2 = h/d − log K."""
    possible = entropy > -jnp.inf
    entropy = jnp.where(possible, entropy, 0)
    log_spread = entropy / dim
    level = log_spread - log_k - rounding(log_spread, log_k)
    level = jnp.where((latent == 0) & (level < -1e6), 0, level)  # No code: K plays no part.
    problem, headroom, positive = pose(latent, dim, level, bend_at_dip=0.0)

    def residual(v: Sweep) -> Sweep:
        at = point(v, problem)
        return at.ramp + at.slope / 2 - problem.level

    # slope/2 is gap/2 + r·sigmoid(v)/2, and on the left sigmoid is like softplus.
    shifted = problem._replace(level=problem.level - problem.gap / 2)
    weight = 1.5 * jnp.maximum(problem.ratio, 1e-6)
    peak = point(root(residual, first_guess(shifted, headroom, weight, rise=1.0)), problem)

    positive &= possible & (peak.slope > 0)
    slope = jnp.where(positive, peak.slope, 1)
    log_width = -slope / 2 - problem.ratio * peak.softminus  # In units of exp(h/d).
    log_share = 2 * log_width + jnp.log(slope / (2 * math.pi))
    return assemble(dim, entropy, log_share, log_width + log_spread, positive)

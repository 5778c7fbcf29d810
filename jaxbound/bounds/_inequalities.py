"""The two classical inequalities behind the noise bound."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbound._checks import is_traced, require
from jaxbound.bounds._arguments import DIM, ENTROPY, Kind, evaluate, logarithm
from jaxbound.bounds._bound import Sweep, assemble, rounding

LOG_2_PI_E = math.log(2 * math.pi * math.e)

_DISCRETE_ENTROPY = Kind("entropy", "at least 0 for a discrete variable", lambda x: x >= 0)
_CLASSES = Kind(
    "classes", "a finite number that is at least 2", lambda x: (x > 0.693) & (x < np.inf), logarithm
)


def estimation_error_bound(entropy: Any, dim: Any = 1) -> jax.Array:
    """The least squared error of any estimate of X from Y: d·exp(2·h(X|Y)/d)/(2πe).

    A Gaussian attains it. This is the entropy of one with variance 4:

    >>> print(f"{estimation_error_bound(0.5 * math.log(2 * math.pi * math.e * 4)):.3f}")
    4.000
    """
    return evaluate(_estimation_error, {ENTROPY: entropy, DIM: dim})


def fano_bound(entropy: Any, classes: Any) -> jax.Array:
    """Fano's least probability of guessing X wrongly from Y: (H(X|Y) − log 2)/log |𝒳|, or 0.

    `entropy` is H(X|Y) in nats, like every entropy here. Three bits among 16 classes:

    >>> print(f"{fano_bound(3 * math.log(2), 16):.3f}")
    0.500
    """
    bound = evaluate(_fano, {_DISCRETE_ENTROPY: entropy, _CLASSES: classes})
    if not is_traced(bound):
        require(bound == bound, "entropy must be at most log(classes): give it in nats, not bits.")
    return bound


def _estimation_error(entropy: Sweep, dim: Sweep) -> Sweep:
    possible = entropy > -jnp.inf
    log_share = jnp.full_like(dim, -LOG_2_PI_E)
    return assemble(dim, jnp.where(possible, entropy, 0), log_share, log_share, possible).value


def _fano(entropy: Sweep, log_classes: Sweep) -> Sweep:
    bound = jnp.maximum(entropy - math.log(2) - rounding(entropy), 0) / log_classes
    return bound * jnp.where(entropy <= log_classes * (1 + 1e-5), 1, jnp.nan)

"""The result of a bound, and the last step that all bounds share."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxbound._summary import summary

Sweep = Float[Array, "*sweep"]
Mask = Bool[Array, "*sweep"]

# Rounding is allowed this many machine epsilons of each term that it acts on.
_EPSILONS = 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Bound:
    """A floor on the squared error, summed over features.

    Attributes:
        value: the floor. It underflows, or stops at the largest float, long before its log.
        log_value: its natural log, which is -inf exactly when the floor is 0.
        log_argmax: the log of the noise variance s, or of the tube width w, that gives it.
    """

    value: Any
    log_value: Any
    log_argmax: Any

    @property
    def argmax(self) -> jax.Array:
        """s or w itself, which is 0 where the floor is 0."""
        return jnp.exp(self.log_argmax)

    def __repr__(self) -> str:
        return summary("Bound", {"value": self.value, "log_value": self.log_value})


def rounding(*terms: Sweep | float) -> Sweep:
    """The most that rounding can have moved a sum of these terms, as a constant."""
    size: Any = lax.stop_gradient(sum(jnp.abs(term) for term in terms))
    return _EPSILONS * jnp.finfo(size.dtype).eps * jnp.where(jnp.isfinite(size), size, 0)


def assemble(
    dim: Sweep, entropy: Sweep, log_share: Sweep, log_argmax: Sweep, positive: Mask
) -> Bound:
    """The floor d·exp(2h/d)·share, rounded down, or 0 where it is not `positive`."""
    terms = jnp.log(dim), 2 * (entropy / dim), log_share
    log_value = jnp.where(positive, sum(terms) - rounding(*terms), -jnp.inf)
    highest = math.log(jnp.finfo(log_value.dtype).max) - 1e-4  # An infinite floor would be false.
    value = jnp.exp(jnp.minimum(log_value, highest))
    return Bound(value, log_value, jnp.where(positive, log_argmax, -jnp.inf))

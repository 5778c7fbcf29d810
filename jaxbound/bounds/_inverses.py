"""The least latent size, and the least K, at which a bound does not rule out a target error.

Both search the bound itself, which is rounded down, so they never rule out too much.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbound._checks import require_choice
from jaxbound._constant import Lipschitz
from jaxbound.bounds._arguments import DIM, ENTROPY, LATENT, LIPSCHITZ, Kind, evaluate, logarithm
from jaxbound.bounds._bound import Bound, Mask, Sweep
from jaxbound.bounds._noise import CUBE_ENTROPY, noise
from jaxbound.bounds._tube import tube

_TARGET = Kind("target", "an error above 0, summed over features", lambda x: x > -np.inf, logarithm)
_BOUNDS = {"tube": (tube, ENTROPY), "noise": (noise, CUBE_ENTROPY)}


def least_latent(
    target: Any, dim: Any, lipschitz: Any, entropy: Any, *, bound: str = "tube"
) -> jax.Array:
    """The least whole l ≥ 0 whose floor is below `target`. Every smaller size is ruled out.

    `bound` is "tube" or "noise". The result is a float, since it is infinite if no size will do.

    >>> int(least_latent(4.5, 100, 0.1, 0.0, bound="noise"))
    6
    """
    require_choice(bound, "bound", _BOUNDS)
    floor, entropy_kind = _BOUNDS[bound]
    arguments = {_TARGET: target, DIM: dim, LIPSCHITZ: lipschitz, entropy_kind: entropy}
    return evaluate(_least_latent, arguments, floor=floor)


def least_lipschitz(
    target: Any, dim: Any, latent: Any, entropy: Any, *, bound: str = "tube"
) -> Lipschitz:
    """The K at which the floor falls to `target`. Every smaller K is ruled out.

    `bound` is "tube" or "noise". K is 0 if nothing is ruled out, and infinite if everything is,
    which takes l = 0. It is differentiable in all four arguments.

    >>> print(f"{least_lipschitz(4.901, 100, 20, 0.0).value:.3f}")
    0.316
    """
    require_choice(bound, "bound", _BOUNDS)
    floor, entropy_kind = _BOUNDS[bound]
    arguments = {_TARGET: target, DIM: dim, LATENT: latent, entropy_kind: entropy}
    return evaluate(_least_lipschitz, arguments, floor=floor)


def _bisect(holds: Callable[[Sweep], Mask], low: float, like: Sweep) -> tuple[Sweep, Sweep]:
    """The adjacent floats in [low, inf] between which `holds` turns false.

    Floats of one sign are ordered as their bits are, so one step a bit covers their whole range.
    """
    bits = jnp.finfo(like.dtype).bits
    integer = np.dtype(f"int{bits}")

    def to_float(rank: jax.Array) -> Sweep:
        size = lax.bitcast_convert_type(jnp.abs(rank), like.dtype)
        return jnp.where(rank < 0, -size, size)

    def to_rank(value: float) -> jax.Array:
        rank = int(np.sign(value)) * np.array(abs(value), like.dtype).view(integer)
        return jnp.full_like(like, rank, integer)

    def halve(_: Any, ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        lower, upper = ends
        middle = (lower & upper) + ((lower ^ upper) >> 1)  # Their mean, without overflow.
        below = holds(to_float(middle))
        return jnp.where(below, middle, lower), jnp.where(below, upper, middle)

    lower, upper = lax.fori_loop(0, bits + 1, halve, (to_rank(low), to_rank(np.inf)))
    return to_float(lower), to_float(upper)


def _least_latent(*arguments: Sweep, floor: Callable[..., Bound]) -> Sweep:
    log_target, dim, log_k, entropy = lax.stop_gradient(arguments)

    def ruled_out(latent: Sweep) -> Mask:
        # A constant decoder gains nothing from a code, however large.
        latent = jnp.where(log_k == -jnp.inf, 0, jnp.floor(latent))
        return floor(dim, latent, log_k, entropy).log_value >= log_target

    return _bisect(ruled_out, 0.0, dim)[1]


def _least_lipschitz(*arguments: Sweep, floor: Callable[..., Bound]) -> Lipschitz:
    def surplus(log_k: Sweep, log_target: Sweep, dim: Sweep, latent: Sweep, h: Sweep) -> Sweep:
        return floor(dim, latent, log_k, h).log_value - log_target

    fixed = lax.stop_gradient(arguments)
    log_k, above = _bisect(lambda log_k: surplus(log_k, *fixed) >= 0, -np.inf, fixed[0])
    log_k = jnp.where(above == jnp.inf, above, log_k)
    finite = jnp.isfinite(log_k)

    def divide(linear: Callable[[Sweep], Sweep], y: Sweep) -> Sweep:
        slope = linear(jnp.ones_like(y))
        return y / jnp.where(slope < 0, slope, -1)

    crossing = lax.custom_root(
        lambda log_k: surplus(log_k, *arguments),
        jnp.where(finite, log_k, 0),
        lambda _, found: found,
        divide,
    )
    return Lipschitz(log=jnp.where(finite, crossing, log_k))

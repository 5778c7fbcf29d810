"""Finding the peak of either bound's objective.

With v the log of the scaled noise variance or tube width, both peaks are the rightmost root of a
convex function

    ramp(v) + bend(v) - level,      ramp(v) = v + r·softplus(-v),

where r is l/d for the tube and 2l/d for the noise, and the bend rises. The bound is positive
exactly when the ramp's slope at that root is.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxbound.bounds._bound import Mask, Sweep

# Above this level the root's exp(-v) has underflowed, so K might as well be 0.
_HIGHEST_LEVEL = 3000.0
# The first guess is within 0.7 of the root, two steps within 1e-7, and three within rounding.
_STEPS = {"float32": 2, "float64": 3}


class Problem(NamedTuple):
    ratio: Sweep  # r
    gap: Sweep  # 1 - r, from the sizes themselves: it decides the bound when it is small.
    level: Sweep


class Point(NamedTuple):
    """The functions of v that both bounds need, without cancellation on either side of 0."""

    ramp: Sweep
    slope: Sweep  # The ramp's.
    softplus: Sweep
    softminus: Sweep  # softplus(-v)


def point(v: Sweep, problem: Problem) -> Point:
    ratio, gap, _ = problem
    right = v > 0
    tail = jnp.exp(jnp.where(right, -v, v))
    corner = jnp.log1p(tail)
    turn = ratio * tail / (1 + tail)
    return Point(
        ramp=jnp.where(right, v, gap * v) + ratio * corner,
        slope=jnp.where(right, 1 - turn, gap + turn),
        softplus=jnp.where(right, v, 0) + corner,
        softminus=jnp.where(right, 0, -v) + corner,
    )


def pose(used: Sweep, dim: Sweep, level: Sweep, bend_at_dip: float) -> tuple[Problem, Sweep, Mask]:
    """The problem with r = used/dim, its headroom, and where the bound is positive.

    For r >= 1 the ramp dips to its least value where softplus(v) = log r, and the bend is
    `bend_at_dip`·log r there. The headroom is how far the level is above their sum. Where the
    bound is 0 the level is replaced by a harmless one, which keeps NaN out of derivatives.
    """
    ratio, gap = used / dim, (dim - used) / dim
    dip = (1 + bend_at_dip) * _softplus_at_dip(gap)
    dip += jnp.where(gap < 0, -gap * jnp.log1p(-1 / jnp.where(gap < 0, gap, -1)), 0)
    lowest = -(float(jnp.finfo(level.dtype).max) ** 0.4)  # Its square must stay finite.
    level = jnp.minimum(level, _HIGHEST_LEVEL)
    positive = level > jnp.where(gap > 0, lowest, dip)
    level = jnp.where(positive, level, dip + 1)
    return Problem(ratio, gap, level), level - dip, positive


def _softplus_at_dip(gap: Sweep) -> Sweep:
    return jnp.log1p(jnp.maximum(-gap, 0))


def asymptote(problem: Problem) -> Sweep:
    """level/gap: for r < 1, the root's limit as the level falls, and an upper bound on it."""
    return problem.level / jnp.where(problem.gap > 0, problem.gap, 1)


def first_guess(problem: Problem, headroom: Sweep, weight: Sweep, rise: float) -> Sweep:
    """A point near the root, taking the equation as gap·v + weight·softplus(v) = level.

    `rise` is the rate at which its left side grows with softplus(v) just beyond the ramp's dip.
    """
    narrow = problem.gap > 0
    gap = jnp.where(narrow, problem.gap, 1)
    # With exp for softplus the root is a Lambert function, which softplus is near in turn.
    lambert = gap / weight * jax.nn.softplus(asymptote(problem) + jnp.log(weight / gap))
    beyond_dip = _softplus_at_dip(problem.gap) + headroom / rise
    softplus = jnp.where(narrow, lambert, beyond_dip)
    softplus = jnp.maximum(softplus, float(jnp.finfo(softplus.dtype).tiny) ** 0.4)
    guess = softplus + jnp.log(-jnp.expm1(-softplus))
    return jnp.where(narrow & (asymptote(problem) < guess), asymptote(problem), guess)


def root(residual: Callable[[Sweep], Sweep], guess: Sweep) -> Sweep:
    """The root by Halley's method, differentiated implicitly to any order.

    A fixed number of steps suffices from `first_guess`, so shards never wait for each other.
    """

    def solve(function: Callable[[Sweep], Sweep], v: Sweep) -> Sweep:
        def with_slope(function: Callable[..., object], v: Sweep) -> tuple:
            return jax.jvp(function, (v,), (jnp.ones_like(v),))

        def step(_: object, v: Sweep) -> Sweep:
            (value, slope), (_, curvature) = with_slope(functools.partial(with_slope, function), v)
            newton = value / slope
            return v - newton / jnp.clip(1 - newton * curvature / (2 * slope), 0.5, 2)

        return lax.fori_loop(0, _STEPS[v.dtype.name], step, v)

    return lax.custom_root(
        residual, lax.stop_gradient(guess), solve, lambda linear, y: y / linear(jnp.ones_like(y))
    )

"""From limits on quantizers to a floor on decoders, by covering the code box.

A decoder cannot do much better than its values on a grid of points, nor than its values on a grid
of lines. Both proofs are in docs/certified.md.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_MOST_AXES = 18  # With more axes than this, some are never cut.
_TANGENTS = 64

# The numbers of centres at which Q is bounded: every one up to 64, and then steps of 2%.
CENTRES = np.unique(
    np.r_[1:64, np.ceil(2 ** (np.arange(6 * 32, _MOST_AXES * 32 + 1) / 32))]
).astype(np.int64)
# The numbers of lines that are tried, chosen because small grids have just so many.
_LINES = np.unique(
    [*range(1, 17), *(n for a in range(15) for b in range(9) if (n := 2**a * 3**b) <= 2**14)]
)


class Quantizers(NamedTuple):
    """Lower limits for Q, in a unit whose square root is exp(log_unit)."""

    limits: Any  # At CENTRES.
    intercepts: Any  # Q(M) >= intercept - slope * M for every M >= 1.
    slopes: Any
    log_unit: Any

    @classmethod
    def of(cls, limits: np.ndarray, log_unit: float) -> "Quantizers":
        """Rescale the limits to at most 1, and find the lines that pass below them."""
        top = limits[0] or 1.0
        limits = limits / top
        touch = np.linspace(0, max(int((limits > 0).sum()) - 1, 0), _TANGENTS).round().astype(int)
        last = len(CENTRES) - 1
        before, after = np.maximum(touch - 1 - touch // 40, 0), touch + 1 + touch // 40
        after = np.minimum(after, last)
        slopes = (limits[before] - limits[after]) / (CENTRES[after] - CENTRES[before])
        slopes = np.maximum(slopes, 1e-30)  # Flushed to 0 in float32, a line would rule out any K.
        # Each limit also serves the M down to the one before it. Past the last, Q may be 0.
        fewest = np.r_[1, CENTRES + 1]
        intercepts = (np.r_[limits, 0][None] + slopes[:, None] * fewest[None]).min(1)
        return cls(limits, intercepts, slopes, np.float64(log_unit + math.log(top) / 2))


def _cut(cells: int, axes: int) -> list[int]:
    """As even a grid as fits in so many cells."""
    side = round(cells ** (1 / axes))
    sides = [side - (side**axes > cells)] * axes
    for axis in range(axes):
        if math.prod(sides) // sides[axis] * (sides[axis] + 1) > cells:
            break
        sides[axis] += 1
    return sides


@functools.cache
def _squared_moves(budgets: tuple[int, ...]) -> np.ndarray:
    """[axes, budget]: the mean squared move of a code to its cell's centre."""
    table = np.zeros((_MOST_AXES + 1, len(budgets)))
    for axes, (column, cells) in itertools.product(range(1, _MOST_AXES + 1), enumerate(budgets)):
        table[axes, column] = sum(
            min(1 / (4 * side**2), 1 / (12 * (side - 0.75) ** 2)) for side in _cut(cells, axes)
        )
    return np.maximum.accumulate(table)  # So that no floor can rise with the latent size.


def _move(budgets: np.ndarray, axes: jax.Array) -> jax.Array:
    table = jnp.asarray(_squared_moves(tuple(budgets.tolist())), axes.dtype)
    cut = jnp.clip(axes, 0, _MOST_AXES)
    return jnp.sqrt(table[cut.astype(int)] + jnp.maximum(axes - cut, 0) / 4)


def certified_floor(quantizers: Quantizers, latent: jax.Array, log_k: jax.Array) -> jax.Array:
    """The floor for one latent size and one K, on a code in the unit box."""
    limits, intercepts, slopes, log_unit = quantizers
    # Margins that outweigh every rounding below. Past the cap on K the floor is 0 anyway.
    margin = 16 * jnp.finfo(log_k.dtype).eps * (1 + abs(log_unit))
    log_k = jnp.clip(log_k - log_unit + 8 * margin, -80, 30)
    axes, k = jnp.ceil(jax.lax.stop_gradient(latent)), jnp.exp(log_k)
    by_points = jnp.sqrt(limits * (1 - margin)) - k * _move(CENTRES, axes)

    lines = jnp.asarray(_LINES, k.dtype)
    spare = intercepts[None] * (1 - margin) - slopes[None] * lines[:, None]
    length_cost = 1.5 * jnp.cbrt(slopes / 2**0.5)[None] ** 2 * jnp.cbrt(lines)[:, None] ** 2
    on_lines = (spare - length_cost * jnp.exp(log_k * (2 / 3))).max(1)
    root = jnp.where(on_lines > 0, jnp.sqrt(jnp.where(on_lines > 0, on_lines, 1)), 0)
    by_lines = root - k * _move(_LINES, axes - 1)

    best = jnp.maximum(by_points.max(), by_lines.max())
    # Capped, since an overflow to infinity would be a false floor.
    root_limit = math.sqrt(jnp.finfo(best.dtype).max) * 0.999
    size = jnp.exp(jnp.minimum(log_unit, math.log(root_limit)))
    return (jnp.where(best > 0, best, 0) * size) ** 2

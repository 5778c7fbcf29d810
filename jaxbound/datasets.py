"""Distributions whose differential entropy is known exactly.

>>> import jax
>>> cube = uniform_cube(100)
>>> cube.sample(jax.random.key(0), 50).shape, cube.entropy
((50, 100), 0.0)

A `seed` fixes a distribution's own parameters, such as its rotation; the key of `sample` fixes
the rows. Training and validation rows can therefore be drawn separately.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy import special
from scipy.spatial.distance import pdist

from jaxbound._checks import as_key, require, require_count

_NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)

Real = int | float
Shape = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Distribution:
    """A distribution on ℝ^dim with its `entropy` in nats. `draw(key, (count, dim))` gives rows."""

    name: str
    dim: int
    entropy: float
    draw: Callable[[jax.Array, Shape], jax.Array] = dataclasses.field(repr=False)

    def __post_init__(self) -> None:
        require_count(self.dim, "dim")

    def sample(self, key: Any, count: Any) -> jax.Array:
        """Independent rows, of shape (count, dim)."""
        shape = require_count(count, "count"), int(self.dim)
        return _sample(_as_pytree(self.draw), shape, as_key(key))


def _as_pytree(draw: Any) -> Partial:
    """Parameters bound by `Partial` are data to `jit`, so new ones compile nothing."""
    return draw if isinstance(draw, Partial) else Partial(draw)


@jax.jit(static_argnums=1)
def _sample(draw: Partial, shape: Shape, key: jax.Array) -> jax.Array:
    return draw(key, shape)


def uniform_cube(dim: int) -> Distribution:
    """Uniform on [0,1]^dim, with h = 0. This is U in the autoencoder experiments."""
    return Distribution("uniform cube", dim, 0.0, jax.random.uniform)


def truncated_normal(dim: int) -> Distribution:
    """N(0,1) truncated to [0,1] in each coordinate. This is TN in the autoencoder experiments.

    >>> round(truncated_normal(100).entropy, 5)
    -1.03612
    """
    mass = special.ndtr(1.0) - 0.5
    each = _NORMAL_ENTROPY + math.log(mass) - math.exp(-0.5) / (2 * mass * math.sqrt(2 * math.pi))
    return Distribution("truncated normal", dim, dim * float(each), _draw_truncated_normal)


def _draw_truncated_normal(key: jax.Array, shape: Shape) -> jax.Array:
    return jax.random.truncated_normal(key, 0.0, 1.0, shape)


def uniform_ball(dim: int) -> Distribution:
    """Uniform on the ball of radius 1, with h = (dim/2) log π − log Γ(dim/2 + 1)."""
    require_count(dim, "dim")
    entropy = dim / 2 * math.log(math.pi) - math.lgamma(dim / 2 + 1)
    return Distribution("uniform ball", dim, entropy, _draw_ball)


def _draw_ball(key: jax.Array, shape: Shape) -> jax.Array:
    # A point on the sphere in two more dimensions projects to a uniform point in the ball.
    normal = jax.random.normal(key, (shape[0], shape[1] + 2))
    return normal[:, :-2] / jnp.linalg.norm(normal, axis=1, keepdims=True)


_TRIANGLE_WEIGHTS, _TRIANGLE_WIDTHS = (0.6251, 0.3749), (0.9075, 0.7981)


def triangles(dim: int) -> Distribution:
    """Independent coordinates, each from two triangles, so that there are 2^dim modes.

    The triangles are symmetric, on [0, 0.9075] with weight 0.6251 and on [1, 1.7981].

    >>> round(triangles(1).entropy, 3)
    0.323
    """
    each = sum(
        weight * (0.5 + math.log(width / 2 / weight))
        for weight, width in zip(_TRIANGLE_WEIGHTS, _TRIANGLE_WIDTHS, strict=True)
    )
    return Distribution("triangles", dim, dim * each, _draw_triangles)


def _draw_triangles(key: jax.Array, shape: Shape) -> jax.Array:
    choice, first, second = jax.random.uniform(key, (3, *shape))
    peaked = (first + second) / 2
    left, right = _TRIANGLE_WIDTHS
    return jnp.where(choice < _TRIANGLE_WEIGHTS[0], left * peaked, 1 + right * peaked)


def student_t(dim: int, degrees: Real = 3.0) -> Distribution:
    """The multivariate Student-t with unit scale: its columns are uncorrelated, yet dependent."""
    require_count(dim, "dim")
    require(degrees > 0, f"degrees must be positive, not {degrees}.")
    half, total = degrees / 2, (degrees + dim) / 2
    entropy = (
        dim / 2 * math.log(degrees * math.pi)
        + math.lgamma(half)
        - math.lgamma(total)
        + total * float(special.digamma(total) - special.digamma(half))
    )
    return Distribution("Student-t", dim, entropy, Partial(_draw_student_t, half))


def _draw_student_t(half_degrees: Any, key: jax.Array, shape: Shape) -> jax.Array:
    normal_key, scale_key = jax.random.split(key)
    precision = jax.random.gamma(scale_key, half_degrees, (shape[0], 1)) / half_degrees
    return jax.random.normal(normal_key, shape) * jax.lax.rsqrt(precision)


def correlated_gaussian(dim: int, correlation: Real = 0.9) -> Distribution:
    """A Gaussian with covariance correlation^|i − j| between columns i and j."""
    require(abs(correlation) < 1, f"correlation must lie between -1 and 1, not {correlation}.")
    index = np.arange(require_count(dim, "dim"))
    covariance = float(correlation) ** np.abs(index[:, None] - index)
    return _transformed("correlated Gaussian", _normal(dim), np.linalg.cholesky(covariance).T)


def low_rank_gaussian(
    dim: int, rank: int = 5, noise: Real = 0.01, *, seed: int = 0
) -> Distribution:
    """Unit variance in a random subspace of dimension `rank`, plus N(0, noise²) in every column."""
    require_count(dim, "dim")
    require(require_count(rank, "rank") <= dim, f"rank ({rank}) must not exceed dim ({dim}).")
    require(noise > 0, f"noise must be positive, not {noise}: without it there is no density.")
    spread = np.sqrt((np.arange(dim) < rank) + noise**2)
    return _transformed("low-rank Gaussian", _normal(dim), spread[:, None] * _rotation(dim, seed))


def warped_gaussian(dim: int, correlation: Real = 0.7) -> Distribution:
    """`correlated_gaussian` with exp, sinh, Φ and the identity applied to its columns in turn."""
    base = correlated_gaussian(dim, correlation)
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    mean_log_cosh = weights @ np.log(np.cosh(nodes)) / weights.sum()
    mean_log_slopes = np.array([0.0, mean_log_cosh, -_NORMAL_ENTROPY, 0.0])
    entropy = base.entropy + float(np.resize(mean_log_slopes, dim).sum())
    return Distribution("warped Gaussian", dim, entropy, Partial(_draw_warped, base.draw))


def _draw_warped(draw: Partial, key: jax.Array, shape: Shape) -> jax.Array:
    z = draw(key, shape)
    warped = (jnp.exp(z), jnp.sinh(z), jax.scipy.special.ndtr(z), z)
    return jax.lax.select_n(jnp.broadcast_to(np.arange(shape[1]) % 4, shape), *warped)


def gaussian_mixture(dim: int, components: int = 8, *, seed: int = 0) -> Distribution:
    """Equally likely unit Gaussians at random centres, of which the nearest two are 14 apart.

    h = log(components) + (dim/2) log 2πe, since they overlap by less than 1e-10.
    """
    shape = (require_count(components, "components", 2), require_count(dim, "dim"))
    centres = np.random.default_rng(seed).normal(size=shape)
    centres *= 14 / pdist(centres).min()
    entropy = math.log(components) + dim * _NORMAL_ENTROPY
    return Distribution("Gaussian mixture", dim, entropy, Partial(_draw_mixture, centres))


def _draw_mixture(centres: Any, key: jax.Array, shape: Shape) -> jax.Array:
    normal_key, label_key = jax.random.split(key)
    labels = jax.random.randint(label_key, shape[:1], 0, len(centres))
    return jnp.asarray(centres)[labels] + jax.random.normal(normal_key, shape)


def bananas(dim: int, noise: Real = 0.3) -> Distribution:
    """Pairs of columns (z, z² + noise·z′), which are uncorrelated and nonlinearly dependent."""
    require(noise > 0, f"noise must be positive, not {noise}: without it there is no density.")
    entropy = require_count(dim, "dim") * _NORMAL_ENTROPY + dim // 2 * math.log(noise)
    return Distribution("bananas", dim, entropy, Partial(_draw_bananas, float(noise)))


def _draw_bananas(noise: Any, key: jax.Array, shape: Shape) -> jax.Array:
    z = jax.random.normal(key, shape)
    return z.at[:, 1::2].set(z[:, :-1:2] ** 2 + noise * z[:, 1::2])


def rotated(distribution: Distribution, *, seed: int = 0) -> Distribution:
    """The distribution turned by a random orthogonal matrix, which keeps its entropy.

    >>> rotated(uniform_cube(20))
    Distribution(name='rotated uniform cube', dim=20, entropy=0.0)
    """
    turned = _transformed("", distribution, _rotation(distribution.dim, seed))
    return dataclasses.replace(distribution, name=f"rotated {distribution.name}", draw=turned.draw)


def _normal(dim: int) -> Distribution:
    return Distribution("Gaussian", dim, dim * _NORMAL_ENTROPY, jax.random.normal)


def _rotation(dim: int, seed: int) -> np.ndarray:
    q, r = np.linalg.qr(np.random.default_rng(seed).normal(size=(dim, dim)))
    return q * np.sign(np.diag(r))


def _transformed(name: str, base: Distribution, matrix: np.ndarray) -> Distribution:
    draw = Partial(_draw_transformed, _as_pytree(base.draw), matrix)
    return Distribution(name, base.dim, base.entropy + float(np.linalg.slogdet(matrix)[1]), draw)


def _draw_transformed(draw: Partial, matrix: Any, key: jax.Array, shape: Shape) -> jax.Array:
    return jnp.matmul(draw(key, shape), matrix, precision="highest")

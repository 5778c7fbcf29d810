"""Base distributions P. Each has `dim`, `sample(key, count)`, `log_prob(x)` and `rescaled`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from jaxbound._checks import AnyArray, as_real, require, require_count, require_finite


@struct.dataclass
class Uniform:
    """The uniform distribution on a box."""

    low: Any
    high: Any

    @property
    def dim(self) -> int:
        return len(self.low)

    def sample(self, key: Array, count: int) -> Float[Array, "count d"]:
        return jax.random.uniform(key, (count, self.dim), float, self.low[None], self.high[None])

    def log_prob(self, x: Float[AnyArray, "n d"]) -> Float[Array, " n"]:
        sides = self.high - self.low
        slack = 1e-6 * sides  # Rounding must not push a point on a face out of the box.
        outside = (x < (self.low - slack)[None]) | (x > (self.high + slack)[None])
        return jnp.where(outside.any(1), -jnp.inf, -jnp.log(sides).sum())

    def rescaled(self, centre: np.ndarray, scale: np.ndarray) -> "Uniform":
        """The distribution of (X − centre) / scale."""
        return Uniform((self.low - centre) / scale, (self.high - centre) / scale)


@struct.dataclass
class Mixture:
    """Gaussians with their covariances' lower Cholesky `factors`, and the `inverses` of those."""

    log_weights: Any
    means: Any
    factors: Any
    inverses: Any

    @property
    def dim(self) -> int:
        return self.means.shape[1]

    def sample(self, key: Array, count: int) -> Float[Array, "count d"]:
        choice_key, noise_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, (count, self.dim))
        size = len(self.means)
        chosen = jax.random.choice(choice_key, size, (count,), p=jnp.exp(self.log_weights))
        if size <= self.dim:  # A product with every factor then beats gathering one for each point.
            every = jnp.inner(noise, self.factors, precision="highest")
            spread = every[jnp.arange(count), chosen]
        else:
            spread = (jnp.asarray(self.factors)[chosen] * noise[:, None]).sum(2)
        return jnp.asarray(self.means)[chosen] + spread

    def log_prob(self, x: Float[AnyArray, "n d"]) -> Float[Array, " n"]:
        white = jnp.matmul(self.inverses, x.T[None] - self.means[..., None], precision="highest")
        heights = self.log_weights + jnp.log(jnp.diagonal(self.inverses, 0, 1, 2)).sum(1)
        terms = heights[:, None] - (white**2).sum(1) / 2
        return jax.nn.logsumexp(terms, 0) - self.dim * jnp.log(2 * jnp.pi) / 2

    def rescaled(self, centre: np.ndarray, scale: np.ndarray) -> "Mixture":
        """The distribution of (X − centre) / scale."""
        means, factors = (self.means - centre) / scale, self.factors / scale[:, None]
        return Mixture(self.log_weights, means, factors, self.inverses * scale)


@struct.dataclass
class Custom:
    """The distribution of (X − centre) / scale, for X given by a sampler and a log-density."""

    sampler: Callable = struct.field(pytree_node=False)
    log_density: Callable = struct.field(pytree_node=False)
    centre: Any
    scale: Any

    @property
    def dim(self) -> int:
        return len(self.centre)

    def sample(self, key: Array, count: int) -> Float[Array, "count d"]:
        return (self.sampler(key, count) - self.centre[None]) / self.scale[None]

    def log_prob(self, x: Float[AnyArray, "n d"]) -> Float[Array, " n"]:
        original = jnp.asarray(x) * self.scale[None] + self.centre[None]
        return self.log_density(original) + jnp.log(self.scale).sum()

    def rescaled(self, centre: np.ndarray, scale: np.ndarray) -> "Custom":
        """The distribution of (X − centre) / scale."""
        moved = self.centre + self.scale * centre
        return Custom(self.sampler, self.log_density, moved, self.scale * scale)


Base = Uniform | Mixture | Custom


def uniform_base(low: Any, high: Any, *, dim: int | None = None) -> Uniform:
    """The uniform distribution on a box. Give its corners, or two numbers and `dim`.

    >>> uniform_base(-1, 1, dim=3).sample(jax.random.key(0), 5).shape
    (5, 3)
    """
    low, high = _vectors(dim, low=low, high=high)
    require(low < high, "low must be below high in every column.")
    return Uniform(low, high)


def gaussian_base(mean: Any = 0.0, covariance: Any = 1.0, *, dim: int | None = None) -> Mixture:
    """A Gaussian. `covariance` is a matrix, a variance for each column, or one for them all.

    >>> round(float(gaussian_base(dim=2).log_prob(np.zeros((1, 2)))[0]), 4)
    -1.8379
    """
    covariance = np.asarray(as_real(covariance, "covariance"), np.float64)
    require_finite(covariance, "covariance")
    if covariance.ndim == 2:
        mean, variances = _vectors(dim, mean=mean, covariance=np.diag(covariance))
    else:
        mean, variances = _vectors(dim, mean=mean, covariance=covariance)
        covariance = np.diag(variances)
    message = f"covariance must be {len(mean)} by {len(mean)}, symmetric and positive definite."
    require(covariance.shape == (len(mean), len(mean)) and (variances > 0).all(), message)
    correlation = covariance / np.outer(np.sqrt(variances), np.sqrt(variances))
    require(np.allclose(correlation, correlation.T, atol=1e-5), message)
    require(np.linalg.eigvalsh(correlation)[0] > 1e-12, message)
    factors = np.linalg.cholesky(covariance)[None]
    return Mixture(np.zeros(1), mean[None], factors, np.linalg.inv(factors))


def custom_base(sample: Callable, log_prob: Callable) -> Custom:
    """Any distribution, from two functions written in JAX.

    `sample(key, count)` returns (count, d) points, and `log_prob(x)` the normalized log-density at
    each row of x.

    >>> custom_base(
    ...     lambda key, count: jax.random.laplace(key, (count, 2)),
    ...     lambda x: jax.scipy.stats.laplace.logpdf(x).sum(1),
    ... ).dim
    2
    """
    try:
        points = jax.eval_shape(lambda: sample(jax.random.key(0), 7))
        require(points.ndim == 2 and len(points) == 7, "sample must return shape (count, d).")
        values = jax.eval_shape(log_prob, points)
    except jax.errors.JAXTypeError as error:
        raise ValueError("sample and log_prob must work under jit: use jax.numpy.") from error
    require(values.shape == (7,), "log_prob must return one value a row: sum over the columns.")
    return Custom(sample, log_prob, np.zeros(points.shape[1]), np.ones(points.shape[1]))


def _vectors(dim: int | None, **named: Any) -> list[np.ndarray]:
    """The values as float64 vectors of one length."""
    values = [np.asarray(as_real(value, name), np.float64) for name, value in named.items()]
    names = " and ".join(named)
    length = max(value.size for value in values) if dim is None else require_count(dim, "dim")
    if any(value.shape not in ((), (1,), (length,)) for value in values):
        raise ValueError(f"{names} must each be one number, or one for each of {length} columns.")
    require(all(np.isfinite(value).all() for value in values), f"{names} must be finite.")
    return [np.broadcast_to(value, length).copy() for value in values]

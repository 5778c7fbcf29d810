"""Column moments and whitening, from masked sums alone.

Each function runs in NumPy on host rows and in JAX on device rows. Inside a `shard_map`, `axes`
names the mesh axes that the rows are spread over. `weights` sum to 1 and are 0 on masked rows,
whose entries must be finite.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbound._checks import AnyArray, namespace

Axes = tuple[str, ...]

COLLINEAR = (
    "x has collinear columns, or no more rows than columns, so its entropy is not finite: "
    "drop the dependent columns or project onto the leading principal components."
)


class Moments(NamedTuple):
    """Each column's mean and unbiased standard deviation."""

    mean: Any
    std: Any
    low: Any
    high: Any
    count: Any  # Kish's effective number of rows.

    @property
    def finite(self) -> Any:
        """Whether the rows were finite. One that is not spoils the mean, even with no weight."""
        return namespace(self.mean).isfinite(self.mean).all()

    def mask(self, min_variance: Any = 0.0) -> Any:
        """The columns that vary, and whose variance exceeds `min_variance`."""
        return (self.high > self.low) & (self.std > min_variance**0.5)

    def rounding_step(self, dtype: Any) -> Any:
        """Roughly the gap between neighbouring `dtype` numbers, in each column."""
        eps = float(jnp.finfo(dtype).eps) if jnp.issubdtype(dtype, jnp.floating) else 0.0
        return eps * namespace(self.low).maximum(abs(self.low), abs(self.high))


class Whitening(NamedTuple):
    """An affine map that gives the columns in `mask` the identity covariance."""

    mean: Any
    std: Any  # 1 in a masked column.
    matrix: Any  # Masked columns are dropped on the host, and mapped to 0 on a device.
    mask: Any
    log_volume: Any  # Half the covariance's log determinant: what whitening takes off an entropy.
    full_rank: Any

    def apply(self, x: AnyArray) -> AnyArray:
        """The whitened rows."""
        if namespace(x, self.mean) is np:
            kept = np.subtract(x.compress(self.mask, 1), self.mean[self.mask], dtype=np.float64)
            return kept @ self.matrix[self.mask]
        # A float64 mean from the host is subtracted in two parts, lest it be rounded.
        leading = self.mean.astype(jnp.result_type(float))
        return _product((x - leading[None]) - (self.mean - leading)[None], self.matrix)

    def with_std(self, std: AnyArray) -> "Whitening":
        """The map for the same correlations, had the columns these standard deviations."""
        xp = namespace(std, self.std)
        ratio = xp.where(self.mask, std / self.std, 1)
        return self._replace(
            std=self.std * ratio,
            matrix=self.matrix / ratio[:, None],
            log_volume=self.log_volume + xp.log(ratio).sum(),
        )


def total(partial_sum: Any, axes: Axes = ()) -> Any:
    """Add up what each device has summed over its own rows."""
    return lax.psum(partial_sum, axes) if axes else partial_sum


def greatest(partial_maximum: Any, axes: Axes = ()) -> Any:
    """The greatest of the devices' maxima. No gradient passes."""
    if namespace(partial_maximum) is np:
        return partial_maximum
    constant = lax.stop_gradient(partial_maximum)
    return lax.pmax(constant, axes) if axes else constant


def _product(a: AnyArray, b: AnyArray) -> AnyArray:
    return a @ b if namespace(a, b) is np else jnp.matmul(a, b, precision="highest")


def moments(
    x: AnyArray, weights: AnyArray, axes: Axes = (), residue: AnyArray | None = None
) -> Moments:
    """Weighted moments of `x + residue`, which survive large offsets and extreme units."""
    xp = namespace(x, weights)
    x = x.astype(xp.promote_types(x.dtype, xp.float32), copy=False)
    if xp is np:
        counted = x if weights.all() else x[weights > 0]
        high, low = counted.max(0), counted.min(0)
        if max(high.max(), -low.min()) > 1e30:  # Float32's differences might overflow.
            x, high, low = (each.astype(np.float64) for each in (x, high, low))
    else:
        # Adding an infinity fuses into the reduction, where selecting would copy the rows.
        high = greatest((x + jnp.where(weights > 0, 0, -jnp.inf)[:, None]).max(0), axes)
        low = -greatest(-(x + jnp.where(weights > 0, 0, jnp.inf)[:, None]).min(0), axes)
    span = xp.where(high > low, high - low, 1)

    def average(values: AnyArray) -> AnyArray:
        return total(_product(weights.astype(values.dtype), values), axes)

    mean = xp.clip(average(x), low, high)
    if xp is jnp:
        mean = lax.stop_gradient(mean)  # Only a pivot: `drift` carries the mean's gradient.
    deviation = x - mean[None]
    if residue is not None:
        deviation += residue
    deviation /= span[None]
    drift = average(deviation)
    concentration = total((weights**2).sum(), axes)
    if xp is np:
        square = average(np.square(deviation, out=deviation))
    else:
        square = total((weights[:, None] * deviation * deviation).sum(0), axes)
    variance = (square - drift**2) / xp.where(concentration < 1, 1 - concentration, 1)
    varies = (high > low) & (variance > 0)
    std = xp.where(varies, span * xp.sqrt(xp.where(varies, variance, 1)), 0)
    return Moments(mean + span * drift.astype(weights.dtype), std, low, high, 1 / concentration)


def whitening(
    x: AnyArray, weights: AnyArray, min_variance: Any = 0.0, axes: Axes = ()
) -> Whitening:
    """Cholesky whitening of the columns that vary. Unless `full_rank`, the map means nothing."""
    xp = namespace(x, weights)
    columns = moments(x, weights, axes)
    mask = columns.mask(min_variance)
    std = xp.where(mask, columns.std, 1).astype(weights.dtype)
    matrix: Any
    filler: Any  # Keeps a masked column's correlation at 1.
    if xp is np:
        standard = x.compress(mask, 1) - columns.mean[mask]
        standard /= std[mask]
        matrix, filler = np.diag(1 / std)[:, mask], 0.0
    else:
        standard = (x - columns.mean[None]) * (mask / std)[None]
        matrix, filler = jnp.diag(mask / std), jnp.diag(~mask)

    def covariance(rows: AnyArray) -> AnyArray:
        drift = total(_product(weights, rows), axes)
        # NumPy halves the work on a product of a matrix with itself.
        left = rows * (np.sqrt(weights) if xp is np else weights)[:, None]
        second = total(_product(left.T, left if xp is np else rows), axes)
        unbiased = columns.count / xp.maximum(columns.count - 1, 1e-9)
        return (second - xp.outer(drift, drift)) * unbiased + filler

    correlation = covariance(standard)
    spectrum = xp.linalg.eigvalsh(correlation if xp is np else lax.stop_gradient(correlation))
    least, most = spectrum.min(initial=np.inf), spectrum.max(initial=1)
    arithmetic = xp.finfo(correlation.dtype).eps * (4 + len(correlation) ** 0.5) * most
    storage = xp.where(mask, 2 * columns.rounding_step(x.dtype) / std, 0).max() ** 2
    full_rank = least > arithmetic + storage
    identity = xp.eye(len(correlation), dtype=correlation.dtype)

    def inverse_root(covariance: AnyArray) -> tuple[AnyArray, Any]:
        root = xp.linalg.cholesky(xp.where(full_rank, covariance, identity))
        return xp.linalg.inv(root).T, xp.log(xp.diag(root)).sum()

    inverse, log_volume = inverse_root(correlation)
    if xp is jnp or least < 1e-8 * most:
        # One pass errs by the condition number times the rounding step. A second mends that.
        again, log_rest = inverse_root(covariance(_product(standard, inverse)))
        inverse, log_volume = _product(inverse, again), log_volume + log_rest
    log_volume += xp.log(std).sum()
    return Whitening(columns.mean, std, _product(matrix, inverse), mask, log_volume, full_rank)

"""Column moments and whitening, from masked sums alone.

Each function runs in NumPy on host rows and in JAX on device rows. Inside a `shard_map`, `axes`
names the mesh axes that the rows are spread over. `weights` sum to 1 and are 0 on masked rows,
whose entries must be finite.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbound._checks import AnyArray, namespace, require

Axes = tuple[str, ...]

_LONG_ROW = 512  # NumPy pays for each row that it reduces, so short ones are joined up to this.

NOT_FINITE = "x contains NaN or infinity: drop or fill those rows, or mask them with where=."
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

    columns: Moments
    std: Any  # 1 in a masked column.
    matrix: Any  # Masked columns are dropped on the host, and mapped to 0 on a device.
    mask: Any
    log_volume: Any  # Half the covariance's log determinant: what whitening takes off an entropy.
    full_rank: Any

    def apply(self, x: AnyArray) -> AnyArray:
        """The whitened rows."""
        mean = self.columns.mean
        if namespace(x, mean) is np:
            kept = x if self.mask.all() else x.compress(self.mask, 1)
            return (kept - mean[self.mask]) @ self.matrix[self.mask]
        # A float64 mean from the host is subtracted in two parts, lest it be rounded.
        leading = mean.astype(jnp.result_type(float))
        return _product((x - leading[None]) - (mean - leading)[None], self.matrix)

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


def column_range(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value in each column of host rows, which must be finite."""
    width = x.shape[1]
    fold = _LONG_ROW // width
    if 1 < fold < len(x) // 8 and x.flags.c_contiguous:
        whole = len(x) // fold * fold
        joined = x[:whole].reshape(-1, fold * width)
        x = np.vstack([np.reshape([joined.min(0), joined.max(0)], (-1, width)), x[whole:]])
    low, high = x.min(0).astype(np.float64), x.max(0).astype(np.float64)
    require(np.isfinite(low) & np.isfinite(high), NOT_FINITE)
    return low, high


class _Centred(NamedTuple):
    """Rows as `pivot + span * deviation`, whose squares survive large offsets and extreme units."""

    deviation: Any
    pivot: Any
    span: Any
    low: Any
    high: Any
    drift: Any  # The deviations' mean.
    count: Any

    @classmethod
    def of(cls, x: Any, weights: AnyArray, axes: Axes, residue: Any = None) -> "_Centred":
        xp = namespace(x, weights)
        x = x.astype(xp.promote_types(x.dtype, xp.float32), copy=False)
        if xp is np:
            low, high = column_range(x if weights.all() else x[weights > 0])
        else:
            # Adding an infinity fuses into the reduction, where selecting would copy the rows.
            high = greatest((x + jnp.where(weights > 0, 0, -jnp.inf)[:, None]).max(0), axes)
            low = -greatest(-(x + jnp.where(weights > 0, 0, jnp.inf)[:, None]).min(0), axes)
        span = xp.where(high > low, high - low, 1)
        pivot = xp.clip(_mean(x, weights, axes), low, high)
        if xp is jnp:
            pivot = lax.stop_gradient(pivot)  # `drift` carries the mean's gradient.
        deviation = x - pivot[None]
        if residue is not None:
            deviation += residue
        deviation /= span[None]
        count = 1 / total((weights**2).sum(), axes)
        return cls(deviation, pivot, span, low, high, _mean(deviation, weights, axes), count)

    def unbiased(self, variance: Any) -> Any:
        return variance * self.count / namespace(variance).maximum(self.count - 1, 1e-9)

    def moments(self, variance: Any) -> Moments:
        """The columns' moments, from the deviations' variance."""
        xp = namespace(variance)
        varies = (self.high > self.low) & (variance > 0)
        std = xp.where(varies, self.span * xp.sqrt(xp.where(varies, variance, 1)), 0)
        return Moments(self.pivot + self.span * self.drift, std, self.low, self.high, self.count)


def _mean(values: AnyArray, weights: AnyArray, axes: Axes) -> AnyArray:
    return total(_product(weights.astype(values.dtype, copy=False), values), axes)


def moments(
    x: AnyArray, weights: AnyArray, axes: Axes = (), residue: AnyArray | None = None
) -> Moments:
    """Weighted moments of `x + residue`."""
    centred = _Centred.of(x, weights, axes, residue)
    deviation = centred.deviation
    if namespace(deviation) is np:
        square = weights @ np.square(deviation, out=deviation)
    else:
        square = total((weights[:, None] * deviation * deviation).sum(0), axes)
    return centred.moments(centred.unbiased(square - centred.drift**2))


def _second_moments(rows: AnyArray, weights: AnyArray, axes: Axes) -> AnyArray:
    if namespace(rows) is jnp:
        return total(_product((rows * weights[:, None]).T, rows), axes)
    # NumPy halves the work on a product of a matrix with itself.
    if weights.min() == weights.max():
        return rows.T @ rows * weights[0]
    rows = rows * np.sqrt(weights)[:, None]
    return rows.T @ rows


def whitening(
    x: AnyArray, weights: AnyArray, min_variance: Any = 0.0, axes: Axes = ()
) -> Whitening:
    """Cholesky whitening of the columns that vary. Unless `full_rank`, the map means nothing."""
    xp = namespace(x, weights)
    centred = _Centred.of(x, weights, axes)

    def covariance(rows: AnyArray, mean: AnyArray) -> AnyArray:
        return centred.unbiased(_second_moments(rows, weights, axes) - xp.outer(mean, mean))

    in_spans = covariance(centred.deviation, centred.drift)
    columns = centred.moments(xp.diag(in_spans))
    mask = columns.mask(min_variance)
    std = xp.where(mask, columns.std, 1)
    gain = xp.where(mask, centred.span / std, 0)
    # The host drops masked columns. A device keeps their places, with a correlation of 1.
    kept: Any = mask if xp is np else slice(None)
    filler = xp.diag(~mask[kept])
    correlation = (in_spans * xp.outer(gain, gain))[kept][:, kept] + filler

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
        white = _product(centred.deviation[:, kept], gain[kept, None] * inverse)
        again, log_rest = inverse_root(covariance(white, _mean(white, weights, axes)) + filler)
        inverse, log_volume = _product(inverse, again), log_volume + log_rest
    matrix = _product(xp.diag(mask / std)[:, kept], inverse)
    return Whitening(columns, std, matrix, mask, log_volume + xp.log(std).sum(), full_rank)

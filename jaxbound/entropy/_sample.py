"""Steps that the kernel, neighbour and Gaussian estimators share."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

from jaxbound._checks import AnyArray, is_traced, namespace, require
from jaxbound._whitening import COLLINEAR, Axes, Whitening, moments, total, whitening
from jaxbound.pairwise.validity import NO_COLUMNS


def special_functions(values: AnyArray) -> Any:
    """SciPy's special functions, or JAX's for values on a device."""
    return scipy.special if namespace(values) is np else jax.scipy.special


def average(values: AnyArray, weights: AnyArray, axes: Axes = ()) -> tuple[Any, Any]:
    """The weighted mean over all devices' rows, and its standard error, which has no gradient."""
    xp = namespace(values, weights)
    shares = weights / total(weights.sum(), axes)
    values = xp.where((weights > 0) | xp.isfinite(values), values, 0)
    mean = total((shares * values).sum(-1).sum(), axes)
    spread = total(((shares * (values - mean)) ** 2).sum(), axes)
    variance = spread / (1 - total((shares**2).sum(), axes))
    return mean, xp.sqrt(jax.lax.stop_gradient(variance) if xp is jnp else variance)


def refuse_wide(x: AnyArray, weights: Any = None, min_variance: Any = 0.0) -> None:
    """Raise if no more rows than columns vary. Their covariance might not even fit in memory."""
    if x.shape[1] >= len(x) and not is_traced(x, weights, min_variance):
        require(moments(x, _shares(x, weights)).mask(min_variance).sum() < len(x), COLLINEAR)


def _shares(x: AnyArray, weights: Any) -> Any:
    return np.full(len(x), 1 / len(x)) if weights is None else weights / weights.sum()


def whitened_on_host(x: AnyArray, weights: Any = None, min_variance: Any = 0.0) -> Whitening:
    """The float64 whitening of host rows, or the reason why there is none."""
    white = whitening(x, _shares(x, weights), min_variance)
    require(white.mask.any(), NO_COLUMNS)
    require(white.full_rank, COLLINEAR)
    return white

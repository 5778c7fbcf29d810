"""The entropy of the Gaussian with the data's covariance."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxbound._checks import AnyArray, is_traced, namespace
from jaxbound._estimate import Estimate
from jaxbound._whitening import COLLINEAR, Axes, Whitening, total, whitening
from jaxbound.entropy._sample import average, refuse_wide, special_functions, whitened_on_host
from jaxbound.pairwise.layout import Layout, flat, layout_for, on_shards, tiling_for
from jaxbound.pairwise.points import Points, masked_rows, place, units_for
from jaxbound.pairwise.validity import data_checks, nan_unless, require_all


def gaussian(x: Any, *, where: Any = None, mesh: Any = None, axis_name: Any = None) -> Estimate:
    """½ log det(2πe Cov), less the bias that the sample's log determinant has on Gaussian data.

    No distribution with that covariance has more entropy. The options are those of `kde`.

    >>> x = np.random.default_rng(0).normal(size=(1000, 2))
    >>> round(float(gaussian(x).value), 1)  # The truth is log(2πe) = 2.84.
    2.8
    """
    x, where, _ = masked_rows(x, where)
    layout = layout_for(x, mesh, axis_name)
    tiling = tiling_for(layout, *x.shape)
    if where is None:
        refuse_wide(x)
    if namespace(x, where) is np:
        return _estimate(whitened_on_host(x), x, np.ones(len(x)))
    units = units_for(x, where)
    points = place(x, tiling, units, where)
    (estimate, checks), _ = _on_devices(
        layout, units.log_size, points, narrowed=is_traced(x, where)
    )
    require_all(checks)
    return estimate


@on_shards
def _on_devices(
    layout: Layout, log_unit: Any, points: Points, *, narrowed: bool
) -> tuple[Any, None]:
    (x, residue, present), axes = flat(points), layout.axes
    weights = present.astype(x.dtype)
    shares = weights / total(weights.sum(), axes)
    white = whitening(x, shares, axes=axes)
    checks = data_checks(
        white.columns, white.mask, shares, residue, axes, least=2, narrowed=narrowed
    )
    checks[COLLINEAR] = white.full_rank
    estimate = _estimate(white, x, weights, axes)
    value, valid = estimate.value + (white.mask * log_unit).sum(), nan_unless(checks)
    estimate = dataclasses.replace(estimate, value=value * valid, stderr=estimate.stderr * valid)
    return (estimate, checks), None


def _estimate(white: Whitening, x: AnyArray, weights: AnyArray, axes: Axes = ()) -> Estimate:
    xp, special = namespace(x), special_functions(x)
    count, dim = total(weights.sum(), axes), white.mask.sum()
    # Bartlett: the sample determinant is a product of chi-squares with these degrees of freedom.
    freedom = xp.maximum(count - xp.cumsum(white.mask), 1)
    bias = (white.mask * (special.digamma(freedom / 2) - xp.log((count - 1) / 2))).sum() / 2
    value = dim * math.log(2 * math.pi * math.e) / 2 + white.log_volume - bias
    # Scale the Gaussian's exact error by how the rows' radii vary, against how a Gaussian's would.
    gaussian_variance = (white.mask * special.polygamma(1, freedom / 2)).sum() / 4
    z = white.apply(x)
    squares = np.einsum("ij,ij->i", z, z) if xp is np else (z * z).sum(1)
    _, radial_error = average(squares / 2, weights, axes)
    room = xp.maximum(count - dim - 1, 1)
    tails = radial_error**2 * count * (count + 1) / (room * dim / 2)
    stderr = xp.sqrt(gaussian_variance * xp.where(room > 10, tails, 1))
    return Estimate(value, stderr, dim, white.mask, method="gaussian")

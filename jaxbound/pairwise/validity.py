"""Whether rows have an entropy. The conditions are worked out on the device, beside the result."""

from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp

from jaxbound._checks import on_host, require
from jaxbound._whitening import NOT_FINITE, Axes, Moments, moments, total

TOO_FEW_ROWS = "x needs at least {} rows that count: check where= and weights=."
NO_COLUMNS = "No column of x varies (by more than min_variance), so it has no entropy."
UNRESOLVED = "x varies by little more than its rounding step: subtract its mean before jit."

# Messages and whether each condition holds. Unlike a dict, this keeps its order through jit.
Checks = OrderedDict[str, Any]


def data_checks(
    columns: Moments,
    mask: Any,
    weights: Any,
    residue: Any,
    axes: Axes,
    *,
    least: int,
    narrowed: bool,
) -> Checks:
    """What every estimator needs of a device's rows.

    They are `narrowed` if they or their mask came traced. Traced data was narrowed by the caller's
    `jit`, and host data under a traced mask was narrowed for rows that may not be those that
    count. Either may be mostly rounding, so each varying column must span many rounding steps.
    """
    checks = Checks({TOO_FEW_ROWS.format(least): total((weights > 0).sum(), axes) >= least})
    checks |= {NOT_FINITE: columns.finite, NO_COLUMNS: mask.any()}
    if narrowed:
        span = columns.high - columns.low
        constant = span == 0
        if residue is not None:
            rest = moments(residue, weights, axes)
            constant &= rest.high == rest.low
        checks[UNRESOLVED] = (constant | (span > 64 * columns.rounding_step(span.dtype))).all()
    return checks


def require_all(checks: Checks) -> None:
    """Raise the message of the first concrete check that fails."""
    for message, holds in checks.items():
        require(on_host(holds), message)


def nan_unless(checks: Checks) -> jax.Array:
    """1 if all checks hold, and else NaN. As a factor, it spoils a gradient too."""
    return jnp.where(jnp.stack(list(checks.values())).all(), 1.0, jnp.nan)

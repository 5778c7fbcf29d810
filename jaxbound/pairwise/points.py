"""From a user's rows to tiles of working precision, with no digit lost on the way."""

from collections import OrderedDict
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbound._checks import (
    AnyArray,
    as_real,
    as_rows,
    float_dtype,
    is_traced,
    namespace,
    on_host,
    require,
)
from jaxbound._whitening import Axes, Moments, moments
from jaxbound.pairwise.layout import Tiling

_CACHED_ENTRIES = 2**15

NOT_FINITE = "x contains NaN or infinity: drop or fill those rows, or mask them with where=."
TOO_FEW_ROWS = "x needs at least {} rows that count: check where= and weights=."
NO_COLUMNS = "No column of x varies (by more than min_variance), so it has no entropy."
UNRESOLVED = "x varies by little more than its rounding step: subtract its mean before jit."

# Messages and whether each condition holds. Unlike a dict, this keeps its order through jit.
Checks = OrderedDict[str, Any]


class Points(NamedTuple):
    """Tiled rows. Their coordinates are `value + residue`, which holds float64 in two float32."""

    value: Any
    residue: Any
    present: Any


class Units(NamedTuple):
    """Points are (x - origin) * 2**-exponent, which is exact and brings float64 into range."""

    origin: np.ndarray
    exponent: np.ndarray

    def lengths(self, length: AnyArray) -> AnyArray:
        """Lengths in the data's units, one a column, in the points' units."""
        if namespace(length) is jnp:
            return length * np.ldexp(1.0, -self.exponent)
        with np.errstate(over="ignore"):
            return np.ldexp(np.asarray(length, np.float64), -self.exponent).astype(float_dtype())

    @property
    def log_size(self) -> np.ndarray:
        return self.exponent * np.log(2.0)


def per_row(values: Any, name: str, rows: int) -> AnyArray:
    """`values`, if it has one entry a row."""
    values = on_host(as_real(values, name))
    if values.shape != (rows,):
        raise ValueError(f"{name} needs one entry a row, shape ({rows},), not {values.shape}.")
    return values


def row_mask(where: Any, rows: int) -> AnyArray:
    """`where`, if it has one boolean a row."""
    where = per_row(where, "where", rows)
    if where.dtype != bool:
        raise ValueError(f"where must be boolean, not {where.dtype}: True keeps a row.")
    return where


def masked_rows(
    x: Any, where: Any, weights: Any = None, *, least: int = 2
) -> tuple[AnyArray, AnyArray | None, AnyArray | None]:
    """Rows, row mask and weights. On the host, rows that do not count are dropped at once."""
    x = on_host(as_rows(x, least=least))
    where = None if where is None else row_mask(where, len(x))
    weights = None if weights is None else per_row(weights, "weights", len(x))
    if namespace(x) is jnp or is_traced(where, weights) or where is weights is None:
        return x, where, weights
    counts = np.ones(len(x), bool) if where is None else np.asarray(where)
    counts = counts if weights is None else counts & (np.asarray(weights) != 0)
    if counts.sum() < least:
        raise ValueError(TOO_FEW_ROWS.format(least))
    return x[counts], None, None if weights is None else np.asarray(weights)[counts]


def _needs_two_parts(x: AnyArray) -> bool:
    return isinstance(x, np.ndarray) and not np.can_cast(x.dtype, float_dtype())


def units_for(x: AnyArray, *masks: Any) -> Units:
    """Units in which `x` can be narrowed to the working precision."""
    if not _needs_two_parts(x):
        return Units(np.zeros(x.shape[1]), np.zeros(x.shape[1], np.int32))
    if is_traced(masks):  # Which rows count is unknown, so suit the majority.
        finite = np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0)
        origin = np.median(finite, 0)
        gaps = abs(finite - origin)
        typical = np.median(gaps, 0)
        return Units(origin, np.frexp(np.where(typical > 0, typical, gaps.max(0)))[1])
    low, high = np.asarray(x.min(0), np.float64), np.asarray(x.max(0), np.float64)
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise ValueError(NOT_FINITE)
    # Subtraction is exact between numbers within a factor of 2, and elsewhere it is not needed.
    origin = np.where((high / 2 <= low) | (low / 2 >= high), low, 0.0)
    return Units(origin, np.frexp(np.maximum(abs(low - origin), abs(high - origin)))[1])


def place(x: AnyArray, tiling: Tiling, units: Units, where: AnyArray | None = None) -> Points:
    """Tile the rows, in the given units."""
    dtype = float_dtype()
    present = tiling.cut(np.ones(len(x), bool) if where is None else where, bool)
    if not (_needs_two_parts(x) or units.origin.any() or units.exponent.any()):
        return Points(tiling.cut(x, dtype, where), None, present)
    value, residue = _split_on_host(x, units) if namespace(x) is np else _split_on_device(x, units)
    value = tiling.cut(value, dtype, where)
    return Points(value, tiling.cut(residue, dtype, where), present)


def _split_on_host(x: AnyArray, units: Units) -> tuple[AnyArray, AnyArray]:
    value, residue = np.empty(x.shape, np.float32), np.empty(x.shape, np.float32)
    factor = np.ldexp(1.0, -units.exponent)
    step = max(_CACHED_ENTRIES // x.shape[1], 1)
    with np.errstate(over="ignore", invalid="ignore"):  # A query out of range is caught later.
        for rows in (slice(start, start + step) for start in range(0, len(x), step)):
            exact = x[rows] - units.origin
            exact *= factor
            value[rows] = exact
            exact -= value[rows]
            residue[rows] = exact
    return value, residue


def _split_on_device(x: AnyArray, units: Units) -> tuple[AnyArray, AnyArray]:
    factor = np.ldexp(1.0, -units.exponent)[None]
    leading = units.origin.astype(np.float32)[None]
    value = (x - leading) * factor
    return value, jnp.zeros_like(value) + (leading - units.origin) * factor


def resolved(columns: Moments, residue: Any, shares: jax.Array, axes: Axes) -> Any:
    """Whether each varying column spans many rounding steps.

    Traced data was narrowed by the caller's `jit`, and host data under a traced mask was narrowed
    for rows that may not be those that count. Either may be mostly rounding.
    """
    span = columns.high - columns.low
    constant = span == 0
    if residue is not None:
        rest = moments(residue, shares, axes)
        constant &= rest.high == rest.low
    return (constant | (span > 64 * columns.rounding_step(span.dtype))).all()


def require_all(checks: Checks) -> None:
    """Raise the message of the first concrete check that fails."""
    for message, holds in checks.items():
        require(on_host(holds), message)


def nan_unless(checks: Checks) -> jax.Array:
    """1 if all checks hold, and else NaN. As a factor, it spoils a gradient too."""
    return jnp.where(jnp.stack(list(checks.values())).all(), 1.0, jnp.nan)

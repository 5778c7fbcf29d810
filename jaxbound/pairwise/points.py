"""From a user's rows to tiles of working precision, with no digit lost on the way."""

from typing import Any, NamedTuple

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
)
from jaxbound._whitening import column_range
from jaxbound.pairwise.layout import Tiling
from jaxbound.pairwise.validity import TOO_FEW_ROWS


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
    low, high = column_range(np.asarray(x))
    # Subtraction is exact between numbers within a factor of 2, and elsewhere it is not needed.
    origin = np.where((high / 2 <= low) | (low / 2 >= high), low, 0.0)
    return Units(origin, np.frexp(np.maximum(abs(low - origin), abs(high - origin)))[1])


def place(
    x: AnyArray, tiling: Tiling, units: Units, where: AnyArray | None = None, *, exact: bool = True
) -> Points:
    """Tile the rows, in the given units. Unless `exact`, what one float cannot hold is dropped."""
    dtype = float_dtype()
    present = tiling.cut(np.ones(len(x), bool) if where is None else where, bool)
    if not (_needs_two_parts(x) or units.origin.any() or units.exponent.any()):
        return Points(tiling.cut(x, dtype, where), None, present)
    factor = np.ldexp(1.0, -units.exponent)[None]
    if namespace(x) is jnp:
        leading = units.origin.astype(np.float32)[None]
        value = (x - leading) * factor
        residue = jnp.zeros_like(value) + (leading - units.origin) * factor
        return Points(tiling.cut(value, dtype, where), tiling.cut(residue, dtype, where), present)

    moves = units.origin.any()

    def in_units(rows: np.ndarray) -> np.ndarray:
        return (rows - units.origin if moves else rows) * factor

    def left_over(rows: np.ndarray) -> np.ndarray:
        rows = in_units(rows)
        return np.subtract(rows, rows.astype(dtype), out=rows)

    with np.errstate(over="ignore", invalid="ignore"):  # A query out of range is caught later.
        residue = tiling.cut(x, dtype, where, left_over) if exact else None
        return Points(tiling.cut(x, dtype, where, in_units), residue, present)

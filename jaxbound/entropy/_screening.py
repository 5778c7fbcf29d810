"""From a user's data to rows that have a density, or to an error that says why they have none."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxbound._checks import as_real, as_rows, is_traced, require, require_finite
from jaxbound._folds import group_labels, row_labels
from jaxbound._whitening import column_range, whitening

LEAST_ROWS = 20
_COARSE = 1.5e-3  # The chance that two rows tie in a column; an 8-bit column has 3.9e-3 or more.
_ATOM = 2e-3  # A share of the rows. Lighter atoms move an estimate by under 0.02 nats each.
_PROBE_ROWS = 50_000

_NO_DENSITY = "so x has no finite differential entropy"
_DEQUANTIZE = "Pass step= (the grid's spacing, 1/255 for 8-bit images in [0,1]) to dequantize"
SPIKE = (
    f"a cluster of rows lies in a hyperplane, {_NO_DENSITY}. Pass step= (the finest difference "
    "that matters) to dequantize, or use entropy.principal."
)


@dataclasses.dataclass(frozen=True)
class Screened:
    """The varying columns, in float64, dequantized and without copied rows."""

    rows: np.ndarray
    mask: np.ndarray
    groups: np.ndarray | None
    step: Any
    copies: int  # How many rows were dropped.
    rounding: float  # The coarsest spacing of the data's own number type.


def screen(
    rng: np.random.Generator, x: Any, step: Any, groups: Any, *, whole: bool = True
) -> Screened:
    """Check the data, and refuse atoms and coarse grids unless `step` spreads them out.

    If the entropy of the `whole` is wanted, columns that determine each other are refused too.
    """
    if is_traced(x, step):
        raise ValueError(
            "this estimator chooses its shapes from the data, and cannot run under jit, vmap or "
            "grad: call it outside, or use entropy.gaussian, entropy.knn or entropy.kde."
        )
    x = np.asarray(as_rows(x, least=LEAST_ROWS))
    require_finite(x)
    groups = None if groups is None else group_labels(groups, len(x))
    low, high = column_range(x)
    mask = high > low
    require(mask.any(), f"every column is constant, {_NO_DENSITY}: check how it was loaded.")
    sizes = np.maximum(high, -low)[mask]
    require(
        (sizes > 1e-140) & (sizes < 1e140),
        "x has a column too large or too small to square: divide it by its scale, and add the log "
        "of that scale to the entropy.",
    )
    step = None if step is None else _checked_step(step, len(mask))
    widths = np.broadcast_to(0.0 if step is None else step, mask.shape)[mask]

    rows, names = x[:, mask], np.flatnonzero(mask)
    kept = _without_copies(rows, on_grid=widths.all())
    require(
        len(kept) >= LEAST_ROWS,
        f"x has only {len(kept)} distinct rows, {_NO_DENSITY}. Give more rows, or pass step=.",
    )
    stored = rows.dtype if rows.dtype.kind in "fV" and not widths.all() else np.float64
    rows = rows[kept].astype(np.float64)
    probe = rng.permutation(len(rows))[: max(_PROBE_ROWS, 2 * len(names))]
    tied = _check_columns(np.sort(rows[probe].T), widths, names)
    if step is not None:
        rows += widths * (rng.random(rows.shape) - 0.5)
    if whole:
        _check_relations(rows[probe].astype(stored), names)
    for column in np.flatnonzero(tied):
        rows[:, column] = _break_ties(rng, rows[:, column])
    rounding = float(jnp.finfo(stored).eps) * float(np.abs(rows[probe]).max())
    groups = None if groups is None else groups[kept]
    return Screened(rows, mask, groups, step, len(x) - len(rows), rounding)


def _checked_step(step: Any, columns: int) -> Any:
    step = np.asarray(as_real(step, "step"), np.float64)
    step = step.reshape(-1) if step.ndim else step[()]
    require(
        step.shape in ((), (columns,)),
        f"step must be one number, or one for each of {columns} columns, not {step.size}.",
    )
    require(np.isfinite(step) & (step >= 0), "step must be finite and at least 0.")
    return step


def _without_copies(rows: np.ndarray, on_grid: Any) -> np.ndarray:
    """The numbers of the rows that are left once copies are dropped.

    Rows also coincide by chance, and those must stay. That is so on a crowded grid, where rows that
    differ in one column are common too, and for a row that is an atom.
    """
    label = row_labels(rows)
    _, first, counts = np.unique(label, return_index=True, return_counts=True)
    everything = np.arange(len(rows))
    if len(first) == len(rows) or (on_grid and 20 * len(first) < len(rows)):
        return everything
    if _has_twin(rows[first])[counts > 1].mean() > 0.5:
        return everything
    atom = counts > max(10 * np.median(counts), _ATOM * len(rows))
    return np.union1d(first, everything[atom[label]])


def _has_twin(rows: np.ndarray) -> np.ndarray:
    """Whether each of these distinct rows equals another in all columns but one."""
    bits = (rows.T.astype(np.float64) + 0.0).view(np.uint64)
    odd = np.random.default_rng(0).integers(2**63, size=(len(bits), 1), dtype=np.uint64) * 2 + 1
    terms = (bits ^ (bits >> 32)) * odd
    terms = (terms ^ (terms >> 29)) * odd
    twin = np.zeros(len(rows), bool)
    for rest in terms.sum(0) - terms[:64]:
        _, inverse, counts = np.unique(rest, return_inverse=True, return_counts=True)
        twin |= counts[inverse] > 1
    return twin


def _check_columns(ordered: np.ndarray, widths: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Refuse what `widths` leaves discrete. Returns which columns have ties too rare to matter."""
    count = ordered.shape[1]
    tied, faults, spacings = np.zeros(len(ordered), bool), [], []
    for index, (column, width, name) in enumerate(zip(ordered, widths, names, strict=True)):
        starts = np.flatnonzero(np.diff(column, prepend=-np.inf))
        values, counts = column[starts], np.diff(starts, append=count)
        if len(values) == 1:  # Only rows outside the probe differ.
            values, counts = np.append(values, np.inf), np.append(counts, 0)
        pairs, top = np.sum(counts * (counts - 1)) / 2, int(counts.argmax())
        coarse = pairs > 4 + _COARSE * count**2 / 2
        around = np.median(np.delete(counts[max(0, top - 5) : top + 6], min(top, 5)))
        atom = counts[top] > max(5 * around + 5, _ATOM * count)
        spacing = np.diff(values).min(initial=np.inf)
        if width == 0:
            tied[index] = pairs > 0
            if atom:
                share = counts[top] / count
                faults.append(f"column {name} has an atom: {share:.1%} of it is {values[top]:.6g}")
            elif coarse:
                faults.append(f"column {name} lies on a coarse grid, of spacing {spacing:.6g}")
        elif coarse:
            spacings.append((spacing / width, np.sum(counts >= 5) > 16, name, spacing))
    if faults:
        others = f" ({len(faults) - 1} more columns are discrete too)" if len(faults) > 1 else ""
        raise ValueError(
            f"{faults[0]}{others}, {_NO_DENSITY}. {_DEQUANTIZE}, or drop such columns."
        )
    # A step finer than the grid leaves a comb, which models would smooth into too high a figure.
    # A column with few values may just skip some. A well-filled one, or all of them, may not.
    for ratio, filled, name, spacing in spacings:
        if ratio > 1.5 and (filled or (min(spacings)[0] > 1.5 and len(spacings) == len(ordered))):
            raise ValueError(
                f"The step, {spacing / ratio:.6g}, is {ratio:.3g} times finer than the grid of "
                f"column {name}, whose values are {spacing:.6g} apart: pass that as step=."
            )
    return tied


def _check_relations(rows: np.ndarray, names: np.ndarray) -> None:
    """Refuse rows that lie in a hyperplane, on a monotone curve or on a sphere."""
    count, dim = rows.shape
    subspaces = "entropy.principal measures the leading principal subspaces instead"
    require(
        count > dim + 1,
        f"x has {count} distinct rows of {dim} varying columns, too few to tell whether its "
        f"entropy is finite. Give more rows; or {subspaces}.",
    )
    require(
        whitening(rows, np.full(count, 1 / count)).full_rank,
        f"x has collinear columns, {_NO_DENSITY}. Drop the dependent ones, and any row that lies "
        f"far enough out to dwarf the others; or {subspaces}.",
    )
    orders = np.argsort(rows[:4096].T)
    kinds = row_labels(np.where(orders[:, :1] < orders[:, -1:], orders, orders[:, ::-1]))
    twins = names[kinds == np.bincount(kinds).argmax()]
    if len(twins) > 1:
        raise ValueError(
            f"column {twins[1]} is a monotone function of column {twins[0]}, {_NO_DENSITY}: "
            "drop it."
        )
    lengths = np.linalg.norm(rows.astype(np.float64), axis=1)
    spread = rows.std(0, dtype=np.float64).max()
    require(
        np.ptp(lengths) > 1e-5 * spread,
        f"every row has length {lengths[0]:.6g}, {_NO_DENSITY}. Drop a column; or {subspaces}.",
    )


def _break_ties(rng: np.random.Generator, column: np.ndarray) -> np.ndarray:
    """Spread equal values by up to half the way to the nearest other value."""
    values, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    room = np.minimum(gaps[:-1], gaps[1:]) * (counts > 1)
    return column + room[inverse] * (rng.random(len(column)) - 0.5)

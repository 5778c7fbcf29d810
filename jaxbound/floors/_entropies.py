"""The entropies that a conditional floor rests on, checked against their ceilings."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxbound import entropy as estimators
from jaxbound._checks import as_real, require
from jaxbound._estimate import Estimate
from jaxbound._whitening import column_range, moments

_WIDEST_BLOCK = 2048


class Entropies(NamedTuple):
    """One entry for each entropy that was given."""

    value: Any  # What the floor uses.
    given: Any
    dim: Any
    dither: Any  # The squared error that dequantizing added, which comes off the floor.

    @property
    def lowered(self) -> Any:
        """Whether each was above a ceiling."""
        return self.value < self.given


def as_list(entropy: Any, columns: int) -> list[Any]:
    """The numbers and Estimates in `entropy`, once they are known to suit the data."""
    several = isinstance(entropy, list | tuple)
    items = [] if entropy is None else list(entropy) if several else [entropy]
    for item in items:
        value = as_real(item.value if isinstance(item, Estimate) else item, "entropy")
        if value.ndim:
            raise ValueError("entropy must be a number, an Estimate or a list of those: no batch.")
        require(value < np.inf, "entropy must be a number below infinity, not NaN.")
        if isinstance(item, Estimate):
            _require_fit(item, columns)
    return items


def _require_fit(estimate: Estimate, columns: int) -> None:
    described = np.asarray(estimate.mask if estimate.basis is None else estimate.basis, np.float64)
    if described.shape[:1] != (columns,):
        raise ValueError(
            f"entropy was estimated on other data: it does not describe the {columns} columns of x."
        )
    dim = described.sum() if estimate.basis is None else described.shape[-1]
    if dim < 1 or dim != estimate.dim:
        raise ValueError(f"entropy has dim={estimate.dim}, but describes {dim:g} dimensions.")
    if estimate.basis is not None and abs(described.T @ described - np.eye(dim)).max() > 1e-4:
        raise ValueError("entropy's basis must have orthonormal columns.")


def entropies_of(items: list[Any], x: np.ndarray, rng: np.random.Generator) -> Entropies:
    """Numbers are taken on trust, for all the columns. Estimates are lowered to their ceilings."""
    entries = [
        _from_estimate(item, x, rng)
        if isinstance(item, Estimate)
        else (float(item), float(item), x.shape[1], 0.0)
        for item in items
    ]
    return Entropies(*np.array(entries, np.float64).reshape(-1, 4).T)


def _from_estimate(estimate: Estimate, x: np.ndarray, rng: np.random.Generator) -> tuple[Any, ...]:
    step = np.broadcast_to(0.0 if estimate.step is None else np.asarray(estimate.step), x.shape[1])
    noisy = x + step * rng.uniform(-0.5, 0.5, x.shape) if step.any() else x
    if estimate.basis is None:
        mask = np.asarray(estimate.mask, bool)
        low, high = column_range(x)
        part, shares = noisy.compress(mask, 1), mask
        widths: Any = np.where((low >= 0) & (high <= 1), 1 + step, np.inf)[mask]
    else:
        basis = np.asarray(estimate.basis, np.float64)
        part, shares, widths = noisy @ basis, (basis**2).sum(1), np.inf
    given, limit = float(estimate.value), ceiling(part, widths)
    # An Estimate that is itself the ceiling may differ from it by rounding.
    value = limit if limit < given - 1e-5 * max(abs(given), 1) else given
    return value, given, part.shape[1], (shares * step**2).sum() / 12


def ceiling(x: np.ndarray, widths: Any = np.inf) -> float:
    """The lower of the Gaussian's entropy and the sum of ceilings for each column.

    `widths` are those of intervals known to hold the columns. With few rows the Gaussian is fitted
    to blocks of columns, whose entropies add up to at least the whole's.
    """
    rows, columns = x.shape
    _, std, low, high, _ = moments(x, np.full(rows, 1 / rows))
    span = high - low
    if not span.all():
        return -math.inf
    bias = math.log(rows / (rows - 1))
    normal = np.log(std * math.sqrt(2 * math.pi * math.e)) + bias / 2
    uniform = np.log(np.minimum(span * (rows + 1) / (rows - 1), widths))
    blocks = np.array_split(x, -(-columns // min(max(rows // 2, 1), _WIDEST_BLOCK)), 1)
    try:
        joint = sum(float(estimators.gaussian(block).value) for block in blocks)
    except ValueError:  # Collinear columns.
        return -math.inf
    return min(joint, float(np.minimum(normal, uniform).sum()))

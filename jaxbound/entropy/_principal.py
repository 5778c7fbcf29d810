"""The entropies of the leading principal subspaces."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from jaxbound._axes import principal_axes
from jaxbound._checks import require, require_count
from jaxbound._folds import generator, hold_out
from jaxbound.entropy._choice import ChosenEstimate, choose
from jaxbound.entropy._screening import LEAST_ROWS, screen

_MOST_DEFAULT_DIM = 128


def principal(
    x: Any, dims: Any = None, *, step: Any = None, groups: Any = None, key: Any = None
) -> tuple[ChosenEstimate, ...]:
    """`estimate` of `x @ basis`, for the leading principal subspace of each dimension in `dims`.

    A third of the rows choose the axes and the others measure the entropy, since rows look too
    widely spread along axes chosen on them. Pass all the results to `survey`, which takes the best
    floor among them. Collinear columns are allowed, and so are fewer rows than columns.

    By default `dims` are 2, 4, 8, ... up to 128, ending at the rank or at a fifth of the measuring
    rows. The other arguments are those of `estimate`.

    >>> x = np.random.default_rng(0).normal(size=(240, 3)) * [5, 1, 0.1]
    >>> [(each.dim, each.basis.shape) for each in principal(x, [1, 2])]
    [(1, (3, 1)), (2, (3, 2))]
    """
    rng = generator(key)
    data = screen(rng, x, step, groups, whole=False)
    require(
        len(data.rows) >= 2 * LEAST_ROWS,
        f"x needs at least {2 * LEAST_ROWS} distinct rows, but has {len(data.rows)}.",
    )
    measuring, choosing = hold_out(rng, data.rows, 1 / 3, groups=data.groups)
    centre = data.rows[choosing].mean(0)
    variances, (*factors, last) = principal_axes(data.rows[choosing] - centre)
    rank = int(np.sum(variances > 1e-13 * variances.max(initial=0) + 4 * data.rounding**2))
    dims = _checked_dims(dims, min(rank, len(measuring) // 5))
    # A basis that stretched the rows would raise their entropy, and with it the floor.
    axes = np.linalg.qr(functools.reduce(np.matmul, [*factors, last[:, : max(dims)]])).Q
    projected = (data.rows[measuring] - centre) @ axes
    basis = np.zeros((len(data.mask), max(dims)))
    basis[data.mask] = axes
    groups = None if data.groups is None else data.groups[measuring]
    return tuple(
        replace(
            choose(rng, projected[:, :dim], groups, max(dims)),
            mask=data.mask,
            basis=basis[:, :dim],
            step=data.step,
            copies=data.copies,
        )
        for dim in dims
    )


def _checked_dims(dims: Any, most: int) -> list[int]:
    if dims is None:
        return sorted({min(2**power, most) for power in range(1, _MOST_DEFAULT_DIM.bit_length())})
    dims = [require_count(dim, "each of dims") for dim in np.ravel(dims).tolist()]
    require(len(dims) > 0, "dims is empty: give at least one dimension, or None.")
    require(
        max(dims) <= most,
        f"dims may be at most {most}, the data's rank or a fifth of its measuring rows, but "
        f"{max(dims)} was asked for.",
    )
    return dims

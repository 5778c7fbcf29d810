"""The slow step: one look at the data, kept as a small summary."""

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from flax import serialization, struct

from jaxbound import _storage
from jaxbound._checks import (
    as_real,
    as_rows,
    is_traced,
    on_host,
    refuse_bytes,
    require,
    require_count,
    require_finite,
)
from jaxbound._folds import generator
from jaxbound.floors._coverings import CENTRES, Quantizers
from jaxbound.floors._entropies import Entropies, as_list, entropies_of
from jaxbound.floors._pca import pca_errors
from jaxbound.floors._quantizer import quantizer_limits
from jaxbound.pairwise.layout import Layout, layout_for, tiling_for
from jaxbound.pairwise.points import row_mask
from jaxbound.pairwise.validity import TOO_FEW_ROWS


@struct.dataclass(repr=False)
class Survey:
    """All that `mse_floor` needs to know of a data set.

    Attributes:
        rows: how many rows the data had.
        rows_used: how many were surveyed. If fewer, they were a random subsample.
        dim: the number of columns.
        delta: the probability that any certified floor from this survey is false.
        quantizers: lower limits on the error of any M centres.
        entropies: each given entropy's `value`, `dim`, and whether it was `lowered` from `given`.
        pca_errors: PCA's held-out error with 0, 1, 2, ... components.
    """

    rows: Any
    rows_used: Any
    dim: Any
    delta: Any
    quantizers: Quantizers
    entropies: Entropies
    pca_errors: Any

    def certified_only(self) -> "Survey":
        """This survey without its entropies, so that nothing from it is conditional."""
        return dataclasses.replace(self, entropies=Entropies(*(e[:0] for e in self.entropies)))

    def save(self, path: _storage.PathLike, *, overwrite: bool = False) -> None:
        """Write the survey to a file of a few kilobytes."""
        content = jax.tree.map(np.asarray, serialization.to_state_dict(self))
        _storage.save(path, "survey", content | {"centres": CENTRES}, overwrite=overwrite)

    @classmethod
    def load(cls, path: _storage.PathLike) -> "Survey":
        """Read what `save` wrote."""
        content = _storage.load(path, "survey")
        if not np.array_equal(content.pop("centres"), CENTRES):
            raise ValueError(f"{path} bounds other numbers of centres than this jaxbound does.")
        content = jax.tree.map(lambda each: each[()], content)
        content["quantizers"] = Quantizers(**content["quantizers"])
        return cls(**content | {"entropies": Entropies(**content["entropies"])})

    def __repr__(self) -> str:
        if is_traced(self) or np.ndim(self.rows):
            return "Survey(...)"
        part = f"a random {self.rows_used:,} of " if self.rows_used < self.rows else ""
        lines = [
            f"Survey of {part}{self.rows:,} rows and {self.dim:,} columns. If the rows are "
            f"independent, its certified floors hold with probability {1 - self.delta:.6g}."
        ]
        for value, given, dim, _ in zip(*self.entropies, strict=True):
            lowered = f", lowered from {given:.2f} to its ceiling" if value < given else ""
            lines.append(
                f"Conditional floors assume {value:.2f} nats in {dim:g} dimensions{lowered}."
            )
        return "\n".join(lines)


def require_survey(survey: Any) -> None:
    """Raise unless this is a `Survey`."""
    if not isinstance(survey, Survey):
        raise ValueError(f"survey must come from jb.survey(x), not be a {type(survey).__name__}.")


def survey(
    x: Any,
    *,
    entropy: Any = None,
    delta: float = 0.01,
    key: Any = None,
    mesh: Any = None,
    axis_name: Any = None,
    where: Any = None,
    max_rows: int | None = None,
) -> Survey:
    """Look at the data once, so that `mse_floor` can give floors for any latent size and any K.

    Args:
        x: independent, identically distributed rows, in the units that the network is trained on.
        entropy: for conditional floors: a number of nats for all the columns, an `Estimate`, or a
            list of those. An Estimate above what the data's spread allows is lowered to that.
        delta: the probability that any certified floor is false.
        key: orders the rows and picks the subsample. No key means a fixed key.
        mesh, axis_name: the devices that share the neighbour search. By default, those of `x`.
        where: a boolean for each row. The others are ignored.
        max_rows: beyond this, a random subsample is surveyed, and the floors stay valid. The
            default is 100,000, or 3,500,000 / √columns if that is less.

    >>> x = np.random.default_rng(0).random((500, 10))
    >>> print(survey(x, entropy=0.0))  # doctest: +ELLIPSIS
    Survey of 500 rows and 10 columns. ... with probability 0.99.
    Conditional floors assume 0.00 nats in 10 dimensions.
    """
    if is_traced(x, entropy, delta, key, where):
        raise ValueError("survey needs concrete data: call it outside jit, and mse_floor inside.")
    x = on_host(as_rows(x))
    refuse_bytes(x)
    chance = as_real(delta, "delta")
    require(chance.ndim == 0 and 0 < chance < 1, "delta must be a probability between 0 and 1.")
    if max_rows is None:
        max_rows = min(100_000, int(3.5e6 / math.sqrt(x.shape[1])))
    max_rows = require_count(max_rows, "max_rows", 2)
    items = as_list(entropy, x.shape[1])
    layout = layout_for(x, mesh, axis_name)
    rng = generator(key)

    kept = np.arange(len(x))
    if where is None:
        require_finite(on_host(as_real(x.min() / 2 + x.max() / 2, "x")))
    else:
        kept = np.flatnonzero(_fetch(row_mask(where, len(x)), kept, layout))
        require(len(kept) >= 2, TOO_FEW_ROWS.format(2))
    tiling_for(layout, min(len(kept), max_rows), x.shape[1])  # Refuse at once what cannot fit.
    sample = _fetch(x, rng.choice(kept, min(len(kept), max_rows), replace=False), layout)
    sample = sample.astype(np.promote_types(sample.dtype, np.float32), copy=False)
    require_finite(sample)

    with ThreadPoolExecutor(1) as meanwhile:  # NumPy's part fits in while JAX compiles.
        entropies = meanwhile.submit(entropies_of, items, sample, rng)
        pca = meanwhile.submit(pca_errors, sample)
        limits, exponent = quantizer_limits(sample, float(chance), layout)
    return Survey(
        rows=np.int64(len(kept)),
        rows_used=np.int64(len(sample)),
        dim=np.int64(x.shape[1]),
        delta=np.float64(chance),
        quantizers=Quantizers.of(limits, exponent * math.log(2)),
        entropies=entropies.result(),
        pca_errors=pca.result(),
    )


def _fetch(array: Any, rows: np.ndarray, layout: Layout) -> np.ndarray:
    """These rows, on every host."""
    if isinstance(array, np.ndarray) or layout.mesh is None:
        return np.asarray(array)[rows]
    tiling = tiling_for(layout, len(array), array.size // len(array))
    return tiling.take(tiling.cut(array, array.dtype), rows)

"""The recommended estimator: a choice among density models, by their fit to held-out rows."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from flax import struct

from jaxbound._checks import is_traced
from jaxbound._estimate import Estimate
from jaxbound._folds import generator
from jaxbound._loop import with_progress
from jaxbound.entropy._gaussian import gaussian
from jaxbound.entropy._kde import kde
from jaxbound.entropy._knn import KnnEstimate, knn
from jaxbound.entropy._models import network
from jaxbound.entropy._models.autoregressive import networks_apply
from jaxbound.entropy._models.trial import FLEXIBLE, SIMPLE
from jaxbound.entropy._screening import SPIKE, screen
from jaxbound.entropy._validation import FOLDS, Round, Surprise, Validation, average, surprises
from jaxbound.pairwise.layout import Layout
from jaxbound.pairwise.tree import tree_is_faster

_FEW_ROWS = 1000  # Up to here, one fold is too small to choose by.
_CHEAP_VALUES = 2_000_000  # Up to here, simple contenders are scored on every fold.
_LEAST_PAIR_ROWS, _MOST_KDE_ROWS, _MOST_KNN_ROWS = 200, 4096, 32_768
_NEAR_COPIES = 0.85  # An intrinsic dimension.
_LOWER_BY = 0.04  # Nats a column. On Student-t data, k-NN falls short by up to about this much.

Results = list[tuple[Surprise, Surprise]]


@struct.dataclass
class ChosenEstimate(Estimate):
    """An `Estimate` whose `method` won a comparison.

    Attributes:
        scores: for each candidate, the mean surprise of rows that it had not seen, in nats, or for
            "knn" its estimate.
        intrinsic_dim: as in `knn`, or None where too few rows are independent.
        copies: how many rows were dropped as copies of others.
        memory: over how many steps the rows resemble each other in time; 0 if they do not.
    """

    scores: Any = None
    intrinsic_dim: Any = None
    copies: Any = 0
    memory: Any = 0

    def __repr__(self) -> str:
        lines = [super().__repr__()]
        if is_traced(self) or np.ndim(self.value):
            return lines[0]
        lines.append(
            "Candidates, on rows they had not seen (of those that tie, the simplest wins):"
        )
        ranked = sorted(self.scores.items(), key=lambda item: item[1])
        lines += [f"  {name:<23}{score:12.3f}" for name, score in ranked]
        if self.copies:
            lines.append(f"Rows dropped as copies of others: {self.copies:,}.")
        if self.memory:
            lines.append(
                f"Rows are alike over about {self.memory} steps, so folds are long blocks."
            )
        # In high dimension neighbours always seem to span too few, hence the cap.
        if self.intrinsic_dim is not None and self.intrinsic_dim < min(0.8 * self.dim, 7):
            meaning = "the rows lie near a thin set, and their entropy may be far lower"
            if self.intrinsic_dim < _NEAR_COPIES:
                meaning = "rows have near copies, which groups= should keep together"
            lines.append(f"Neighbours span only {self.intrinsic_dim:.1f} dimensions: {meaning}.")
        return "\n".join(lines)


def estimate(x: Any, *, step: Any = None, groups: Any = None, key: Any = None) -> ChosenEstimate:
    """The entropy under whichever density model best predicts rows that it has not seen.

    A model's surprise -log q(x) is too high on new rows and, to first order, as much too low on
    those it was fitted to. The value is the mean of the two, or `gaussian`'s if a Gaussian wins.
    `kde` and `knn` take over where they are clearly lower.

    Args:
        x: the data, (samples, ...). Constant columns are masked and copied rows dropped.
        step: for data on a grid, its spacing: one number, or one a column with 0 for continuous
            ones. The entropy is then that of x plus noise uniform on a cell.
        groups: a label for each row. Rows with the same label stay in the same fold.
        key: fixes the folds, the noise and the fits. No key means a fixed one.

    >>> x = np.random.default_rng(0).uniform(size=(150, 2))
    >>> result = estimate(x)
    >>> result.method, abs(result.value) < 0.05
    ('marginals', True)
    """
    rng = generator(key)
    data = screen(rng, x, step, groups)
    result = choose(rng, data.rows, data.groups, data.rows.shape[1])
    return replace(result, mask=data.mask, step=data.step, copies=data.copies)


def choose(
    rng: np.random.Generator, rows: np.ndarray, groups: np.ndarray | None, width: int
) -> ChosenEstimate:
    """`estimate`, on screened rows. Calls with one `width`, their most columns, compile once."""
    validation = Validation.of(rng, rows, groups)
    # Uneven groups can leave the first fold small however many rows there are.
    few = len(rows) <= _FEW_ROWS or FOLDS * np.sum(validation.folds.fold == 0) <= _FEW_ROWS / 2
    rounds = [validation.round(index) for index in range(FOLDS if few else 1)]
    results = _try_models(rounds)
    scores = {name: _held_out(each) for name, each in results.items()}
    if rounds[0].trial.mixture.has_spike and scores["knife"] < min(
        scores[name] for name in SIMPLE if name in scores
    ):
        raise ValueError(SPIKE)
    if rounds[0].trial.mixture.components == 1:
        del results["knife"]  # It is then the Gaussian, whose bias is known exactly.

    contenders = _contenders(results)
    if contenders[0] in SIMPLE and rows.size <= _CHEAP_VALUES:
        simple = [name for name in contenders if name in SIMPLE]
        further = [validation.round(index) for index in range(len(rounds), FOLDS)]
        results = {
            name: results[name] + _results(further, name)
            for name in simple[: _CHEAP_VALUES // rows.size]
        }
        contenders = _contenders({k: v for k, v in results.items() if len(v) == FOLDS} or results)
    method = contenders[0]
    if method == "gaussian" and validation.independent:
        exact = gaussian(rows[validation.used])
        value, stderr = float(exact.value), float(exact.stderr)
    else:
        value, stderr = average(*zip(*results[method], strict=True))

    dim = rows.shape[1]
    intrinsic_dim = None
    if rivals := _all_pairs(rng, rows, groups, validation.folds.memory, width):
        scores |= {rival.method: rival.value for rival in rivals}
        intrinsic_dim = float(rivals[0].intrinsic_dim)
        for rival in _credible(*rivals):
            if _is_clearly_lower(rival, value, stderr):
                value, stderr, method = rival.value, float(rival.stderr), rival.method
    return ChosenEstimate(
        value,
        stderr,
        dim,
        np.ones(dim, bool),
        method=method,
        scores=scores,
        intrinsic_dim=intrinsic_dim,
        memory=validation.folds.memory,
    )


def _try_models(rounds: list[Round]) -> dict[str, Results]:
    """The results of the models that apply in every round."""
    results = {}
    with ThreadPoolExecutor(1) as background:
        if any(networks_apply(each.trial.x, each.trial.part) for each in rounds):
            background.submit(network.warm_up)
        for name in with_progress(SIMPLE + FLEXIBLE, "Fitting density models"):
            if all(getattr(each.trial, name) is not None for each in rounds):
                results[name] = _results(rounds, name)
    return results


def _results(rounds: list[Round], name: str) -> Results:
    fits = ((each, getattr(each.trial, name)) for each in rounds)
    return [surprises(each, fit) for each, fit in fits if fit is not None]


def _held_out(results: Results) -> float:
    return average([held for _, held in results])[0]


def _contenders(results: dict[str, Results]) -> list[str]:
    """The models that held-out rows cannot tell from the best, simplest first."""
    best = [held for _, held in min(results.values(), key=_held_out)]

    def ties(name: str) -> bool:
        pairs = zip(results[name], best, strict=True)
        lag, noise = average([Surprise(a.values - b.values, b.unit) for (_, a), b in pairs])
        # One outlier can make any lag look like noise, hence the second limit.
        return lag <= min(2 * noise, average(best)[1])

    return list(filter(ties, results))


def _all_pairs(
    rng: np.random.Generator, rows: np.ndarray, groups: np.ndarray | None, memory: int, width: int
) -> list[Any]:
    """The neighbour and kernel estimates, which leave out one row at a time.

    They are given rows that are independent: one from each group, and well apart in time.
    """
    chosen = np.arange(len(rows)) if groups is None else np.unique(groups, return_index=True)[1]
    chosen = rng.permutation(chosen[:: max(1, 2 * memory)])[:_MOST_KNN_ROWS]
    if len(chosen) < _LEAST_PAIR_ROWS:
        return []
    spread = rows[chosen].std(0)
    standard = (rows[chosen] - rows[chosen].mean(0)) / spread
    padded = np.pad(standard, ((0, 0), (0, width - rows.shape[1])))  # Constant columns are masked.
    estimates: list[Estimate] = [knn(standard if tree_is_faster(standard, Layout(), 3) else padded)]
    # On very uneven data the best width may lie beyond all those tried, and then there is no KDE.
    with contextlib.suppress(ValueError):
        estimates.append(kde(padded[:_MOST_KDE_ROWS], bandwidth="likelihood", leave_one_out=True))
    return [
        replace(each, value=float(each.value) + float(np.log(spread).sum())) for each in estimates
    ]


def _is_clearly_lower(rival: Estimate, value: float, stderr: float) -> bool:
    noise = np.hypot(stderr, float(rival.stderr))
    return bool(rival.value < value - _LOWER_BY * (int(rival.dim) + 1) - 3 * noise)


def _credible(neighbours: KnnEstimate, *kernels: Estimate) -> list[Estimate]:
    """Those of the all-pairs estimates that show no sign of being too low.

    Neighbours that span more dimensions than there are mean that the estimate rises as
    neighbourhoods shrink, as it does on heavy tails. Those that span less than a line are near
    copies. A narrow kernel profits from a single near copy, so the third neighbour must agree.
    """
    if not _NEAR_COPIES < float(neighbours.intrinsic_dim) < 1.02 * int(neighbours.dim):
        return []
    return [neighbours, *(each for each in kernels if each.value > neighbours.value - 0.5)]

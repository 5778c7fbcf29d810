"""Nonlinear dependence: each column given earlier ones, by a network wherever that helps.

The baseline is the Gaussian copula. A column whose innovation still depends on earlier columns gets
a network, which is kept if part 0 of the rows prefers it.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import linalg, special

from jaxbound.entropy._models import network
from jaxbound.entropy._models.elliptical import Parts, Square, shrunk_whitening
from jaxbound.entropy._models.marginal import Line, Table, gaussianize, log_normal

_MOST_COLUMNS = 1024
_WAVES = 8
_CHANCE = np.sqrt(2) * _WAVES  # The standard deviation of a pair's χ² under independence.
_TOTAL_STEPS, _LEAST_STEPS, _MOST_STEPS = 12_000, 400, 3000
_TEAMS_AT_ONCE = 3  # One team is too small to keep several cores busy.
_TOTAL_VALUES = 16_000_000  # Networks × rows.


def networks_apply(x: Table, part: Parts) -> bool:
    """Whether data of this shape can get networks, whatever its values."""
    return 1 < x.shape[1] <= _MOST_COLUMNS and len(part) >= 100


def autoregressive(
    rng: np.random.Generator,
    x: Table,
    part: Parts,
    normal: Table,
    log_marginals: Table,
    *,
    reorder: bool,
) -> Line | None:
    """The log density, or None if the copula leaves nothing to learn.

    `normal` and `log_marginals` are the results of `gaussianize`. Unless `reorder`, the columns are
    taken in the order given.
    """
    fitted, dim = len(part), x.shape[1]
    if not networks_apply(x, part):
        return None
    probe = rng.permutation(fitted)[: min(20_000, 6 * 10**8 // dim**2)]
    waves = _waves(normal[probe])
    strength, foresight = _dependence(waves, waves)
    order = _ordering(foresight, x[probe]) if reorder else np.arange(dim)
    x, normal, log_marginals = x[:, order], normal[:, order], log_marginals[:, order]
    innovations, spreads = _innovations(normal, part)
    log_slopes = log_marginals - log_normal(normal)
    log_density = log_slopes + log_normal(innovations) - np.log(spreads)

    unexplained = np.tril(_dependence(_waves(innovations[probe]), waves[:, order])[0], -1)
    need = unexplained.max(1)
    most = min(_TOTAL_STEPS // _LEAST_STEPS * network.TEAM, _TOTAL_VALUES // len(x))
    needy = np.argsort(-need)[: min(most, np.sum(need > 0.004 + 7 * _CHANCE / len(probe)))]
    if len(needy) == 0:
        return None
    evidence = np.maximum(strength[np.ix_(order, order)], unexplained) * len(probe) / _CHANCE
    parents = [_parents(evidence[column, :column]) for column in needy]

    # Noise tends to be additive in a column's own units, but very uneven marginals need flattening.
    mean, std = x[:fitted].mean(0), x[:fitted].std(0)
    plain = (x - mean) / std
    uneven = np.mean(log_marginals[probe] - log_normal(plain[probe]), axis=0) + np.log(std) > 0.7
    values, log_slopes = np.where(uneven, normal, plain), np.where(uneven, log_slopes, -np.log(std))
    innovations, spreads = _innovations(values, part)
    forecasts = np.arcsinh(values[:, needy] - spreads[needy] * innovations[:, needy])
    learned = _conditionals(rng, part, normal, parents, forecasts, innovations[:, needy])
    learned += log_slopes[:, needy] - np.log(spreads[needy])

    gain = (learned - log_density[:, needy])[np.flatnonzero(part == 0)]
    better = gain.mean(0) > np.minimum(0.05, gain.std(0) / np.sqrt(len(gain)))
    log_density[:, needy[better]] = learned[:, better]
    return log_density.sum(1)


def _conditionals(
    rng: np.random.Generator,
    part: Parts,
    inputs: np.ndarray,
    parents: list[np.ndarray],
    forecasts: Table,
    targets: Table,
) -> Table:
    """The log density of each target, given its parents in `inputs` and its linear forecast."""
    rows, count = targets.shape
    starts = range(0, count, network.TEAM)
    steps = int(
        np.clip(min(_TOTAL_STEPS // len(starts), len(part) // 3), _LEAST_STEPS, _MOST_STEPS)
    )
    learn, check = np.flatnonzero(part != 0), rng.permutation(np.flatnonzero(part == 0))[:2048]
    inputs = inputs.astype(np.float32, order="C")

    def fit_team(start: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        tasks = np.zeros((network.TEAM, rows, network.INPUTS + 1), np.float32)
        for task, index in zip(tasks, range(start, count), strict=False):
            task[:, : len(parents[index])] = inputs.take(parents[index], axis=1)
            task[:, -2], task[:, -1] = forecasts[:, index], targets[:, index].clip(-1e30, 1e30)
        layers = network.train(rng, tasks.take(learn, axis=1), tasks.take(check, axis=1), steps)
        return network.predict(layers, tasks)

    with ThreadPoolExecutor(_TEAMS_AT_ONCE) as threads:
        results = list(threads.map(fit_team, starts, rng.spawn(len(starts))))
    logits, log_density = np.concatenate(results, axis=1)[:, :count].swapaxes(1, 2)
    # The law of a network's own quantiles restores the sharp edges that logistics blur.
    log_uniform = special.log_expit(logits) + special.log_expit(-logits)
    return log_density + gaussianize(logits, len(part))[1] - log_uniform


def _waves(normal: np.ndarray) -> np.ndarray:
    """Cosines of each column's ranks: uncorrelated features that span its smooth functions."""
    uniform = (np.argsort(np.argsort(normal.T), axis=1).T + 0.5) / len(normal)
    frequencies = np.pi * np.arange(1, _WAVES + 1, dtype=np.float32)
    return np.float32(np.sqrt(2)) * np.cos(uniform.astype(np.float32)[..., None] * frequencies)


def _dependence(targets: np.ndarray, sources: np.ndarray) -> tuple[Square, Square]:
    """For each pair (target, source): the χ² per row, and the R² of the target's rank."""
    count, dim, _ = targets.shape
    products = targets.reshape(count, -1).T @ sources.reshape(count, -1) / count
    squares = (products**2 - 1 / count).reshape(dim, _WAVES, dim, _WAVES)
    return squares.sum((1, 3)), squares[:, 0].sum(2)


def _ordering(foresight: Square, rows: np.ndarray) -> np.ndarray:
    """An order in which a column follows those of which it is a function, and its close kin.

    Ties go to light tails: a product, or noise of varying scale, has heavier ones than its causes.
    """
    low, lower, upper, high = np.quantile(rows, [0.02, 0.25, 0.75, 0.98], axis=0)
    lightness = (upper - lower) / (high - low)
    foresight = foresight - np.diag(np.diag(foresight))
    asymmetry = foresight - foresight.T
    waiting, support, order = np.ones(len(foresight), bool), np.zeros(len(foresight)), []
    for _ in waiting:
        regret = asymmetry[:, waiting].max(1)
        order.append(np.where(waiting, support - 3 * regret + lightness / 10, -np.inf).argmax())
        waiting[order[-1]] = False
        support = np.maximum(support, foresight[:, order[-1]])
    return np.array(order)


def _innovations(values: Table, part: Parts) -> tuple[Table, np.ndarray]:
    """What the earlier columns do not predict linearly, standardized, and its former spread."""
    centred = values - values[: len(part)].mean(0)
    upper = linalg.rq(shrunk_whitening(centred[: len(part)], part), mode="r")
    upper = upper * np.sign(np.diag(upper))
    return centred @ upper, 1 / np.diag(upper)


def _parents(evidence: np.ndarray) -> np.ndarray:
    """The earlier columns that bear on this one, strongest first. A few are always tried."""
    return np.argsort(-evidence)[: np.clip(np.sum(evidence > 3), 4, network.INPUTS - 1)]

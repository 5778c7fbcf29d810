"""Each step of the certified floor, tested where it is tight."""

import itertools

import numpy as np
import pytest
from scipy.stats import binom

import jaxbound as jb
from jaxbound.floors import _coverings, _quantizer
from jaxbound.floors._betting import limit_at_stake, lower_mean
from jaxbound.floors._coverings import CENTRES, Quantizers
from jaxbound.floors._prices import Levels, _histogram, hub_lift, row_levels
from jaxbound.pairwise.layout import Layout, tiling_for
from jaxbound.pairwise.neighbours import Neighbours
from tests.floors.generators import floor_of, floor_on_rows, generate, least_costs


@pytest.mark.parametrize("k", [3, 39])
def test_four_distant_groups(k):
    x = np.concatenate([np.eye(10) + 100 * group for group in range(4)])
    lengths = np.sort(np.linalg.norm(x[:, None] - x[None], axis=2), 1)[:, 1 : k + 1]
    assert row_levels(lengths, np.ones(1)).mean() - 4 / 40 == pytest.approx(0.9)
    assert 0.89 < least_costs(x)[3] <= 0.9


def test_two_points_and_three_points():
    assert 0.9999 < floor_on_rows(np.repeat([[-1.5], [1.5]], 20, 0), 1, 1.0) <= 1
    assert floor_on_rows(np.repeat([[0], [0.5], [1]], 20, 0), 1, 1.0) == 0


def test_the_best_stake_on_two_values_is_chernoffs_bound():
    stakes = np.linspace(0.05, 0.3, 501)
    limits = [
        limit_at_stake(np.array([4.0]), np.array([25.0]), 100, s, np.log(100)) for s in stakes
    ]
    assert max(limits) == pytest.approx(0.544104, abs=1e-6)


@pytest.mark.parametrize("chance", [0.002, 0.05, 0.5, 0.99])
def test_lower_mean_errs_rarely_and_is_not_idle(chance):
    hits = np.arange(401)
    limits = lower_mean(np.ones((401, 1)), hits[:, None].astype(float), 400, 0.2)
    assert 0 < binom.pmf(hits, 400, chance)[limits > chance].sum() + (chance > 0.9) / 100 <= 0.2
    assert limits[200] > 0.42


def cluster_costs(x):
    """The cost of each subset of the rows, indexed by its bits, and those bits."""
    members = (np.arange(2 ** len(x))[:, None] >> np.arange(len(x))) & 1
    squared = ((x[:, None] - x[None]) ** 2).sum(2)
    return ((members @ squared) * members).sum(1) / np.maximum(2 * members.sum(1), 1), members


def small_problem(seed, rows=9):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(3, (rows, 6)) * (rng.random(6) < rng.uniform(0.2, 1) + np.eye(6)[0])
    return x + rng.choice([0, 20]) * rng.integers(3, size=(rows, 1))


def test_every_cluster_costs_its_levels_less_the_price():
    prices, closest = np.geomspace(0.01, 1e4, 30), np.inf
    for seed, k in itertools.product(range(30), (3, 32)):
        x = small_problem(seed)
        neighbours = Neighbours(x, tiling_for(Layout(), *x.shape))
        lengths, exponent = neighbours.search(k)
        lift, (costs, members) = hub_lift(lengths), cluster_costs(x)
        for searched in ((lengths, None), (neighbours.search(k, lift)[0], lift)):
            levels = row_levels(searched[0], prices / 4.0**exponent, searched[1]) * 4.0**exponent
            slack = (costs[:, None] - members @ levels + prices[None]) / prices[None]
            assert slack.min() >= -1e-12
            closest = min(closest, slack[members.sum(1) > 2].min())
    assert closest < 1e-3


def test_bound_against_the_exact_optimum_of_small_problems():
    ratios = []
    for seed in range(40):
        x = small_problem(seed)
        costs, _ = cluster_costs(x)
        sets = np.arange(len(costs))
        inside = (sets[:, None] & sets[None]) == sets[None]
        best, optima = costs, []
        for _ in range(6):
            optima.append(best[-1] / len(x))
            best = np.where(inside, costs[None] + best[sets[:, None] ^ sets[None]], np.inf).min(1)
        ratios.append(least_costs(x)[:6] / optima)
    assert np.max(ratios) <= 1 + 1e-12
    assert (np.max(ratios, 0) > 0.99).all()


def test_the_worst_sums_are_those_of_the_worst_errors():
    levels = np.sort(np.random.default_rng(0).gamma(3, size=(2, 500)) - 1).clip(0)
    histogram, centres = Levels(np.array([3.0, 20.0]), *_histogram(levels)), np.array([1, 7, 90])
    for power, found in enumerate(histogram.worst_sums(centres), 1):
        expected = [(histogram.worst_errors(m) * histogram.values**power).sum(1) for m in centres]
        np.testing.assert_allclose(found.T, expected, atol=1e-8)


def test_the_tree_gives_the_limits_that_all_pairs_give(monkeypatch):
    x = np.random.default_rng(0).normal(size=(500, 2)) * 1e-9 + 1
    monkeypatch.setattr(_quantizer, "_DEEP_ROWS", 20)
    by_tree, exponent = _quantizer.quantizer_limits(x, 0.01, Layout())
    monkeypatch.setattr(_quantizer, "tree_is_faster", lambda *_: False)
    by_pairs, other_exponent = _quantizer.quantizer_limits(x, 0.01, Layout())
    assert by_tree[30] > 0  # More centres than the deep search has rows.
    np.testing.assert_allclose(by_tree * 4.0 ** (exponent - other_exponent), by_pairs, rtol=1e-3)


def test_the_worst_errors_are_the_worst():
    rng = np.random.default_rng(0)
    levels = np.sort(rng.gamma(3, size=500))
    histogram = Levels(np.array([20.0]), *_histogram(levels[None]))
    left, values = histogram.worst_errors(7)[0], histogram.values[0]
    assert left @ values == pytest.approx(levels.sum() - 140)
    for order in (np.arange(500), np.arange(500)[::-1], rng.permutation(500)):
        errors = np.clip(levels[order].cumsum() - 140, 0, levels[order])
        assert left @ np.log1p(values) <= np.log1p(errors).sum()
    lowest_first = np.clip(levels.cumsum() - 140, 0, levels)
    assert left @ np.log1p(values) == pytest.approx(np.log1p(lowest_first).sum(), rel=1e-3)


@pytest.mark.parametrize("cells", [1, 2, 3, 10])
def test_a_shifted_grid_moves_no_code_further_than_stated(cells):
    side, codes = 1 / (cells - 0.75), np.linspace(0, 1, 101)
    firsts = side * (np.arange(2000) / 2000 + 1 / 4000 - 3 / 8)
    centres = np.clip(firsts[:, None] + side * np.arange(cells), 0, 1)
    shifted = ((codes[:, None, None] - centres[None]) ** 2).min(2).mean(1).max()
    stated = _coverings._squared_moves((cells,))[1, 0]
    assert stated == pytest.approx(min(shifted, 1 / (4 * cells**2)), rel=1e-4)


def test_grids_never_have_too_many_cells():
    for cells, axes in itertools.product(CENTRES.tolist(), range(1, 19)):
        assert np.prod(np.array(_coverings._cut(cells, axes), object)) <= cells


def test_a_strings_resolvent_has_a_bounded_trace():
    rng, ratios = np.random.default_rng(0), []
    for unevenness, stiffness in itertools.product((0, 0.3, 3), np.geomspace(1e-4, 1, 9)):
        gaps, masses = (np.exp(unevenness * rng.normal(size=n)) for n in (399, 400))
        steps = np.diff(np.eye(400), axis=0)
        laplacian = stiffness * steps.T @ (steps * (gaps.sum() / gaps)[:, None])
        masses = np.diag(masses / masses.sum())
        trace = np.trace(np.linalg.solve(masses + laplacian, masses))
        ratios.append(trace / (1 + 0.5 / stiffness**0.5))
    assert 0.98 < max(ratios) <= 1


def test_the_curve_bound_is_its_formula():
    costs = np.maximum(30 - 0.01 * CENTRES, 0) * (CENTRES <= 64)
    lines = Quantizers.of(costs, 0.0)
    trees = np.geomspace(1.001, 1e4, 20001)
    envelope = costs[0] * (lines.intercepts[:, None] - lines.slopes[:, None] * trees).max(0)
    assert floor_of(costs, 1, 2000.0) == 0
    assert floor_of(costs, 1, 5.0) >= (envelope - 25 / (4 * (trees - 1) ** 2)).max() * (1 - 1e-4)
    every = np.arange(1, 3000)
    at_least = np.r_[costs, 0][np.searchsorted(CENTRES, every)]
    below = costs[0] * (lines.intercepts[:, None] - lines.slopes[:, None] * every)
    assert (below <= at_least + 1e-9).all()


def test_a_decoder_that_nearly_attains_the_curve_bound():
    # The best curve for evenly spread orthogonal bumps is their exponential smoothing.
    rows, stiffness = 400, 100
    steps = np.diff(np.eye(rows), axis=0)
    curve = np.linalg.inv(np.eye(rows) + stiffness * steps.T @ steps)
    length = np.linalg.norm(steps @ curve, axis=1).sum()
    error = ((np.eye(rows) - curve) ** 2).sum(1).mean()
    # Any M clusters of these rows cost 1 - M / rows. Each entry serves the M since the last one.
    costs = np.maximum(1 - np.r_[1, CENTRES[:-1] + 1] / rows, 0)
    assert 0.998 * error < floor_of(costs, 1, length) <= error


def test_no_generator_beats_the_floor_on_its_own_rows():
    cases = [generate(seed, [5, 20, 30, 400][seed % 4], 24) for seed in range(60)]
    floors = np.array([floor_on_rows(*case[:3]) for case in cases])
    errors = np.array([case.error for case in cases])
    assert (floors <= errors).all()
    assert (floors > 0.95 * errors).any()


def test_the_probability_statement():
    # Rows ±1.5 with a rare sign: the best decoder with l = K = 1 is known, and the bound is tight.
    rng, floors = np.random.default_rng(0), []
    for _ in range(100):
        x = np.where(rng.random(120) < 0.3, 1.5, -1.5)
        floors.append(jb.mse_floor(jb.survey(x, delta=0.5), 1, [0.0, 1.0], code="sigmoid").value)
    optimum = 0.3 * 0.7 * np.array([3, 2]) ** 2
    assert (np.array(floors) > optimum[None]).any(1).mean() <= 0.5
    assert np.median(floors, 0)[0] > 0.6 * optimum[0]

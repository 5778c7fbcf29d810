"""Small cases of `estimate`, `knife` and `principal`. The large ones are in benchmarks/.

Nearly all have four columns and about as many rows, so that they share their compiled programs.
"""

import jax
import numpy as np
import pytest
from flax import serialization
from scipy import signal, stats

from jaxbound import bounds, datasets, entropy
from jaxbound.entropy import _choice

pytestmark = pytest.mark.slow

COUNT, DIM = 1500, 4
NORMAL_ENTROPY = DIM * stats.norm.entropy()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def without_all_pairs(monkeypatch):
    """Spares the compilation of the kernels for another number of columns."""
    monkeypatch.setattr(_choice, "_all_pairs", lambda *arguments: [])


@pytest.mark.parametrize(
    ("distribution", "winner", "tolerance"),
    [
        (datasets.correlated_gaussian(DIM), "gaussian", 0.1),
        (datasets.uniform_cube(DIM), "marginals", 0.02),
        (datasets.triangles(DIM), "marginals", 0.1),
        (datasets.uniform_ball(DIM), "radial", 0.08),
        (datasets.student_t(DIM), "radial", 0.2),
        (datasets.warped_gaussian(DIM), "copula", 0.2),
        (datasets.rotated(datasets.uniform_cube(DIM)), "components", 0.08),
        (datasets.gaussian_mixture(DIM), "knife", 0.1),
        (datasets.bananas(DIM), "autoregressive", 0.2),
        (datasets.rotated(datasets.bananas(DIM)), "rotated_autoregressive", 0.2),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_model_wins_where_it_should(distribution, winner, tolerance):
    result = entropy.estimate(distribution.sample(jax.random.key(0), COUNT))
    assert result.method == winner
    assert result.value == pytest.approx(distribution.entropy, abs=tolerance)


def test_neighbours_do_not_take_over_on_heavy_tails():
    # These are k-NN's figures on 50,000 rows of this distribution.
    distribution = datasets.student_t(20)
    low = entropy.KnnEstimate(distribution.entropy - 0.31, 0.05, 20, None, intrinsic_dim=19.0)
    assert _choice._credible(low) == [low]
    assert not _choice._is_clearly_lower(low, distribution.entropy, 0.05)
    assert _choice._is_clearly_lower(low, distribution.entropy + 1, 0.05)


def test_separated_cubes_get_a_model_each(rng):
    x = rng.random((COUNT, DIM)) + 5 * rng.normal(size=(3, DIM))[rng.integers(3, size=COUNT)]
    result = entropy.estimate(x)
    assert (result.method, result.value) == ("clusters", pytest.approx(np.log(3), abs=0.06))


def test_neighbours_take_over_on_tight_clusters(rng):
    centres = 1e4 * rng.normal(size=(100, DIM))
    result = entropy.estimate(np.tile(centres, (15, 1)) + rng.normal(size=(COUNT, DIM)))
    assert result.method == "knn"
    assert result.value == pytest.approx(np.log(100) + NORMAL_ENTROPY, abs=0.3)


@pytest.mark.usefixtures("without_all_pairs")
@pytest.mark.parametrize(
    "make", [datasets.uniform_cube, datasets.truncated_normal, datasets.low_rank_gaussian]
)
def test_a_hundred_columns_give_nearly_the_true_floor(make):
    distribution = make(100)
    result = entropy.estimate(distribution.sample(jax.random.key(0), 5000))
    assert result.value == pytest.approx(distribution.entropy, abs=0.5)
    floor, true = (
        bounds.tube_bound(100, 20, 10, h).value for h in (result.value, distribution.entropy)
    )
    assert 0.9 < floor / true < 1.05


def test_copies_do_not_leak(rng):
    x = rng.normal(size=(COUNT, DIM))
    result = entropy.estimate(rng.permutation(np.tile(x, (5, 1))))
    assert result.value == pytest.approx(entropy.gaussian(x).value)
    assert "copies of others: 6,000" in repr(result)


def test_near_copies_give_no_spike(rng):
    x = np.tile(rng.normal(size=(COUNT // 2, DIM)), (2, 1)) + rng.normal(0, 1e-3, (COUNT, DIM))
    result = entropy.estimate(rng.permutation(x))
    assert result.scores["kde"] < NORMAL_ENTROPY - 5
    assert result.value == pytest.approx(NORMAL_ENTROPY, abs=0.2)
    assert "groups=" in repr(result)


def test_a_fold_of_one_small_group_does_not_decide(rng, without_all_pairs):
    x, groups = rng.uniform(size=(COUNT, DIM)), np.r_[0:3, 3 + np.arange(COUNT - 3) % 2]
    result = entropy.estimate(x, groups=groups, key=jax.random.key(1))
    assert result.method == "marginals"
    assert result.scores["gaussian"] == pytest.approx(
        NORMAL_ENTROPY - DIM * np.log(12) / 2, abs=0.1
    )


def test_groups_do_not_leak(rng):
    groups = rng.permutation(COUNT) // 10
    x = rng.normal(size=(COUNT // 10, DIM))[groups] + rng.normal(0, 1e-3, (COUNT, DIM))
    result = entropy.estimate(x, groups=groups)
    assert entropy.estimate(x).value < NORMAL_ENTROPY - 10
    assert result.value == pytest.approx(NORMAL_ENTROPY, abs=0.3)
    assert result.stderr == pytest.approx(np.sqrt(DIM / 2 / 150), rel=0.4)


def test_neighbours_in_time_do_not_leak(rng):
    noise = rng.normal(0, np.sqrt(1 - 0.98**2), (COUNT + 500, DIM))
    x = signal.lfilter([1], [1, -0.98], noise, axis=0)[500:]
    result = entropy.estimate(x)
    assert entropy.knn(x).value < NORMAL_ENTROPY - 1.5
    assert result.value == pytest.approx(NORMAL_ENTROPY, abs=0.7)
    assert result.memory > 0 and result.stderr > 0.1


def test_rows_sorted_by_class_do_no_harm(rng):
    x = np.repeat(20 * rng.normal(size=(10, DIM)), COUNT // 10, 0) + rng.normal(size=(COUNT, DIM))
    result = entropy.estimate(x)
    assert result.value == pytest.approx(np.log(10) + NORMAL_ENTROPY, abs=0.15)
    assert result.memory == 0


@pytest.mark.parametrize("estimator", [entropy.estimate, entropy.knife])
def test_a_hidden_atom_gives_no_spike(rng, estimator):
    x = rng.normal(size=(COUNT, DIM))
    x[:, 0] = x[:, 0].clip(0)
    with pytest.raises(ValueError, match="hyperplane"):
        estimator(x @ stats.ortho_group.rvs(DIM, random_state=rng))


def test_a_step_gives_the_discrete_entropy_plus_its_log(rng):
    levels = rng.choice(4, (COUNT, DIM), p=[0.7, 0.1, 0.1, 0.1])
    result = entropy.estimate(np.c_[np.ones(COUNT), levels / 255], step=1 / 255)
    exact = DIM * (stats.entropy([7, 1, 1, 1]) - np.log(255))
    assert result.value == pytest.approx(exact, abs=0.15)
    assert (result.step, result.dim, result.mask.tolist()) == (1 / 255, 4, [False] + [True] * 4)


@pytest.mark.usefixtures("without_all_pairs")
@pytest.mark.parametrize("law", [stats.norm(), stats.laplace()], ids=["exact", "held out"])
def test_standard_error_covers_the_truth(rng, law):
    results = [entropy.estimate(law.rvs(1100, random_state=rng)) for _ in range(50)]
    errors = np.array([(each.value - law.entropy()) / each.stderr for each in results])
    assert np.mean(abs(errors) < 2) >= 0.86 and errors.std() > 0.7


def test_result_is_repeatable_printable_and_a_pytree(rng, compilations):
    x = rng.random((COUNT, DIM))
    result = entropy.estimate(x)
    compilations.clear()
    assert entropy.estimate(x.reshape(COUNT, 2, 2).tolist()).value == result.value
    assert entropy.estimate(2 * x).value == pytest.approx(result.value + DIM * np.log(2))
    assert compilations == []
    assert entropy.estimate(x, key=jax.random.key(1)).value != result.value
    assert all(word in repr(result) for word in ("leaves out bias", "marginals", "knife", "kde"))
    assert serialization.from_bytes(result, serialization.to_bytes(result)).scores == result.scores
    assert "Estimate(" in repr(jax.tree.map(lambda leaf: np.stack([leaf, leaf]), result))


def test_rows_that_need_networks_compile_nothing_after_rows_that_did_not(rng, compilations):
    jax.clear_caches()
    x = rng.random((COUNT, DIM))
    assert "autoregressive" not in entropy.estimate(x).scores
    compilations.clear()
    x[:, 1] = np.sin(9 * x[:, 0]) + x[:, 1] / 9
    assert "autoregressive" in entropy.estimate(x).scores
    assert compilations == []


def test_knife_scores_held_out_rows(rng):
    x = rng.normal(size=(300, DIM))
    assert entropy.knife(x).value == pytest.approx(entropy.gaussian(x).value, abs=0.06)
    assert entropy.knife(x, components=40).value > entropy.gaussian(x).value + 0.2
    with pytest.raises(ValueError, match="ask for fewer"):
        entropy.knife(x, components=200)


@pytest.mark.usefixtures("without_all_pairs")
def test_principal_subspaces_have_the_entropy_of_their_basis(rng):
    mixing = np.c_[np.zeros(3), rng.normal(size=(3, 6))]
    results = entropy.principal(rng.normal(size=(3000, 3)) @ mixing)
    assert [each.dim for each in results] == [2, 3]
    for each in results:
        np.testing.assert_allclose(each.basis.T @ each.basis, np.eye(each.dim), atol=1e-12)
        variances = np.linalg.svdvals(mixing)[: each.dim] ** 2
        assert each.value == pytest.approx(np.log(2 * np.pi * np.e * variances).sum() / 2, abs=0.1)
    with pytest.raises(ValueError, match="at most 3"):
        entropy.principal(rng.normal(size=(300, 3)) @ mixing, [4])


def test_principal_subspaces_of_very_wide_rows(rng):
    # Their covariance would take 29 GB, and the variances span ten orders of magnitude.
    spreads = np.array([1, 0.3, 0.1, 1e-5])
    axes = np.linalg.qr(rng.normal(size=(60_000, 4))).Q
    (result,) = entropy.principal(rng.normal(size=(120, 4)) * spreads @ axes.T, [4])
    np.testing.assert_allclose(result.basis.T @ result.basis, np.eye(4), atol=1e-12)
    assert result.value == pytest.approx(np.log(2 * np.pi * np.e * spreads**2).sum() / 2, abs=0.5)


def test_principal_subspaces_share_their_programs(rng, compilations):
    x = rng.normal(size=(330, 9))
    entropy.principal(x, [9])
    compilations.clear()
    narrow, _ = entropy.principal(x, [7, 9])
    assert compilations == []
    assert narrow.scores["knn"] == pytest.approx(3.5 * np.log(2 * np.pi * np.e), abs=0.7)


def test_principal_axes_are_chosen_on_other_rows(rng):
    # Along axes chosen on the same rows, this entropy would be more than 4 nats too high.
    (result,) = entropy.principal(rng.normal(size=(150, 1000)).round(1), DIM, step=0.1)
    assert result.value == pytest.approx(NORMAL_ENTROPY, abs=0.4)
    assert result.step == 0.1

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import gaussian_kde

import jaxbound as jb
from jaxbound.entropy import kde, kde_logpdf
from jaxbound.pairwise import ring
from tests.entropy import brute_force as brute

CASES = json.loads((Path(__file__).parents[1] / "reference" / "kde_cases.json").read_text())[
    "cases"
]
MIXING = np.array([[1, 0.5, 0, 2], [0, 1, 0.3, 0], [0, 0, 0.1, 1], [0, 0, 0, 3]])


def correlated(rows=100, seed=0):
    return (np.random.default_rng(seed).normal(size=(rows, 4)) @ MIXING + 5).astype(np.float32)


def assert_close(found, expected, tolerance=1e-4):
    np.testing.assert_array_less(abs(found - expected), tolerance * np.maximum(1, abs(expected)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["why"])
def test_reference_cases(case):
    options = {k: v for k, v in case.items() if k not in ("why", "call", "x", "dtype", "expected")}
    x = np.asarray(case["x"], case.get("dtype", float))
    if case["expected"] == "ValueError":
        with pytest.raises(ValueError, match="collinear"):
            kde(x, **options)
    elif case["call"] == "kde":
        assert_close(float(kde(x, **options).value), case["expected"], 2e-6)
    else:
        assert_close(np.asarray(kde_logpdf(x, **options)), case["expected"], 2e-6)


@pytest.mark.parametrize("kind", brute.KINDS)
@pytest.mark.parametrize(("dim", "dtype"), [(2, np.float64), (40, np.float32), (40, np.float64)])
def test_hard_data_matches_brute_force(kind, dim, dtype):
    x, width = brute.hard_data(kind, 600, dim, dtype)
    found = kde(x, bandwidth=width, leave_one_out=True).value
    assert_close(float(found), -brute.log_density(x, x, width, leave_one_out=True).mean())
    assert_close(float(kde(x).value), -brute.log_density(x, x, brute.silverman(x)).mean())
    found = kde_logpdf(x[50:], x[:100], bandwidth=width)
    assert_close(np.asarray(found), brute.log_density(x[50:], x[:100], width))


@pytest.mark.parametrize("rule", ["silverman", "scott"])
def test_full_covariance_agrees_with_scipy(rule):
    x, queries = correlated(), correlated(7, seed=1)
    weights = np.random.default_rng(2).exponential(size=len(x))
    reference = gaussian_kde(x.T.astype(float), rule, weights)
    options = {"bandwidth": rule, "covariance": "full", "weights": weights}
    estimate = kde(x, **options)
    assert_close(estimate.value, -np.average(reference.logpdf(x.T), weights=weights), 1e-5)
    assert_close(estimate.bandwidth, np.diag(reference.covariance) ** 0.5, 1e-5)
    assert_close(kde_logpdf(x, queries, **options), reference.logpdf(queries.T), 1e-5)
    options["bandwidth"] = estimate.bandwidth
    assert_close(kde_logpdf(x, queries, **options), reference.logpdf(queries.T), 1e-5)
    traced = jax.jit(lambda x, queries: kde_logpdf(x, queries, **options))(x, queries)
    assert_close(traced, reference.logpdf(queries.T), 1e-5)


def test_full_covariance_of_tight_clusters():
    x, _ = brute.hard_data("clusters", 100, 8, np.float32)
    centred = x.astype(float) - x.mean(0, dtype=float)
    white, singular, _ = np.linalg.svd(centred - centred.mean(0), full_matrices=False)
    white, log_volume = white * 99**0.5, np.log(singular / 99**0.5).sum()
    expected = log_volume - brute.log_density(white, white, brute.silverman(white)).mean()
    assert_close(float(kde(x, covariance="full").value), expected, 1e-5)


def test_float64(x64):
    x, width = brute.hard_data("clusters", 100, 8, np.float64)
    expected = -brute.log_density(x, x, width).mean()
    assert_close(np.asarray(kde(x, bandwidth=width).value), expected, 1e-12)


def test_weights_span_many_orders():
    x = correlated()
    weights = 10.0 ** np.random.default_rng(0).uniform(-30, -12, len(x))
    weights[:3] = 1, 0, 0
    surprise = -brute.log_density(x, x, 0.3, weights, leave_one_out=True)
    found = kde(x, bandwidth=0.3, weights=weights * 1e100, leave_one_out=True)
    assert_close(float(found.value), np.average(surprise, weights=weights))


def test_only_a_collapsed_estimate_says_so():
    rng = np.random.default_rng(0)
    assert "100% of its density, so this KDE has collapsed" in repr(kde(rng.random((99, 90))))
    assert "collapsed" not in repr(kde(correlated()[:, :1]))


def test_own_share_and_standard_error():
    x = correlated()
    estimate, width = kde(x), brute.silverman(x)
    log_density = brute.log_density(x, x, width)
    own = np.exp(-np.log(np.sqrt(2 * np.pi) * width).sum() - log_density) / len(x)
    assert_close(estimate.own_share, own.mean(), 1e-5)
    assert_close(estimate.stderr, log_density.std(ddof=1) / len(x) ** 0.5, 1e-5)


@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_masks_equal_dropping(covariance):
    x = correlated()
    padded = np.insert(x, [1, 3], np.stack([np.full(100, 0.1), 1e-3 * np.cos(x[:, 0])], 1), 1)
    where = np.arange(100) % 7 > 0
    padded[~where] = np.nan
    expected = kde(x[where], covariance=covariance).value

    def masked(x, where):
        return kde(x, covariance=covariance, min_variance=1e-4, where=where)

    for estimate in (masked(padded, where), jax.jit(masked)(padded, where)):
        assert_close(estimate.value, expected, 1e-5)
        assert estimate.dim == 4
        assert estimate.mask.tolist() == [True, False, True, True, False, True]


@pytest.mark.parametrize("junk", [0, 1e60])
def test_ignored_rows_do_not_spoil_float64(junk):
    x, counts = correlated().astype(">f8") + np.array([1e9, 0, 0, 0]), np.arange(100) >= 5
    x[~counts] = junk
    expected = -brute.log_density(x[counts], x[counts], brute.silverman(x[counts])).mean()
    assert_close(kde(x, weights=1.0 * counts).value, expected)
    masked = jax.jit(lambda where: kde(x, where=where).value)
    assert_close(masked(counts), expected)
    x[5:60] = junk  # Now the rows that count are a minority, for which the units were not chosen.
    assert np.isnan(jax.jit(lambda where: kde(x, where=where).value)(np.arange(100) >= 60))


@pytest.mark.parametrize("spread", [0, 3000])
def test_likelihood_finds_the_best_bandwidth(spread):
    x = correlated() + spread * (np.arange(100, dtype=np.float32) % 3)[:, None] ** 2

    def loss(log_factor):
        width = np.exp(log_factor) * x.std(0, dtype=float)
        return -brute.log_density(x, x, width, leave_one_out=True).mean()

    best = minimize_scalar(loss, bounds=(-12, 1))
    assert_close(kde(x, bandwidth="likelihood", leave_one_out=True).value - best.fun, 0, 5e-3)


def test_vmap_over_data_sets():
    batch = np.stack([correlated(), correlated(seed=1) + 1e4 * (np.arange(100) % 2)[:, None]])
    batch = np.concatenate([batch, np.full((1, 100, 4), np.nan)]).astype(np.float32)
    found = jax.vmap(lambda x: kde(x, bandwidth=0.5).value)(batch)
    assert_close(found[:2], np.array([-brute.log_density(x, x, 0.5).mean() for x in batch[:2]]))
    assert np.isnan(found[2])


def test_data_rounded_by_jit_gives_nan():
    x = correlated().astype(float)
    density = jax.jit(lambda x: kde_logpdf(x, x, bandwidth=1.0))
    assert np.isfinite(density(x)).all()
    assert np.isnan(density(x + 1e7)).all()
    assert np.isnan(density(x + 1e12)).all()


def test_traced_queries_against_offset_host_data():
    x = correlated().astype(float) + 1e6
    queries = x[:5].astype(np.float32)
    found = jax.jit(lambda queries: kde_logpdf(x, queries, bandwidth=0.1))(queries)
    assert_close(found, brute.log_density(x, queries, 0.1))


def test_one_point_is_one_query():
    x = correlated()
    expected = kde_logpdf(x, x[:1])
    for data, query in ((x, x[0]), (x.reshape(-1, 2, 2), x[0].reshape(2, 2))):
        np.testing.assert_array_equal(kde_logpdf(data, query), expected)


def test_fifty_sizes_share_a_few_compilations(compilations):
    for rows in np.geomspace(40, 2000, 50).astype(int):
        kde(jax.device_put(correlated(rows)))
    assert len(compilations) <= 3


def test_long_jobs_run_in_chunks(monkeypatch):
    x, chunks = correlated(2000), []
    expected, run_chunks = kde(x).value, ring.run_chunks
    monkeypatch.setattr(ring, "_CPU_CHUNK", 2e7)
    monkeypatch.setattr(ring, "run_chunks", lambda *a: chunks.append(a[2]) or run_chunks(*a))
    assert_close(kde(x).value, expected, 1e-6)
    assert len(chunks[0]) > 2


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        ([1.0], {}, "at least 2 rows"),
        ([0, 1, np.nan], {}, "NaN"),
        (np.float32([0, 1, np.inf]), {}, "NaN or infinity"),
        ([2.0, 2.0], {}, "No column"),
        (["a", "b"], {}, "real numbers"),
        ([0, 1], {"bandwidth": -1}, "bandwidth"),
        ([0, 1], {"bandwidth": 0}, "bandwidth"),
        ([0, 1], {"bandwidth": [1, 2]}, "bandwidth"),
        ([0, 1], {"bandwidth": "wide"}, "bandwidth"),
        ([0, 1], {"covariance": "round"}, "covariance"),
        ([0, 1], {"weights": [1, -1]}, "weights"),
        ([0, 1], {"weights": [1, 0]}, "at least 2 rows"),
        ([0, 1], {"weights": [1]}, "one entry a row"),
        ([0, 1], {"where": [0, 1]}, "boolean"),
        ([0, 1], {"min_variance": -1}, "min_variance"),
        ([0, 0, 1, 1], {"bandwidth": "likelihood"}, "repeated"),
        (np.broadcast_to(np.float32(0), (10**10, 784)), {}, "GB of memory"),
    ],
)
def test_bad_input_names_its_cause(x, options, cause):
    with pytest.raises(ValueError, match=cause):
        kde(x, **options)


@pytest.mark.parametrize(
    ("queries", "cause"), [(np.zeros((4, 1)), "columns"), ([np.nan] * 4, "NaN")]
)
def test_bad_queries(queries, cause):
    with pytest.raises(ValueError, match=cause):
        kde_logpdf(correlated(), queries)


def test_mnist_figures(mnist_folder):
    x = jb.files.read(mnist_folder / "t10k-images-idx3-ubyte.gz")
    paper = kde(x, bandwidth="scott", covariance="full", min_variance=0.01)
    assert paper.dim == 436
    assert paper.value == pytest.approx(-494.745, abs=1e-3)
    assert kde(x, min_variance=0.01).value == pytest.approx(-126.932, abs=1e-3)

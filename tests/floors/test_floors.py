import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import serialization
from jax.sharding import NamedSharding, PartitionSpec

import jaxbound as jb
from jaxbound.floors import Reason, least_lipschitz

X = np.random.default_rng(0).random((400, 24)).astype(np.float32)


@pytest.fixture(scope="module")
def plain():
    return jb.survey(X)


@pytest.fixture(scope="module")
def with_entropy():
    return jb.survey(X, entropy=0.0)


def floor(survey, latent=2, lipschitz=1.0, code="sigmoid"):
    return jb.mse_floor(survey, latent, lipschitz, code=code)


def test_it_never_rises_with_latent_size_or_k(with_entropy):
    latent = np.array([0, 1, 1.5, *range(2, 22), 1e6])[:, None]
    found = floor(with_entropy, latent, np.r_[0, np.geomspace(1e-3, 1e4, 300), 1e300, np.inf][None])
    for values in (found.certified, found.value):
        assert (np.diff(values, axis=0)[:, 1:] <= 0).all()
        assert (np.diff(values, axis=1) <= 0).all()
    assert (
        0.85 * 2 < found.certified[5, 0] < 2
    )  # A constant decoder's error is the variance, 24/12.
    assert not found.certified[1:, -2:].any()


def test_value_is_the_greater_floor(plain, with_entropy):
    found = floor(with_entropy, [1, 8], [0.1, 10])
    np.testing.assert_array_equal(found.certified, floor(plain, [1, 8], [0.1, 10]).value)
    tube = jb.bounds.tube_bound(24, [1, 8], [0.1, 10], 0.0).value
    np.testing.assert_allclose(found.conditional, tube, rtol=1e-5)
    np.testing.assert_array_equal(found.value, [found.certified[0], found.conditional[1]])
    np.testing.assert_allclose(found.per_feature, found.value / 24, rtol=1e-6)
    assert found.reason.tolist() == [Reason.CERTIFIED, Reason.CONDITIONAL]
    assert found.explanation[1].startswith("Conditional")


def test_zero_says_why(plain):
    assert "smaller K" in repr(floor(plain, 8, 10.0))
    assert "[1 of 3] No information" in repr(floor(plain, 8, [0.0, 0.0, 10.0]))
    for x in (X[:5], np.ones((400, 24))):
        found = floor(jb.survey(x), 1, 0.0)
        assert (found.value, found.reason) == (0, Reason.TOO_FEW_ROWS)


def test_the_codes_range_scales_k(with_entropy):
    expected = floor(with_entropy, 2, 3.0)
    for code, lipschitz in (("tanh", 1.5), (6, jb.Lipschitz(log=np.log(0.5)))):
        found = floor(with_entropy, 2, lipschitz, code)
        assert found.certified == pytest.approx(float(expected.certified), rel=1e-5)
        assert found.conditional == pytest.approx(float(expected.conditional), rel=1e-5)


@pytest.mark.parametrize(("unit", "offset"), [(1e-15, 0), (1e15, 0), (1, 1e9)])
def test_units_and_offsets(plain, unit, offset):
    moved = floor(jb.survey(X.astype(float) * unit + offset), 2, unit)
    assert moved.value / unit**2 == pytest.approx(float(floor(plain).value), rel=2e-3)


def test_an_error_beyond_float32_stays_finite():
    found = floor(jb.survey(X.astype(float) * 1e25), [1, 30], [1e25, 1e27])
    assert 1e37 < found.value[0] < np.inf
    assert found.value[1] == 0


def test_scales_far_apart_give_no_false_floor():
    x = np.repeat(np.r_[X[:360, 0] * 1e3, np.full(40, 1e19)][:, None], 24, 1) / 24**0.5
    assert not floor(jb.survey(x), 1, [1.001e19, np.inf]).value.any()


def test_a_sharded_sweep(with_entropy):
    sharding = NamedSharding(jax.make_mesh((4,), ("sweep",)), PartitionSpec("sweep"))
    k = np.geomspace(0.1, 10, 8, dtype=np.float32)
    found = floor(with_entropy, 2, jax.device_put(k, sharding)).value
    np.testing.assert_allclose(found, floor(with_entropy, 2, k).value, rtol=1e-5)
    assert found.sharding.is_equivalent_to(sharding, 1)


def test_constant_columns_change_nothing(plain):
    padded = np.insert(X, np.full(32, 5), 7, axis=1)
    assert floor(jb.survey(padded)).value == pytest.approx(float(floor(plain).value), rel=1e-6)


def test_jit_and_gradient(with_entropy):
    slope = jax.jit(jax.vmap(jax.grad(lambda k, latent: floor(with_entropy, latent, k).value)))
    k, latent = np.float32([3, 0.3, 30, 1e30, 1, -1]), np.float32([1, 3, 4, 40, -1, 1])
    found = slope(k, latent)
    above, below = (floor(with_entropy, latent[:4], k[:4] * f).value for f in (1.003, 0.997))
    np.testing.assert_allclose(found[:4], (above - below) / (0.006 * k[:4]), rtol=0.02)
    assert found[3] == 0
    assert -np.inf < slope(np.zeros_like(k), latent)[1] <= 0
    assert jnp.isnan(jax.jit(floor)(with_entropy, latent, k).value[4:]).all()


def test_least_lipschitz_inverts_the_floor(with_entropy):
    latent, target = np.array([1, 3, 8, 0, 1]), np.array([1.5, 1.5, 0.5, 1, 5])
    least = least_lipschitz(with_entropy, latent, target, code="tanh")
    reached = floor(with_entropy, latent, least, "tanh").value
    np.testing.assert_allclose(reached[:3], target[:3], rtol=1e-4)
    assert least.value[3:].tolist() == [np.inf, 0]


@pytest.mark.parametrize("rows", [20, 400])
def test_pca_error_is_held_out(rows):
    scales = np.r_[np.full(3, 30.0), np.ones(21)]
    x = np.random.default_rng(0).normal(size=(rows, 24)) * scales
    errors = jb.survey(x).pca_errors
    assert errors[3] == pytest.approx(21, rel=0.5 if rows == 20 else 0.1)
    assert errors[20] > 1  # On the 16 rows that it was fitted to, this would be 0.
    assert errors[24] == 0


def test_masks_subspaces_and_steps():
    basis = np.linalg.qr(np.random.default_rng(1).normal(size=(24, 6)))[0]
    masked = jb.Estimate(-8.0, 0.0, 16, np.arange(24) < 16, step=0.1)
    subspace = jb.Estimate(-1.0, 0.0, 6, np.ones(24, bool), basis)
    latent, lipschitz = [0, 5], [1.0, 0.01]
    floors = [
        jb.bounds.tube_bound(16, latent, lipschitz, -8.0).value - 16 * 0.01 / 12,
        jb.bounds.tube_bound(6, latent, lipschitz, -1.0).value,
    ]
    for entropy, expected in (
        (masked, floors[0]),
        (subspace, floors[1]),
        ([subspace, masked], floors[0]),
    ):
        found = floor(jb.survey(X, entropy=entropy), latent, lipschitz)
        np.testing.assert_allclose(found.conditional, expected, rtol=1e-5)
        assert not found.lowered.any()


@pytest.mark.parametrize("rows", [20, 400])
def test_an_estimate_is_lowered_to_the_cubes_ceiling(rows):
    estimate = jb.Estimate(9.0, 0.0, 24, np.ones(24, bool))
    survey = jb.survey(X[:rows], entropy=estimate)
    assert -1.5 < survey.entropies.value[0] <= 0
    assert floor(survey).lowered
    assert "lowered from 9.00" in repr(survey)


def test_an_estimate_blind_to_correlations_gives_no_false_floor():
    rng = np.random.default_rng(0)
    frame = np.linalg.qr(rng.normal(size=(24, 2)))[0]
    x = X[:, :2] @ frame.T + 1e-3 * rng.normal(size=X.shape)
    estimate = jb.entropy.kde(x)
    assert jb.bounds.tube_bound(24, 2, 1.0, estimate.value).value > 24e-6
    survey = jb.survey(x, entropy=estimate)
    assert survey.entropies.value[0] == pytest.approx(jb.entropy.gaussian(x).value)
    assert floor(survey).value < 24e-6
    assert floor(jb.survey(X[:, :2] @ frame.T, entropy=estimate)).value == 0


def test_saving_and_loading(with_entropy, plain, tmp_path):
    for survey in (plain, with_entropy):
        survey.save(tmp_path / "survey", overwrite=True)
        restored = serialization.from_bytes(survey, serialization.to_bytes(survey))
        for copy in (jb.Survey.load(tmp_path / "survey"), restored):
            jax.tree.map(np.testing.assert_array_equal, copy, survey)
            assert repr(copy) == repr(survey)
    with pytest.raises(FileExistsError):
        plain.save(tmp_path / "survey")
    (tmp_path / "cut").write_bytes((tmp_path / "survey").read_bytes()[:999])
    with pytest.raises(ValueError, match="cut short"):
        jb.Survey.load(tmp_path / "cut")


def test_a_subsample_is_random_and_says_so():
    x = X + 3 * (np.arange(400) >= 200)[:, None]  # Sorted by class.
    survey = jb.survey(x, max_rows=200, key=jax.random.key(1))
    assert "a random 200 of 400 rows" in repr(survey)
    assert 25 < floor(survey, 0).value < 2 + 24 * 1.5**2


def test_a_sharded_survey_is_the_same(plain):
    sharding = NamedSharding(jax.make_mesh((3,), ("rows",)), PartitionSpec("rows"))
    padded = np.concatenate([X, np.full((2, 24), np.nan, np.float32)])
    x, where = jax.device_put((padded, np.arange(402) < 400), sharding)
    found = jb.survey(x, where=where).quantizers
    np.testing.assert_allclose(found.limits, plain.quantizers.limits, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (X[:1], {}, "2 rows"),
        (np.uint8(X * 255), {}, "/ 255"),
        (np.r_[X[:, 0], np.nan], {"max_rows": 9}, "NaN"),
        (2**60 + np.arange(400) % 2, {}, "beyond 2"),
        (jax.device_put(2**30 + np.arange(400, dtype=np.int32), jax.devices()[0]), {}, "beyond 2"),
        (X, {"delta": 1}, "delta"),
        (X, {"entropy": np.nan}, "entropy"),
        (X, {"entropy": "kde"}, "entropy"),
        (X, {"entropy": jb.Estimate(0.0, 0.0, 3, np.ones(3, bool))}, "other data"),
        (X, {"entropy": jb.Estimate(0.0, 0.0, 2, None, np.ones((24, 2)))}, "orthonormal"),
    ],
)
def test_bad_surveys(x, options, cause):
    with pytest.raises(ValueError, match=cause):
        jb.survey(x, **options)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((-1, 1, 1), "latent"),
        ((1, -1, 1), "lipschitz"),
        ((1, 1, "relu"), "code"),
        ((1, 1, np.inf), "unbounded"),
    ],
)
def test_bad_floors(plain, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        floor(plain, *arguments)


def test_mnist(mnist_folder):
    survey = jb.survey(jb.files.read(mnist_folder / "t10k-images-idx3-ubyte.gz"))
    found = floor(survey, [1, 2, 4, 8, 60], [80, 80, 10, 3, 0.316]).value
    assert (found > np.array([22, 6.5, 5.4, 7.2, 32.5])).all()
    assert found[1] < 39.5  # A trained network reached this.

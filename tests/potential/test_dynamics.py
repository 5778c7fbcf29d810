import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special

from jaxbound import potential

pytestmark = pytest.mark.usefixtures("quick_compilation")

MODEL = potential.RandomFeatures(width=64)
POINTS = np.linspace(-1, 1, 128, dtype=np.float32)[:, None]
X = np.random.default_rng(0).normal(0.3, 0.2, (20, 1)).astype(np.float32)


@pytest.fixture(scope="module")
def variables():
    return jax.jit(MODEL.init)(jax.random.key(0), POINTS)


@pytest.fixture(scope="module")
def loss(variables):
    return potential.empirical_loss(MODEL, variables, X, POINTS)


@jax.jit
def value_at(loss, a):
    return loss({"a": a})


def features(variables, x):
    units = jax.device_get(variables["fixed"]["units"])
    return np.maximum(x.astype(float) @ units["w"] + units["b"], 0)


def test_a_step_follows_the_formula(variables, loss):
    a = np.random.default_rng(1).normal(0, 20, 64)
    on_points, on_data = features(variables, POINTS), features(variables, X)
    velocity = special.softmax(-on_points @ a / 64) @ on_points - on_data.mean(0)
    sgd = optax.sgd(0.5)
    state = potential.FlowState({"a": a}, sgd.init({"a": a}))
    after = jax.jit(potential.flow_step, static_argnums=1)(loss, sgd, state)
    np.testing.assert_allclose(after.params["a"] - a, 0.5 * velocity, atol=1e-5)
    value = np.mean(on_data @ a / 64) + np.log(np.mean(np.exp(-on_points @ a / 64)))
    assert value_at(loss, a) == pytest.approx(value, abs=1e-5)


def test_population_loss_is_kl_plus_a_constant(variables):
    best, other = np.random.default_rng(1).normal(0, 50, (2, 64))
    target, energies = (features(variables, POINTS) @ a / 64 for a in (best, other))
    loss = potential.population_loss(MODEL, variables, target, POINTS)
    kl = special.rel_entr(special.softmax(-target), special.softmax(-energies)).sum()
    assert value_at(loss, other) - value_at(loss, best) == pytest.approx(kl, abs=1e-5)


def test_time_means_the_same_at_any_step_size(loss):
    fine = potential.flow(loss, steps=1000, step_size=0.2)
    coarse = potential.flow(loss, steps=100, step_size=2.0)
    assert fine.time[-1] == coarse.time[-1] == 200
    assert fine.loss[-1] < -0.3
    np.testing.assert_allclose(coarse.final["a"], fine.final["a"], atol=0.01 * fine.norm[-1])


@pytest.mark.parametrize(
    "family", [potential.RandomFeatures, lambda width: potential.ResidualFlow(width, depth=2)]
)
def test_time_means_the_same_at_any_width(family):
    @jax.jit(static_argnums=0)
    def final_loss(model):
        loss = potential.empirical_loss(model, model.init(jax.random.key(0), X), X, POINTS)
        return potential.flow(loss, steps=20, step_size=1.0, records=2).loss[-1]

    wide = float(final_loss(family(2048)))
    assert wide < -0.05
    assert final_loss(family(256)) == pytest.approx(wide, rel=0.15)


@pytest.mark.parametrize("steps", [63, 64, 100, 300, 1000])
def test_records_are_distinct_and_hold_their_step(loss, steps):
    run = potential.flow(loss, steps=steps, step_size=0.5)
    step = np.asarray(run.step)
    assert (step[0], step[-1], len(step)) == (0, steps, 64) and (np.diff(step) > 0).all()
    longer = potential.flow(loss, steps=63, step_size=0.5)
    np.testing.assert_allclose(run.loss[20], longer.loss[step[20]], rtol=1e-5)
    assert f"{steps:,} steps" in repr(run)


def test_new_values_and_lengths_compile_nothing(variables, loss, compilations):
    potential.flow(loss, steps=100, step_size=0.5)
    compilations.clear()
    potential.flow(potential.empirical_loss(MODEL, variables, -X, POINTS), steps=700, step_size=1)
    assert not compilations


def test_a_step_with_a_new_optimizer_compiles_nothing(loss, compilations):
    def step(rate):
        adam = optax.adam(rate)
        return potential.flow_step(
            loss, adam, potential.FlowState(loss.start, adam.init(loss.start)), 9
        )

    step(0.1)
    compilations.clear()
    eager = step(0.2)
    assert not compilations
    with jax.checking_leaks():
        np.testing.assert_allclose(jax.jit(step)(0.2).params["a"], eager.params["a"], atol=1e-5)


def test_repeats_under_vmap_match_single_runs(variables, loss):
    def run(x, step_size):
        loss = potential.empirical_loss(MODEL, variables, x, POINTS)
        return potential.flow(loss, steps=100, step_size=step_size)

    data, step_sizes = np.stack([X, X, X * np.nan, X]), np.array([2.0, 1e4, 2.0, -1.0])
    runs = jax.jit(jax.vmap(run))(data, step_sizes)
    np.testing.assert_allclose(runs.final["a"][0], run(X, 2.0).final["a"], atol=1e-4)
    assert np.isnan(runs.loss[1:]).all() and np.isnan(runs.final["a"][1:]).all()
    assert "(4, 64)" in repr(runs)


def test_the_flow_is_differentiable(loss):
    def final(step_size):
        return potential.flow(loss, steps=100, step_size=step_size, max_norm=5.0).loss[-1]

    difference = float(final(0.201) - final(0.199)) / 0.002
    assert jax.jit(jax.grad(final))(0.2) == pytest.approx(difference, rel=0.01)


def test_an_optimizer_with_a_line_search_works(loss):
    plain = potential.flow(loss, steps=100, step_size=0.5)
    assert potential.flow(loss, steps=10, optimizer=optax.lbfgs()).loss[-1] < plain.loss[-1]


def test_projection_holds_the_norm(loss):
    free, held = (potential.flow(loss, steps=500, step_size=2.0, max_norm=r) for r in (None, 5.0))
    assert free.norm[-1] > 10
    assert held.norm.max() == pytest.approx(5, rel=1e-5)


def test_least_squares_follows_its_closed_form(variables):
    y, matrix = np.sin(3 * X[:, 0]), features(variables, X)
    run = potential.flow(potential.squared_loss(MODEL, variables, X, y), steps=100, step_size=1.0)
    decay = np.eye(20) - matrix @ matrix.T / (64 * 20)
    residual = np.linalg.matrix_power(decay, 100) @ y
    np.testing.assert_allclose(matrix @ run.final["a"] / 64, y - residual, atol=1e-4)


def test_fixed_features_are_not_computed_in_a_step(loss):
    assert (128, 64) in [leaf.shape for leaf in jax.tree.leaves(loss)]
    assert (128, 1) not in [leaf.shape for leaf in jax.tree.leaves(loss)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"step_size": 3000.0}, "diverged.*step_size"),
        ({"step_size": 1e30}, "diverged"),
        ({"optimizer": optax.sgd(1e5)}, "diverged.*learning rate"),
        ({"step_size": -1}, "step_size must be positive"),
        ({"step_size": 1, "max_norm": 0}, "max_norm"),
        ({}, "either"),
    ],
)
def test_bad_flows_are_refused(loss, settings, message):
    with pytest.raises(ValueError, match=message):
        potential.flow(loss, steps=100, **settings)


def test_bad_data_is_refused(variables):
    with pytest.raises(ValueError, match="NaN"):
        potential.empirical_loss(MODEL, variables, [0.0, jnp.nan], POINTS)
    with pytest.raises(ValueError, match="columns"):
        potential.empirical_loss(MODEL, variables, np.zeros((3, 2)), POINTS)
    with pytest.raises(ValueError, match="one value a row"):
        potential.squared_loss(MODEL, variables, X, np.zeros(3))

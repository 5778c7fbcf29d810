import jax
import numpy as np
import optax
import pytest

from jaxbound import potential

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
GRID = np.linspace(-1, 1, 128, dtype=np.float32)[:, None]
THREE_MODES = 2 * np.cos(3 * np.pi * GRID[:, 0] + np.pi)
ADAM = optax.partition(
    {"a": optax.adam(10.0), "units": optax.adam(0.003)},
    lambda params: {name: name for name in params},
)


def test_random_features_follow_their_formula():
    model = potential.RandomFeatures(width=32)
    x = np.random.default_rng(0).uniform(-1, 1, (5, 3))
    variables = jax.jit(model.init)(KEY, x)
    w, b = (np.asarray(variables["fixed"]["units"][name]) for name in "wb")
    params = {"a": np.arange(32.0)}
    np.testing.assert_allclose(np.abs(w).sum(0) + np.abs(b), 1, rtol=1e-5)
    expected = np.mean(params["a"] * np.maximum(x @ w + b, 0), 1)
    found = jax.jit(model.apply)({**variables, "params": params}, x)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert potential.rkhs_norm(model, params) == pytest.approx(np.sqrt(np.mean(params["a"] ** 2)))


@pytest.mark.parametrize(
    "family",
    [
        potential.RandomFeatures,
        potential.TwoLayer,
        lambda width: potential.ResidualFlow(width // 2, depth=2),
    ],
)
def test_wider_models_learn_three_modes_better(family):
    @jax.jit(static_argnums=0)
    def final_kl(model):
        variables = model.init(KEY, GRID)
        loss = potential.population_loss(model, variables, THREE_MODES, GRID)
        params = potential.flow(loss, steps=1024, optimizer=ADAM, records=2).final
        energies = model.apply({**variables, "params": params}, GRID)
        return potential.kl_divergence(-THREE_MODES, -energies)

    narrow, wide = final_kl(family(4)), final_kl(family(64))
    assert wide < min(narrow / 4, 0.03)


@pytest.mark.parametrize("settings", [{"width": 0}, {"activation": "step"}, {"depth": 0}])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        potential.ResidualFlow(**settings)

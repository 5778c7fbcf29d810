import functools

import jax
import numpy as np
import optax
import pytest
from flax import serialization
from scipy.special import expit

from jaxbound.autoencoder import (
    Run,
    SigmoidAutoencoder,
    SupervisedAutoencoder,
    decoder_kernels,
    train,
    train_step,
)
from jaxbound.autoencoder.step import shuffled_order

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
MODEL = SigmoidAutoencoder(6, 2)
RNG = np.random.default_rng(0)
X, HELD_OUT = np.split(RNG.uniform(size=(1123, 2)).repeat(3, axis=1).astype(np.float32), [23])
# It keeps a key, needs the loss, and has a rate that can be changed without compiling again.
NOISY = optax.chain(
    optax.add_noise(1e-6, 0.5, key=KEY),
    optax.polyak_sgd(2.0),
    optax.inject_hyperparams(optax.scale)(1.0),
)

# Most tests share these shapes, and so one compiled program.
fit = functools.partial(train, model=MODEL, x=X, batch_size=10, validation=HELD_OUT, max_norm=3.0)


def errors(params, x):
    y, parts = x.astype(float), jax.device_get(params["params"])
    for layer in (*parts["encoder"].values(), *parts["decoder"].values()):
        y = expit(y @ layer["kernel"] + layer["bias"])
    return np.square(y - x).sum(axis=1)


def assert_same(first, second, tolerance=0):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=tolerance), first, second)


def test_history_is_measured_on_whole_sets_at_fixed_parameters():
    runs = []
    history = fit(KEY, epochs=250, record_every=100, stop=runs.append).history
    assert history.epoch.tolist() == [0, 100, 200, 250]
    for index, run in enumerate(runs):
        held_out = errors(run.params, HELD_OUT)
        assert history.train_mse[index] == pytest.approx(errors(run.params, X).mean(), 1e-5)
        assert history.validation_mse[index] == pytest.approx(held_out.mean(), 1e-5)
        assert history.validation_stderr[index] == pytest.approx(held_out.std() / 1100**0.5, 1e-3)
    assert history.train_mse[-1] < history.train_mse[0]


@pytest.mark.parametrize(("norm", "order"), [("frobenius", "fro"), ("spectral", 2)])
def test_the_constraint_binds_throughout_real_training(norm, order):
    runs = []
    run = fit(KEY, epochs=400, norm=norm, record_every=40, stop=runs.append)
    norms = np.array(
        [
            [np.linalg.norm(np.asarray(kernel, float), order) for kernel in decoder_kernels(params)]
            for params in (each.params for each in runs)
        ]
    )
    assert norms.max() <= 3
    assert norms[-1].min() > 2.99
    assert np.linalg.norm(run.params["params"]["encoder"]["layer_0"]["kernel"], order) > 3

    decode = functools.partial(MODEL.apply, run.params, method="decode")
    jacobians = jax.jit(jax.vmap(jax.jacfwd(decode)))(HELD_OUT[:, 2:4])
    steepest = np.linalg.norm(jacobians, 2, axis=(1, 2)).max()
    assert steepest <= run.history.lipschitz.value[-1] <= (3 / 4) ** 2 * 1.001


def test_an_epoch_is_train_step_on_every_row_once():
    params, optimizer = fit(KEY, epochs=0).params, optax.adam(5e-3)
    state = jax.jit(optimizer.init)(params)
    order = np.asarray(jax.jit(shuffled_order, static_argnums=1)(jax.random.fold_in(KEY, 0), 23))
    for batch in np.split(X[order], [10, 20]):
        before = errors(params, batch).mean()
        params, state, loss = train_step(MODEL, optimizer, params, state, batch, max_norm=3.0)
        assert loss == pytest.approx(before, 1e-5)
    assert_same(fit(KEY, epochs=1).params, params, 1e-6)


@pytest.mark.parametrize("rows", [1, 64, 70_000])
def test_the_shuffle_is_an_unbiased_permutation(rows):
    keys = jax.random.split(KEY, 200_000 // (rows + 50))
    orders = np.asarray(jax.jit(jax.vmap(lambda key: shuffled_order(key, rows)))(keys))
    assert (np.sort(orders) == np.arange(rows)).all()
    steps = np.sign(np.diff(orders))
    assert abs(steps.sum()) <= 4 * (steps.size / 3) ** 0.5


def test_resuming_from_a_file_equals_an_unbroken_run(tmp_path):
    whole = fit(KEY, epochs=30, record_every=10, norm="spectral")
    fit(KEY, epochs=10, record_every=3, norm="spectral").save(tmp_path / "run")
    resumed = fit(KEY, epochs=20, record_every=10, max_norm=None, resume=Run.load(tmp_path / "run"))
    assert (resumed.max_norm, resumed.norm) == (3, "spectral")
    assert resumed.history.epoch.tolist() == [0, 3, 6, 9, 10, 20, 30]
    assert_same((resumed.params, resumed.opt_state), (whole.params, whole.opt_state))
    assert_same(serialization.from_bytes(resumed, serialization.to_bytes(whole)), whole)
    with pytest.raises(FileExistsError):
        whole.save(tmp_path / "run")


def test_resuming_refuses_what_does_not_match():
    run = fit(KEY, epochs=1)
    for changes, message in [
        ({"model": SigmoidAutoencoder(6, 3)}, "another model"),
        ({"key": jax.random.split(KEY)}, "as many keys"),
        ({"resume": run.replace(default_optimizer=False)}, "pass it again"),
        ({"resume": run.replace(opt_state=run.opt_state[1:])}, "another state"),
        ({"resume": run.params}, "must be a Run"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(**{"key": KEY, "epochs": 1, "resume": run} | changes)


def test_an_optimizer_with_a_key_and_extra_arguments_resumes(tmp_path):
    short = functools.partial(train, KEY, MODEL, X, optimizer=NOISY)
    short(epochs=20).save(tmp_path / "run")
    resumed = short(epochs=20, resume=Run.load(tmp_path / "run"))
    assert_same(resumed.params, short(epochs=40).params)
    assert resumed.history.train_mse[-1] < resumed.history.train_mse[0]


def test_validation_that_covers_part_of_a_run_is_nan_elsewhere():
    run = fit(KEY, epochs=1)
    run = run.replace(history=run.history.replace(validation_mse=None))
    assert np.isnan(fit(KEY, epochs=1, resume=run).history.validation_mse).tolist() == [1, 1, 0]


def test_seeds_match_separate_runs():
    keys = jax.random.split(KEY, 2)
    together = fit(keys, epochs=8, record_every=4)
    for seed, key in enumerate(keys):
        alone = fit(key, epochs=8, record_every=4)
        np.testing.assert_allclose(together.history.train_mse[seed], alone.history.train_mse, 1e-4)
    assert together.history.train_mse[0, -1] != together.history.train_mse[1, -1]
    assert together.diverged.tolist() == [False, False]
    assert "8 epochs" in repr(together)


def test_train_can_be_traced():
    run = jax.eval_shape(jax.vmap(lambda key: fit(key, epochs=8)), jax.random.split(KEY, 2))
    assert run.history.train_mse.shape == (2, 2)
    assert repr(run) == "Run(6-4-2, abstract)"


def test_stop_ends_training_at_that_record():
    run = fit(KEY, epochs=100, record_every=5, stop=lambda run: run.epochs >= 12)
    assert run.epochs == 15
    assert_same(run.params, fit(KEY, epochs=15).params)


def test_new_values_do_not_recompile(compilations):
    fit(KEY, epochs=1)
    key = jax.random.PRNGKey(1)
    compilations.clear()
    fit(key, model=SigmoidAutoencoder(6, 2), x=1 - X.astype(float), epochs=77, max_norm=2)
    assert compilations == []


@pytest.mark.parametrize(("rate", "epochs"), [(1e6, 20), (np.nan, 5)])
def test_divergence_is_reported(rate, epochs):
    short = functools.partial(train, KEY, MODEL, X, optimizer=NOISY, record_every=5)
    run = short(epochs=0)
    assert run.diverged is False
    state = [*run.opt_state[:-1], np.float32(rate)]
    with pytest.warns(RuntimeWarning, match="lower the learning rate"):
        run = short(epochs=20, resume=run.replace(opt_state=state))
    assert (run.diverged, run.epochs) == (True, epochs)
    assert "DIVERGED" in repr(run)


def test_float64_images_train_in_float64(x64):
    run = train(KEY, MODEL, X.reshape(23, 2, 3), epochs=2)
    assert {leaf.dtype for leaf in jax.tree.leaves(run.params)} == {np.dtype(np.float64)}
    assert run.history.train_mse[-1] == pytest.approx(errors(run.params, X).mean(), 1e-12)


CLASSIFIER = SupervisedAutoencoder(6, 2, task="classification", outputs=2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": X * 2}, r"x must lie in \[0, 1\].*Rescale"),
        ({"validation": X - 0.5}, r"validation must lie in \[0, 1\]"),
        ({"x": (X * 255).astype(np.uint8)}, "x / 255"),
        ({"x": X * np.nan}, "NaN"),
        ({"x": X[:, :4]}, "4 features, but the model has dim=6"),
        ({"x": X[:0]}, "at least 1 row"),
        ({"epochs": -1}, "epochs"),
        ({"batch_size": 0}, "batch_size"),
        ({"record_every": 0}, "record_every"),
        ({"optimizer": optax.adam}, "optimizer must be like"),
        ({"key": 0}, "jax.random.key"),
        ({"model": "autoencoder"}, "must be a SigmoidAutoencoder"),
        ({"targets": X}, "if, and only if"),
        ({"model": CLASSIFIER, "targets": np.arange(23)}, "class numbers from 0 to 1"),
        ({"model": CLASSIFIER, "targets": np.zeros(22)}, "must have shape"),
        ({"model": CLASSIFIER, "targets": np.zeros(23)}, r"pair \(x, y\)"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"key": KEY, "epochs": 1} | changes)


def test_traced_data_out_of_range_gives_nan():
    params, sgd = fit(KEY, epochs=0).params, optax.sgd(1.0)
    loss = jax.jit(lambda x: train_step(MODEL, sgd, params, sgd.init(params), x)[2])
    assert np.isfinite(loss(X))
    assert np.isnan(loss(2 * X))

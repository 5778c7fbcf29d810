import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

from jaxbound.autoencoder import (
    SigmoidAutoencoder,
    SupervisedAutoencoder,
    decoder_kernels,
    decoder_lipschitz,
)

KEY = jax.random.key(0)
X = np.random.default_rng(0).uniform(size=(5, 6)).astype(np.float32)


@pytest.mark.parametrize(
    ("hidden", "shapes"),
    [
        (None, [(2, 4), (4, 6)]),
        ((), [(2, 6)]),
        (3, [(2, 3), (3, 6)]),
        ([5, 3], [(2, 3), (3, 5), (5, 6)]),
    ],
)
def test_the_decoder_mirrors_the_encoder(hidden, shapes):
    params = jax.eval_shape(SigmoidAutoencoder(6, 2, hidden).init, KEY, X)
    assert [kernel.shape for kernel in decoder_kernels(params)] == shapes


def test_kernels_stay_in_order_beyond_ten_layers():
    params = jax.eval_shape(SigmoidAutoencoder(6, 2, range(14, 2, -1)).init, KEY, X)
    assert [len(kernel) for kernel in decoder_kernels(params)] == list(range(2, 15))


def test_every_layer_is_a_sigmoid_and_shapes_are_kept():
    model = SigmoidAutoencoder(6, 2)
    params = jax.jit(model.init)(KEY, X)
    expected = X
    for part in ("encoder", "decoder"):
        for layer in params["params"][part].values():
            expected = expit(expected @ np.asarray(layer["kernel"]) + np.asarray(layer["bias"]))
    apply = jax.jit(model.apply)
    np.testing.assert_allclose(apply(params, X), expected, rtol=1e-5)
    np.testing.assert_allclose(apply(params, X[0]), expected[0], rtol=1e-5)
    np.testing.assert_allclose(apply(params, X.reshape(5, 2, 3)), expected.reshape(5, 2, 3), 1e-5)
    with pytest.raises(ValueError, match="takes 6 features"):
        model.apply(params, X[:, :5])


def test_the_certificate_is_exact_for_one_unit_a_layer():
    layers = {f"layer_{index}": {"kernel": np.full((1, 1), 2.25)} for index in range(2)}
    found = decoder_lipschitz({"params": {"decoder": layers}}).value
    assert (2.25 / 4) ** 2 <= found <= (2.25 / 4) ** 2 * 1.001


def test_only_the_head_trains_a_supervised_encoder():
    model = SupervisedAutoencoder(6, 2, task="classification", outputs=3)

    @jax.jit
    def gradient_norms():
        def losses(params):
            found = model.apply(params, jnp.asarray(X), jnp.arange(5) % 3, method="losses")
            return jax.tree.map(jnp.mean, found)

        return jax.tree.map(jnp.linalg.norm, jax.jacrev(losses)(model.init(KEY, X)))

    moved = {
        loss: {part for part, norms in found["params"].items() if max(jax.tree.leaves(norms)) > 0}
        for loss, found in gradient_norms().items()
    }
    assert moved == {"mse": {"decoder"}, "head": {"encoder", "head"}}


def test_equal_models_hash_alike():
    assert len({SigmoidAutoencoder(6, 2), SigmoidAutoencoder(np.int64(6), 2, [4])}) == 1


@pytest.mark.parametrize("arguments", [(0, 1), (4, 1.5), (4, 2, [3, 0])])
def test_bad_sizes_are_refused(arguments):
    with pytest.raises(ValueError, match="whole number"):
        SigmoidAutoencoder(*arguments)

"""Certificates from an architecture, and their composition."""

import jax
import numpy as np
import pytest

import jaxbound as jb
from jaxbound import lipschitz


def test_max_norm_is_attained_by_one_unit_a_layer(precision):
    """So the paper's M^(2L)/16^L = 0.1001 is no upper bound."""
    slope = jax.grad(lambda z: jax.nn.sigmoid(2.25 * jax.nn.sigmoid(2.25 * z) - 1.125))(0.0)
    assert slope <= lipschitz.max_norm(2.25, 2, "sigmoid").value < slope * (1 + 1e-5)


def test_max_norm_is_rounded_up_on_the_host_and_on_a_device():
    rng = np.random.default_rng(0)
    limit, layers = np.float32(4 * 10 ** rng.normal(0, 1, (500, 1)) ** 3), np.arange(1, 9)
    limit = np.clip(limit, 1e-30, 1e30)
    truth = layers * np.log(limit.astype(float) / 4)
    host = lipschitz.max_norm(limit, layers, "sigmoid")
    for found in (host, jax.jit(lambda m: lipschitz.max_norm(m, layers, "sigmoid"))(limit)):
        excess = np.asarray(found.log) - truth
        assert (excess >= 0).all()
        assert (excess < 2e-5 * np.maximum(1, abs(truth))).all()


def test_one_activation_a_layer():
    assert lipschitz.max_norm(2, 3, ["relu", "identity", "sigmoid"]).value == pytest.approx(2, 1e-5)


def test_bounded_weights_is_the_papers_constant():
    expected = 5 / 2 * np.log(1e36 * 784**2 / 16)
    assert lipschitz.bounded_weights(784, 5, "sigmoid").log == pytest.approx(expected, rel=1e-6)
    full = lipschitz.certify([np.full((6, 6), 3.0)], "tanh", layout="in_out").value
    assert lipschitz.bounded_weights(6, 1, "tanh", 3).value == pytest.approx(float(full), 1e-4)


def test_traced_limits():
    both = jax.value_and_grad(lambda limit: lipschitz.max_norm(limit, 2, "sigmoid").value)
    values, slopes = jax.jit(jax.vmap(both))(np.array([8.0, 0.0, -1.0]))
    np.testing.assert_allclose(values, [4, 0, np.nan], rtol=1e-5)
    np.testing.assert_allclose(slopes[:2], [1, 0], rtol=1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsampling_is_exact(mode):
    images = jax.image.resize(np.eye(20).reshape(20, 4, 5), (20, 8, 15), mode)
    truth = np.linalg.norm(np.asarray(images, float).reshape(20, -1), 2)
    k = lipschitz.upsampling((2, 3), mode=mode, align_corners=False).value
    assert truth <= k < truth * (1 + 1e-5)


def test_upsampling_takes_what_a_pytorch_layer_keeps():
    k = lipschitz.upsampling((2.0, 2.0), mode="bilinear", align_corners=False)
    assert k.value == pytest.approx(2, 1e-5)


def test_batch_norm_is_its_steepest_channel():
    scale, variance = np.array([2, -0.5, 0]), np.array([1, 0, 4.0])
    assert lipschitz.batch_norm(scale, variance, epsilon=0.01).value == pytest.approx(5, 1e-5)
    assert lipschitz.batch_norm(1, variance, epsilon=0.01).value == pytest.approx(10, 1e-5)
    traced = jax.jit(lambda variance: lipschitz.batch_norm(scale, variance, epsilon=0.01).value)
    assert traced(variance) == pytest.approx(5, 1e-5)
    assert np.isnan(traced(variance - 0.005))


def test_compose():
    huge = jb.Lipschitz(log=500.0)
    assert lipschitz.compose(huge, huge, np.e).log == pytest.approx(1001)
    assert lipschitz.compose(np.inf, 0).value == 0
    assert lipschitz.compose(np.inf, 2).value == np.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lipschitz.max_norm(-1, 2, "relu"), "limit"),
        (lambda: lipschitz.max_norm(np.nan, 2, "relu"), "limit"),
        (lambda: lipschitz.max_norm(1, 0, "relu"), "layers"),
        (lambda: lipschitz.max_norm(1, 1.5, "relu"), "layers"),
        (lambda: lipschitz.max_norm(1, 3, ["relu"] * 2), "2 names for 3 layers"),
        (lambda: lipschitz.max_norm(1, 2, "swish"), "activations"),
        (lambda: lipschitz.bounded_weights(0, 2, "relu"), "dim"),
        (lambda: lipschitz.upsampling(2, mode="nearest"), "one entry a spatial axis"),
        (lambda: lipschitz.upsampling([1.5], mode="nearest"), "whole number"),
        (lambda: lipschitz.upsampling([2], mode="cubic"), "mode"),
        (lambda: lipschitz.upsampling([2], mode="linear"), "align_corners"),
        (lambda: lipschitz.upsampling([2, 2], mode="bilinear"), "align_corners"),
        (lambda: lipschitz.batch_norm(None, [1], epsilon=0), "pass 1"),
        (lambda: lipschitz.batch_norm([1, 1], [1], epsilon=0), "one entry a channel"),
        (lambda: lipschitz.batch_norm([1], [0], epsilon=0), "above 0"),
        (lambda: lipschitz.compose([1, 2]), "one argument a part"),
        (lambda: lipschitz.compose(2, -1), "at least 0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()

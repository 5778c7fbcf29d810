import jax
import numpy as np
import pytest

from jaxbound.autoencoder import decoder_kernels, project_decoder

ORDERS = {"frobenius": "fro", "spectral": 2}


def decoder(*kernels):
    layers = {f"layer_{index}": {"kernel": kernel} for index, kernel in enumerate(kernels)}
    return {"params": {"decoder": layers}}


def random_kernels(seed, dtype, smallest=0.1):
    """A wide kernel and a tall one, with singular values from 10 down to `smallest`."""
    left, _, right = np.linalg.svd(np.random.default_rng(seed).normal(size=(40, 70)), False)
    kernel = (left * np.geomspace(10, smallest, 40) @ right).astype(dtype)
    return kernel, kernel.T


@pytest.mark.parametrize("norm", ORDERS)
def test_it_is_the_nearest_point_of_the_ball(norm, precision):
    kernels = random_kernels(0, precision)
    found = decoder_kernels(project_decoder(decoder(*kernels), 3.0, norm))
    for kernel, projected in zip(kernels, found, strict=True):
        left, singular, right = np.linalg.svd(kernel.astype(float), full_matrices=False)
        kept = (
            singular.clip(max=3) if norm == "spectral" else 3 * singular / np.hypot.reduce(singular)
        )
        tolerance = 1e-4 if precision == "float32" else 1e-12
        np.testing.assert_allclose(projected, left * kept @ right, atol=tolerance)


@pytest.mark.parametrize("norm", ORDERS)
def test_rounding_never_leaves_a_norm_above_the_limit(norm):
    for seed, limit in enumerate(np.geomspace(1e-4, 10, 40)):
        params = decoder(*random_kernels(seed, np.float32, smallest=10.0 ** -(seed % 7)))
        for kernel in decoder_kernels(project_decoder(params, limit, norm)):
            assert np.linalg.norm(np.asarray(kernel, float), ORDERS[norm]) <= limit


@pytest.mark.parametrize("norm", ORDERS)
@pytest.mark.parametrize("limit", [100.0, np.inf])
def test_kernels_inside_the_ball_stay(norm, limit):
    kernels = random_kernels(1, np.float32)[0], np.zeros((70, 40), np.float32)
    found = decoder_kernels(project_decoder(decoder(*kernels), limit, norm))
    for kernel, projected in zip(kernels, found, strict=True):
        np.testing.assert_allclose(projected, kernel, rtol=3e-7)


def test_a_bad_limit_raises_or_gives_nan():
    params = decoder(np.eye(2, dtype=np.float32))
    for limit in (0, -1, np.nan, [1, 2]):
        with pytest.raises(ValueError, match="max_norm must be one positive number"):
            project_decoder(params, limit)
    with pytest.raises(ValueError, match="norm must be one of"):
        project_decoder(params, 1, "nuclear")
    assert np.isnan(decoder_kernels(jax.jit(project_decoder)(params, -1.0))[0]).all()

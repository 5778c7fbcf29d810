"""Certificates of convolutions, against the norms of Flax's layers written out as matrices."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxbound import lipschitz

ZEROS = {"padding_mode": "zeros"}


def true_norm(layer, kernel, shape):
    basis = np.eye(np.prod(shape), dtype=np.float32).reshape(-1, *shape)
    images = jax.jit(layer.apply)({"params": {"kernel": kernel}}, basis)
    return np.linalg.norm(np.asarray(images, float).reshape(len(basis), -1), 2)


def random_kernel(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("taps", "size", "stride", "dilation", "groups"),
    [((4, 3), (9, 8), (2, 3), 1, 2), ((3,), (25,), 4, 2, 1)],
)
def test_convolutions(taps, size, stride, dilation, groups):
    kernel = random_kernel(*taps, 4 // groups, 6)
    options = {"stride": stride, "dilation": dilation, "groups": groups, **ZEROS}
    k = lipschitz.convolution(kernel, size, layout="flax", **options).value
    layers = [
        nn.Conv(6, taps, stride, padding, 1, dilation, groups, use_bias=False)
        for padding in ("SAME", 5)
    ]
    largest = max(true_norm(layer, kernel, (*size, 4)) for layer in layers)
    assert largest <= k < 1.1 * largest


@pytest.mark.parametrize(
    ("taps", "size", "stride", "dilation"),
    [((4, 3), (6, 7), (2, 2), (1, 1)), ((5,), (30,), (3,), (2,))],
)
def test_transposed_convolutions(taps, size, stride, dilation):
    kernel = random_kernel(*taps, 5, 2)
    options = {"stride": stride, "dilation": dilation, **ZEROS}
    k = lipschitz.transposed_convolution(kernel, size, layout="flax", **options).value
    layer = nn.ConvTranspose(2, taps, stride, "VALID", dilation, use_bias=False)
    largest = true_norm(layer, kernel, (*size, 5))
    assert largest <= k < 1.1 * largest


def test_keras_and_pytorch_layouts():
    kernel, options = random_kernel(4, 2, 5), {"stride": 2, **ZEROS}  # (taps, out, in)
    layer = nn.ConvTranspose(2, (4,), (2,), "VALID", use_bias=False, transpose_kernel=True)
    largest = true_norm(layer, kernel, (40, 5))
    for layout, arranged in [("keras", kernel), ("pytorch", kernel.T)]:
        k = lipschitz.transposed_convolution(arranged, (40,), layout=layout, **options).value
        assert largest <= k < 1.01 * largest
    # The same array is a plain convolution's kernel from 2 channels to 5, and that is the adjoint.
    k = lipschitz.convolution(kernel.T, (79,), layout="pytorch", **options).value
    assert largest <= k < 1.01 * largest


def test_the_loudest_frequency_is_found_among_many():
    for seed in range(8):
        kernel = random_kernel(16, 12, 3, 3, seed=seed)
        spectrum = np.fft.fft2(kernel.astype(float), (22, 22))
        truth = np.linalg.norm(spectrum, 2, axis=(0, 1)).max()
        k = lipschitz.convolution(kernel, (20, 20), layout="pytorch", **ZEROS)
        assert 0 <= k.log - np.log(truth) < 1e-4


def test_gradient_and_degenerate_kernels():
    def k(kernel):
        return lipschitz.convolution(kernel, (9,), layout="flax", **ZEROS).value

    kernel, step = random_kernel(3, 2, 2), 1e-2 * random_kernel(3, 2, 2, seed=1)
    identity = np.float32([0, 1, 0])[:, None, None] * np.eye(2, dtype=np.float32)
    batch = np.stack([kernel, kernel + step, kernel - step, identity, 0 * kernel, kernel * np.nan])
    values, slopes = map(np.asarray, jax.jit(jax.vmap(jax.value_and_grad(k)))(batch))
    assert np.vdot(slopes[0], step) == pytest.approx((values[1] - values[2]) / 2, rel=1e-2)
    np.testing.assert_allclose(values[3:], [1, 0, np.nan], rtol=1e-4)
    assert np.isfinite(slopes[:5]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"padding_mode": "reflect"}, "not covered"),
        ({"padding_mode": "circular"}, "not covered"),
        ({"layout": "in_out"}, "layout must be one of 'flax'"),
        ({"input_shape": (8, 8, 2)}, "Leave the batch and the channels out"),
        ({"input_shape": 8}, "one entry a spatial axis"),
        ({"stride": 0}, "stride"),
        ({"stride": (1, 1, 1)}, "stride"),
        ({"dilation": 1.5}, "dilation"),
        ({"groups": 3}, "does not divide"),
        ({"kernel": np.full((3, 3, 2, 4), np.inf)}, "NaN or infinity"),
    ],
)
def test_refusals(change, message):
    good = {"kernel": np.ones((3, 3, 2, 4)), "input_shape": (8, 8), "layout": "flax", **ZEROS}
    with pytest.raises(ValueError, match=message):
        lipschitz.convolution(**{**good, **change})

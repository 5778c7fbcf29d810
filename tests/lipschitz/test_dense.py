"""Certificates of dense layers, against Jacobians and the paper's recursion in float64."""

import functools
import itertools

import jax
import numpy as np
import pytest

from jaxbound import bounds, lipschitz
from jaxbound.lipschitz import _dense

ACTIVATIONS = {
    "sigmoid": (jax.nn.sigmoid, 0.25),
    "tanh": (jax.nn.tanh, 1),
    "relu": (jax.nn.relu, 1),
    "leaky_relu": (jax.nn.leaky_relu, 1),
    "identity": (lambda x: x, 1),
}
MIXED = ("relu", "tanh", "sigmoid")
WIDTHS = (2, 17, 9, 12)  # The first step takes the Woodbury form, and the second does not.

certify = functools.partial(lipschitz.certify, layout="in_out")


@pytest.fixture(params=["in NumPy", "compiled"])
def either_way(request, monkeypatch):
    """Small kernels stay on the host, so send them the way of large ones too."""
    if request.param == "compiled":
        monkeypatch.setattr(_dense, "_MOST_ON_HOST", 0)


def random_kernels(widths=WIDTHS, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) for shape in itertools.pairwise(widths)]


def eclipse_fast(kernels, names):
    metric = np.eye(len(kernels[0]))
    for kernel, name in zip(kernels, names, strict=True):
        w, slope = kernel.T.astype(float), ACTIVATIONS[name][1]
        s = w @ np.linalg.solve(metric, w.T)
        top = np.linalg.eigvalsh(s)[-1]
        multiplier = 1 / (2 * (slope / 2) ** 2 * top)
        metric = multiplier * np.eye(len(s)) - (multiplier * slope / 2) ** 2 * s
    return slope * np.sqrt(top)


def norm(kernel):
    return np.linalg.norm(np.asarray(kernel, float), 2)


def assert_just_above(certificate, truth, within=1e-4):
    assert 0 <= float(certificate.log) - np.log(truth) < within


@pytest.mark.parametrize("seed", range(3))
def test_matches_the_published_recursion(seed, precision, either_way):
    kernels = random_kernels(seed=seed)
    within = {"float32": 1e-4, "float64": 1e-12}[precision]
    truth, spectral = eclipse_fast(kernels, MIXED), np.prod([norm(w) for w in kernels]) / 4
    assert truth < 0.95 * spectral
    assert_just_above(certify(kernels, MIXED), truth, within)
    assert_just_above(certify(kernels, MIXED, method="spectral"), spectral, within)


def test_layouts_agree(either_way):
    kernels = random_kernels((3, 5, 4))
    found = lipschitz.certify([w.T for w in kernels], "tanh", layout="out_in")
    assert_just_above(found, eclipse_fast(kernels, ["tanh"] * 2))


@pytest.mark.parametrize("names", [MIXED, ("leaky_relu", "identity", "identity")])
def test_no_jacobian_exceeds_it(names, either_way):
    @jax.jit
    def jacobians(kernels, codes):
        def decode(z):
            for kernel, name in zip(kernels, names, strict=True):
                z = ACTIVATIONS[name][0](z @ kernel)
            return z

        return jax.vmap(jax.jacfwd(decode))(codes)

    codes = np.random.default_rng(0).normal(0, 0.01, (300, 2))
    for seed in range(10):
        kernels = random_kernels(seed=seed)
        steepest = np.linalg.norm(jacobians(kernels, codes), 2, axis=(1, 2)).max()
        assert steepest <= certify(kernels, names).value < 15 * steepest


def test_exact_with_one_unit_a_layer(either_way):
    assert_just_above(certify([[[2.25]], [[-2.25]]], "sigmoid"), 0.31640625)


def test_exact_for_scaled_orthogonal_kernels(either_way):
    kernels = [3 * np.linalg.qr(w.T.astype(float))[0].T for w in random_kernels((3, 5, 8))]
    assert_just_above(certify(kernels, "tanh"), 9)


def test_linear_layers_are_multiplied_out(either_way):
    first, second = random_kernels((3, 5, 8))
    assert_just_above(certify([first, second], "identity"), norm(first.astype(float) @ second))
    second -= np.linalg.pinv(first) @ first @ second  # The product is now all rounding error.
    found = certify([first, second], "identity").value
    assert norm(first.astype(float) @ second) < found < 0.01 * norm(first) * norm(second)


@pytest.mark.parametrize("size", [40, 200])  # Squared repeatedly, and verified by Cholesky.
def test_the_norm_and_its_gradient_on_hard_spectra(size):
    rng = np.random.default_rng(0)
    left, right = np.linalg.qr(rng.normal(size=(2, size, size)))[0]
    rank = np.arange(size)
    spectra = [rank * 0 + 1, rank == 0, rank < 3, 1 - rank / size, 1 - 1e-3 * (rank > 0), 0.5**rank]
    kernels = [(left * spectrum) @ right for spectrum in spectra]
    kernels += [
        np.eye(size),
        np.full((size, size), 0.1),
        np.diag(rank == 7),
        *random_kernels([size] * 2),
    ]
    both = jax.jit(jax.value_and_grad(lambda w: certify([w], "relu").log))
    for kernel in np.array(kernels, np.float32):
        log, gradient = both(kernel)
        assert 0 <= log - np.log(norm(kernel)) < 2e-4
        # A subgradient of log‖W‖ has nuclear norm 1/‖W‖, and inner product 1 with W.
        assert np.linalg.norm(gradient, "nuc") * norm(kernel) == pytest.approx(1, abs=2e-3)
        assert np.vdot(gradient, kernel) == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize(
    ("scale", "place"),
    [(1e250, np.asarray), (1e-250, np.asarray), (1e37, jax.device_put), (1e-33, jax.device_put)],
)
def test_extreme_scales(scale, place, either_way):
    kernels = random_kernels()
    found = certify([place(scale * w.astype(float)) for w in kernels], MIXED)
    assert 0 <= found.log - 3 * np.log(scale) - np.log(eclipse_fast(kernels, MIXED)) < 3e-3


@pytest.mark.parametrize("scale", [1e250, 1e-250])
def test_extreme_scales_on_a_device_in_float64(scale, x64, either_way):
    kernels = [w.astype(float) for w in random_kernels()]
    found = certify([jax.device_put(scale * w) for w in kernels], MIXED)
    assert 0 <= found.log - 3 * np.log(scale) - np.log(eclipse_fast(kernels, MIXED)) < 1e-10


def test_small_kernels_and_their_composition_compile_nothing(compilations):
    kernels = jax.device_put(random_kernels((3, 11, 7)))
    norm_layer = lipschitz.batch_norm(*jax.device_put([np.ones(7), np.ones(7)]), epsilon=0)
    k = lipschitz.compose(certify(kernels, "relu"), norm_layer, jax.device_put(2.0))
    assert compilations == []
    assert_just_above(k, 2 * eclipse_fast(random_kernels((3, 11, 7)), ["relu"] * 2))
    assert certify([np.zeros((2, 3)), np.ones((3, 2))], "relu").value == 0


def test_leaks_above_one_and_below_zero():
    assert_just_above(certify([[[2.0]], [[1.0]]], "leaky_relu", leak=3), 18)
    assert_just_above(lipschitz.activation("leaky_relu", leak=[0.2, -4]), 4)
    # With a leak of -1 this is |z| + |z|, of slope 2, where a monotone unit would allow less.
    folded, names = [[[1.0, -1.0]], [[1.0], [1.0]]], ["leaky_relu", "identity"]
    assert certify(folded, names, leak=0.2).value < 1.5
    assert_just_above(certify(folded, names, leak=-1), 2)
    assert_just_above(jax.jit(lambda leak: certify(folded, names, leak=leak))(-1.5), 3)
    for activations, leak in [("relu", 2), ("leaky_relu", np.nan)]:
        with pytest.raises(ValueError, match="leak"):
            certify(folded, activations, leak=leak)


@pytest.mark.parametrize("method", ["eclipse", "spectral"])
def test_a_floor_has_a_finite_gradient_in_the_weights(method):
    def floor(kernels):
        k = certify(kernels, MIXED, method=method)
        return bounds.tube_bound(12, 2, k, 0.0).value, k.value

    gradient = jax.jit(jax.grad(floor, has_aux=True))
    kernels = random_kernels()
    for slopes, _ in (
        gradient(kernels),
        gradient([np.eye(*w.shape, dtype=w.dtype) for w in kernels]),
    ):
        assert all(np.isfinite(slope).all() and np.any(slope) for slope in slopes)
    for layer in range(3):
        slopes, k = gradient([w * (index != layer) for index, w in enumerate(kernels)])
        assert k == 0
        assert not any(np.any(slope) for slope in slopes)


def test_gradient_matches_finite_differences(x64):
    kernels, direction = ([w.astype(float) for w in random_kernels(seed=seed)] for seed in (0, 1))

    def along(t):
        return certify([w + t * e for w, e in zip(kernels, direction, strict=True)], MIXED).log

    both = jax.jit(jax.value_and_grad(along))
    (_, slope), (up, _), (down, _) = np.array([both(t) for t in (0.0, 1e-5, -1e-5)])
    assert slope == pytest.approx((up - down) / 2e-5, rel=1e-6)


def test_batches_and_gives_nan_for_traced_nan():
    kernels = [np.stack([w, 2 * w, w * np.nan, w * np.inf]) for w in random_kernels()]
    kernels[0][2] = 0  # A zero kernel must not hide a diverged one.
    found = jax.vmap(lambda kernels: certify(kernels, MIXED))(kernels).value
    truth = eclipse_fast(random_kernels(), MIXED)
    np.testing.assert_allclose(found, [truth, 8 * truth, np.nan, np.nan], rtol=1e-4)


def test_new_weights_do_not_recompile(compilations, either_way):
    certify(random_kernels(), MIXED)
    compilations.clear()
    certify([w.astype(float) for w in random_kernels(seed=1)], list(MIXED))
    assert compilations == []


def test_lowers_for_accelerators_with_full_precision_products():
    def total(kernels, filters):
        conv = lipschitz.convolution(filters, (4, 4), layout="flax", padding_mode="zeros")
        return lipschitz.compose(certify(kernels, ("relu", "identity", "tanh")), conv).log

    arguments = random_kernels((2, 170, 170, 3)), np.ones((3, 3, 2, 2), np.float32)
    text = jax.export.export(jax.jit(total), platforms=["cuda", "tpu"])(*arguments).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("kernels", "activations", "message"),
    [
        ([], "relu", "list of matrices"),
        (np.eye(2), "relu", "list of matrices"),
        ([np.eye(2), np.ones(2)], "relu", "Leave out biases"),
        ([np.ones((3, 3, 1, 1))], "relu", "lipschitz.convolution"),
        ([w.T for w in random_kernels()], "relu", "check the layout"),
        ([np.eye(2)], "gelu", "activations must be one of"),
        ([np.eye(2)], jax.nn.relu, "activations must be one of"),
        ([np.eye(2)] * 2, ["relu"], "1 names for 2 layers"),
        ([[[1, np.nan]]], "relu", "NaN or infinity"),
        ([[[1, -np.inf]]], "relu", "NaN or infinity"),
    ],
)
def test_refusals(kernels, activations, message, either_way):
    with pytest.raises(ValueError, match=message):
        certify(kernels, activations)


def test_refuses_nan_on_a_device_and_an_unknown_layout(either_way):
    with pytest.raises(ValueError, match="NaN or infinity"):
        certify([jax.device_put(w * np.nan) for w in random_kernels()], MIXED)
    with pytest.raises(ValueError, match="layout must be one of"):
        certify([np.eye(2)], "relu", layout="torch")

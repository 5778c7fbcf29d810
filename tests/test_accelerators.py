"""Every kernel lowers for CUDA and TPU, and every product in it states its precision."""

import functools

import jax
import jax.extend.core
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding

import jaxbound as jb
from jaxbound.pairwise import layout

DATA = jax.ShapeDtypeStruct((10_000, 24), np.float32)
SWEEP = jax.ShapeDtypeStruct((1000,), np.float32)
RING = AbstractMesh((4,), ("rows",), axis_types=(AxisType.Auto,))
SHARDED = jax.ShapeDtypeStruct(DATA.shape, DATA.dtype, sharding=NamedSharding(RING, jax.P("rows")))


def differentiated(function):
    return jax.value_and_grad(lambda x: function(x).sum())


@functools.cache
def survey():
    return jb.survey(np.random.default_rng(0).random((400, 24), np.float32), entropy=0.0)


KERNELS = {
    "kde": (lambda x: jb.entropy.kde(x, covariance="full", bandwidth="likelihood").value, DATA),
    "kde on a ring": (lambda x: jb.entropy.kde(x, mesh=RING).value, SHARDED),
    "kde_logpdf": (lambda x: jb.entropy.kde_logpdf(x, x[:100]), DATA),
    "knn on a ring": (lambda x: jb.entropy.knn(x, mesh=RING).value, SHARDED),
    "gaussian": (lambda x: jb.entropy.gaussian(x).value, DATA),
    "noise_bound": (lambda k: jb.bounds.noise_bound(100, 2, k, 0.0).value, SWEEP),
    "grid": (lambda k: jb.bounds.noise_bound(100, 2, k, 0.0, method="grid").value, SWEEP),
    "tube_bound": (lambda k: jb.bounds.tube_bound(100, 2, k, 0.0).value, SWEEP),
    "mse_floor": (lambda k: jb.mse_floor(survey(), 2, k, code="tanh").value, SWEEP),
    "certify": (lambda w: jb.lipschitz.certify([w, w.T], "tanh", layout="in_out").log, DATA),
}


def products(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from products(inner)


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_lowers_with_stated_precision(name, monkeypatch):
    survey()  # A driver, so it must run before anything is traced.
    monkeypatch.setattr(layout, "_CPU_TILE", layout._ACCELERATOR_TILE)
    function, operand = KERNELS[name]
    kernel = jax.jit(differentiated(function))
    module = jax.export.export(kernel, platforms=("cuda", "tpu"))(operand).mlir_module()
    assert "callback" not in module
    found = list(products(kernel.trace(operand).jaxpr.jaxpr))
    assert found or operand is SWEEP
    for product in found:
        assert product.params["precision"] == (jax.lax.Precision.HIGHEST,) * 2, product

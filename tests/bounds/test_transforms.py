"""The bounds under JAX's transformations, and their refusals."""

import functools
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxbound as jb
from jaxbound import bounds

# Each of these programs runs once on a few numbers, so LLVM's optimizations would only cost time.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})

FLOORS = {
    "tube": bounds.tube_bound,
    "exact": bounds.noise_bound,
    "grid": functools.partial(bounds.noise_bound, method="grid"),
    "closed_form": functools.partial(bounds.noise_bound, method="closed_form"),
}
# Each takes two sweeps.
SWEEPS = {
    **{name: lambda a, b, f=f: f(100, a, b, -3.0).value for name, f in FLOORS.items()},
    "objective": lambda a, b: bounds.noise_objective(0.01, 100, a, b, -3.0),
    "least_latent": lambda a, b: bounds.least_latent(a / 10, 100, b, -3.0),
    "least_lipschitz": lambda a, b: bounds.least_lipschitz(b, 100, a, -3.0).log,
}
GRID = np.arange(1.0, 41.0)[:, None], np.array([0.2, 1.0, 3.0])
DIFFERENTIABLE = {
    **{name: lambda x, f=f: f(*x).log_value for name, f in FLOORS.items()},
    "least_lipschitz": lambda x: bounds.least_lipschitz(x[2], x[0], x[1], x[3]).log,
}


def assert_slopes(function, points, slopes, **tolerance):
    """`slopes[:, axis]` is the central difference of a batched function along that axis."""
    for axis, unit in enumerate(np.eye(4)):
        step = 1e-5 * points * unit
        rise = np.asarray(function(points + step)) - np.asarray(function(points - step))
        np.testing.assert_allclose((rise.T / (2 * step[:, axis])).T, slopes[:, axis], **tolerance)


POINTS = np.array([(100, 20, 0.3, -2), (784, 10, 2, -300), (100, 49, 4, -1), (100, 2, 0.02, -1)])
WIDE_CODES = np.array([(100, 50, 0.03, -1), (100, 100, 0.005, -1), (100, 150, 0.002, -1)])


@pytest.mark.parametrize("name", ["tube", "exact"])
def test_two_derivatives_in_both_modes(name, x64):
    function, points = DIFFERENTIABLE[name], np.vstack([POINTS, WIDE_CODES])

    @quick_jit
    @jax.vmap
    def derivatives(x):
        forward = jax.jacfwd(function)
        second = jax.jacrev(jax.grad(function))(x), jax.jacfwd(forward)(x)
        return function(x), jax.grad(function)(x), forward(x), *second

    _, reverse, forward, twice_reverse, twice_forward = map(np.asarray, derivatives(points))
    np.testing.assert_allclose(forward, reverse, rtol=1e-9)
    np.testing.assert_allclose(twice_forward, twice_reverse, rtol=1e-7, atol=1e-13)
    assert_slopes(lambda x: derivatives(x)[0], points, reverse, rtol=1e-5)
    assert_slopes(lambda x: derivatives(x)[1], points, twice_reverse, rtol=1e-4, atol=1e-10)


@pytest.mark.parametrize("name", ["grid", "closed_form", "least_lipschitz"])
def test_other_gradients(name, x64):
    both = quick_jit(jax.vmap(jax.value_and_grad(DIFFERENTIABLE[name])))
    assert_slopes(lambda x: both(x)[0], POINTS, np.asarray(both(POINTS)[1]), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "derivative"),
    [("tube", jax.hessian), ("exact", jax.hessian), ("grid", jax.grad), ("closed_form", jax.grad)],
)
def test_derivatives_are_zero_where_the_bound_is_and_finite_elsewhere(name, derivative):
    def value(x):
        return FLOORS[name](x[0], x[1], jb.Lipschitz(log=x[2]), x[3]).value

    zero = [(100, 100, 1, 0), (100, 150, 9, -1), (100, 2, np.inf, 0), (100, 2, 0, -np.inf)]
    extreme = [(1e6, 1, 690, -1e5), (1e6, 499_999, 690, 0), (9, 2, -np.inf, 0), (9, 0, 1, 0)]
    found = np.asarray(quick_jit(jax.vmap(derivative(value)))(np.float32(zero + extreme)))
    np.testing.assert_array_equal(found[: len(zero)], 0)
    assert np.isfinite(found).all()


def test_tube_has_its_one_sided_slope_at_zero_lipschitz():
    slope = jax.grad(lambda k: bounds.tube_bound(100, 5, k, 0.0).value)(0.0)
    assert slope == pytest.approx(-5 * np.exp(-0.5) / np.pi, rel=1e-4)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("name", ["tube", "exact", "grid", "least_lipschitz"])
def test_a_sweep_follows_its_sharded_input(name, axis_type):
    mesh = jax.make_mesh((4, 2), ("sweep", "other"), (axis_type,) * 2)
    latent, other = GRID
    sharded = jax.device_put(latent, NamedSharding(mesh, P("sweep")))
    compiled = quick_jit(lambda latent: SWEEPS[name](latent, other)).lower(sharded).compile()
    assert not re.search("all-(gather|reduce|to-all)|collective", compiled.as_text())
    found = compiled(sharded)
    assert found.addressable_shards[0].data.shape == (10, 3)
    np.testing.assert_allclose(found, SWEEPS[name](*GRID), rtol=1e-4, atol=1e-5)


def test_a_sharded_sweep_is_checked_and_differentiated_in_place():
    mesh = jax.make_mesh((8,), ("sweep",), (AxisType.Explicit,))
    with jax.set_mesh(mesh):
        k = jax.device_put(np.arange(16.0), P("sweep"))
        assert bounds.tube_bound(100, 5, k, 0.0).value.sharding == k.sharding
        slope = jax.grad(lambda k: bounds.tube_bound(100, 5, k, 0.0).value.sum())(k)
        assert slope.sharding == k.sharding
        with pytest.raises(ValueError, match="lipschitz"):
            bounds.tube_bound(100, 5, k - 1, 0.0)


@pytest.mark.parametrize("name", SWEEPS)
def test_lowers_for_accelerators(name):
    sweep = jax.ShapeDtypeStruct((64,), np.float32)
    exported = jax.export.export(jax.jit(SWEEPS[name]), platforms=["cuda", "tpu"])(sweep, sweep)
    assert exported.out_avals[0].shape == (64,)


def test_the_grid_needs_no_memory_for_its_points():
    sweep = jax.ShapeDtypeStruct((10**6,), np.float32)
    grid = jax.jit(lambda k: bounds.noise_bound(100, 5, k, 0.0, method="grid", points=4096))
    assert grid.lower(sweep).compile().memory_analysis().temp_size_in_bytes < 200 * 10**6


def test_new_values_and_small_shapes_do_not_recompile(compilations):
    bounds.tube_bound(100, 5, 2.0, 0)
    bounds.tube_bound(100, [1, 2], 2.0, 0)
    compilations.clear()
    bounds.tube_bound(50.5, np.int8(3), jb.Lipschitz(log=900), -1.0)
    assert bounds.tube_bound(9, [[1], [2], [3]], [1, 2.5], 0).value.shape == (3, 2)
    assert compilations == []


def test_a_long_sweep_is_joined_in_order():
    k = np.geomspace(1e-2, 1e2, 11)[:, None] * np.ones(13_001)
    np.testing.assert_allclose(
        bounds.tube_bound(100, 5, k, 0).value[:, -1],
        bounds.tube_bound(100, 5, k[:, 0], 0).value,
        1e-5,
    )


def test_constant_sweeps_inside_jit():
    inside = jax.jit(lambda: bounds.tube_bound(100, [1, 4], 0.31640625, 0).value)()
    np.testing.assert_allclose(inside, [5.806, 5.660], rtol=1e-4)


def test_an_empty_sweep():
    assert bounds.tube_bound(9, [], 1, 0).value.shape == (0,)


GOOD = {"dim": 10.0, "latent": 2.0, "lipschitz": 1.0, "entropy": 0.0}
BAD = {
    "dim": [0, -1, np.inf, np.nan],
    "latent": [-1, -1e-9, np.inf, np.nan],
    "lipschitz": [-1, -1e-9, -np.inf, np.nan],
    "entropy": [1e-3, 12, np.inf, np.nan],
}


@pytest.mark.parametrize("name", BAD)
def test_bad_values_raise_or_give_nan(name):
    def value(bad):
        return bounds.noise_bound(**{**GOOD, name: bad}).value

    for bad in [*BAD[name], jnp.asarray(BAD[name][1], float), "many", None, 1j]:
        with pytest.raises(ValueError, match=name):
            value(bad)
    assert np.isnan(quick_jit(jax.vmap(jax.value_and_grad(value)))(np.array(BAD[name]))).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.noise_bound(10, 2, 5, 12), "use tube_bound"),
        (lambda: bounds.noise_bound(10, 2, 5, 0, method="newton"), "method must be one of"),
        (lambda: bounds.tube_bound(10, [1, 2], [1, 2, 3], 0), r"latent \(2,\), lipschitz \(3,\)"),
        (lambda: bounds.tube_bound(10, 2, jb.Lipschitz(log=np.nan), 0), "lipschitz"),
        (lambda: bounds.tube_bound(10, jb.Lipschitz(log=1.0), 2, 0), "latent"),
        (lambda: jax.jit(lambda h: bounds.tube_bound(10, -2, 1, h))(0.0), "latent"),
        (lambda: bounds.noise_objective(-1, 10, 2, 1, 0), "s must be"),
        (lambda: bounds.least_latent(0, 10, 1, 0), "target"),
        (lambda: bounds.least_lipschitz(-1, 10, 1, 0), "target"),
        (lambda: bounds.fano_bound(3, 8), "nats, not bits"),
        (lambda: bounds.fano_bound(0, 1), "classes"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_prints_briefly_even_when_traced_or_batched():
    assert re.fullmatch(
        r"Bound\(value=5.83\d, log_value=1.76\d\)", repr(FLOORS["tube"](100, 1, 0.1, 0))
    )
    assert len(repr(bounds.tube_bound(100, np.arange(500), 1, 0))) < 250
    shown = []
    jax.eval_shape(lambda k: shown.append(repr(bounds.tube_bound(9, 1, k, 0))), 1.0)
    assert "float32" in shown[0]


def test_reaching_bounds_imports_nothing_heavy():
    code = (
        "import sys, jaxbound.bounds; sys.exit(bool({'flax', 'optax', 'rich'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

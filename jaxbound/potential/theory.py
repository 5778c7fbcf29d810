"""Yang and E's bounds, for a base on [−1, 1]^d and ReLU features with ‖w‖₁ + |b| ≤ 1.

Throughout, A = `norm` is the RKHS distance from the first potential to the target's, n = `samples`,
and ε = (4√(2 log 2d) + √(2 log(2/δ)))/√n. All arguments broadcast.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxbound._checks import as_real, float_dtype, is_traced, require

_RANGES = {
    "norm": (lambda value: value >= 0, "at least 0"),
    "time": (lambda value: value >= 0, "at least 0"),
    "samples": (lambda value: value >= 1, "at least 1"),
    "dim": (lambda value: value >= 1, "at least 1"),
    "delta": (lambda value: (value > 0) & (value < 1), "a probability strictly between 0 and 1"),
}


def generalization_bound(norm: Any, time: Any, samples: Any, dim: Any, delta: Any) -> jax.Array:
    """With probability 1 − δ, the empirical flow has KL(Q*‖Q_t) ≤ A²/(2t) + 2εt.

    >>> round(float(generalization_bound(50, 30, 200, 2, 0.05)), 1)
    81.4
    """
    return _generalization(*_checked(norm=norm, time=time, samples=samples, dim=dim, delta=delta))


def stopping_time(norm: Any, samples: Any, dim: Any, delta: Any) -> jax.Array:
    """t = A/(2√ε), where the generalization bound is least.

    >>> round(float(stopping_time(50, 200, 2, 0.05)), 1)
    30.7
    """
    return _stopping(*_checked(norm=norm, samples=samples, dim=dim, delta=delta))[0]


def stopping_error(norm: Any, samples: Any, dim: Any, delta: Any) -> jax.Array:
    """2A√ε, the generalization bound at the stopping time. It falls as (log d / n)^¼.

    >>> round(float(stopping_error(50, 200, 2, 0.05)), 1)
    81.4
    """
    return _stopping(*_checked(norm=norm, samples=samples, dim=dim, delta=delta))[1]


def rademacher_bound(norm: Any, samples: Any, dim: Any) -> jax.Array:
    """2R√(2 log 2d)/√n, above the Rademacher complexity of the potentials of norm at most R.

    >>> round(float(rademacher_bound(1, 100, 2)), 3)
    0.333
    """
    return _rademacher(*_checked(norm=norm, samples=samples, dim=dim))


def deviation_bound(time: Any, samples: Any, dim: Any, delta: Any) -> jax.Array:
    """With probability 1 − δ, the empirical flow is within εt of the population flow in norm.

    >>> round(float(deviation_bound(30, 200, 2, 0.05)), 1)
    19.9
    """
    return _deviation(*_checked(time=time, samples=samples, dim=dim, delta=delta))


def regression_rate(norm: Any, time: Any, samples: Any, delta: Any) -> jax.Array:
    """A²/(2t) + (1 + √log(1/δ))A/√n, for the least-squares flow's squared error.

    This is a rate and not a bound, since its constants are unchecked.

    >>> round(float(regression_rate(1, 50, 100, 0.05)), 3)
    0.283
    """
    return _regression(*_checked(norm=norm, time=time, samples=samples, delta=delta))


def _checked(**arguments: Any) -> list[Any]:
    """The arguments as floats, with NaN for traced ones that are out of range."""
    checked = []
    for name, value in arguments.items():
        value = as_real(value, name).astype(float_dtype())
        holds, wanted = _RANGES[name]
        valid = require(holds(value), f"{name} must be {wanted}.")
        checked.append(jnp.where(valid, value, jnp.nan) if is_traced(valid) else value)
    return checked


def _epsilon(samples: Any, dim: Any, delta: Any) -> jax.Array:
    return 2 * _rademacher(1.0, samples, dim) + jnp.sqrt(2 * jnp.log(2 / delta) / samples)


def _training_error(norm: Any, time: Any) -> jax.Array:
    return norm**2 / (2 * jnp.where((norm == 0) & (time == 0), 1, time))


def _elementwise(formula: Any) -> Any:
    """Jit a formula, with arguments that broadcast even where rank promotion is forbidden."""
    return jax.jit(lambda *arguments: formula(*jnp.broadcast_arrays(*arguments)))


@_elementwise
def _rademacher(norm: Any, samples: Any, dim: Any) -> jax.Array:
    return 2 * norm * jnp.sqrt(2 * jnp.log(2 * dim) / samples)


@_elementwise
def _deviation(time: Any, samples: Any, dim: Any, delta: Any) -> jax.Array:
    return _epsilon(samples, dim, delta) * time


@_elementwise
def _generalization(norm: Any, time: Any, samples: Any, dim: Any, delta: Any) -> jax.Array:
    return _training_error(norm, time) + 2 * _deviation(time, samples, dim, delta)


@_elementwise
def _stopping(norm: Any, samples: Any, dim: Any, delta: Any) -> tuple[jax.Array, jax.Array]:
    root = jnp.sqrt(_epsilon(samples, dim, delta))
    return norm / (2 * root), 2 * norm * root


@_elementwise
def _regression(norm: Any, time: Any, samples: Any, delta: Any) -> jax.Array:
    return _training_error(norm, time) + (1 + jnp.sqrt(-jnp.log(delta))) * norm / jnp.sqrt(samples)

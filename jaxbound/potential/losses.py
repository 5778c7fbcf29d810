"""Losses as functions of a potential's parameters, with fixed features computed once."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxbound._checks import as_real, as_rows, float_dtype, require_finite
from jaxbound.potential.models import Potential, RandomFeatures, linear_energy


@struct.dataclass
class Loss:
    """A loss with its data: `loss(params)` is its value, and `loss.start` the first params."""

    model: Potential = struct.field(pytree_node=False)
    start: Any
    function: Partial

    def __call__(self, params: Any) -> Float[Array, ""]:
        return self.function(params)

    def __repr__(self) -> str:
        return f"Loss({type(self.model).__name__} of width {self.model.width})"


def empirical_loss(model: Potential, variables: Any, x: Any, points: Any) -> Loss:
    """L⁽ⁿ⁾(V) = mean of V(x) + log mean of exp(−V(points)), for points that stand for the base.

    >>> model, points = RandomFeatures(width=8), jnp.linspace(-1, 1, 50)[:, None]
    >>> loss = empirical_loss(model, model.init(jax.random.key(0), points), [0.1, 0.3], points)
    >>> round(abs(float(loss(loss.start))), 5)
    0.0
    """
    x, points = _finite_rows(x, "x"), _finite_rows(points, "points")
    if x.shape[1] != points.shape[1]:
        raise ValueError(f"x has {x.shape[1]} columns and points {points.shape[1]}: match them.")
    return likelihood_loss(model, variables, x, None, points)


def population_loss(model: Potential, variables: Any, target: Any, points: Any) -> Loss:
    """L(V) = E_Q*[V] + log E_P[exp(−V)], where `target` is Q*'s potential at the base's points."""
    points = _finite_rows(points, "points")
    return likelihood_loss(model, variables, points, _one_a_row(target, points, "target"), points)


def squared_loss(model: Potential, variables: Any, x: Any, y: Any) -> Loss:
    """½ mean of (V(x) − y)²: regression on the same features, whose flow does not diverge."""
    x = _finite_rows(x, "x")
    return _squared_loss(model, variables, x, _one_a_row(y, x, "y"))


@functools.partial(jax.jit, static_argnames="model")
def likelihood_loss(model: Potential, variables: Any, x: Any, tilt: Any, points: Any) -> Loss:
    """The loss for rows x with weights ∝ exp(−tilt), unchecked."""
    weights = jax.nn.softmax(jnp.zeros(len(x)) if tilt is None else -tilt)
    if isinstance(model, RandomFeatures):  # V is linear in its features, so average those once.
        features: Any = model.apply(variables, x, features=True)
        data_term = Partial(linear_energy, jnp.matmul(weights, features, precision="highest"))
    else:
        data_term = Partial(_weighted_mean, _energies(model, variables, x), weights)
    function = Partial(_likelihood, data_term, _energies(model, variables, points))
    return Loss(model, variables["params"], function)


@functools.partial(jax.jit, static_argnames="model")
def _squared_loss(model: Potential, variables: Any, x: Any, y: Any) -> Loss:
    return Loss(model, variables["params"], Partial(_squares, _energies(model, variables, x), y))


@struct.dataclass
class _Network:
    model: Potential = struct.field(pytree_node=False)
    variables: Any
    x: Any

    def __call__(self, params: Any) -> Any:
        return self.model.apply({**self.variables, "params": params}, self.x)


def _energies(model: Potential, variables: Any, x: Any) -> Any:
    """A pytree that maps parameters to V at the rows of x."""
    if isinstance(model, RandomFeatures):
        return Partial(linear_energy, model.apply(variables, x, features=True))
    return _Network(model, variables, x)


def _weighted_mean(energies: Any, weights: Any, params: Any) -> Any:
    return (weights * energies(params)).sum()


def _likelihood(data_term: Any, base_energies: Any, params: Any) -> Any:
    energies = base_energies(params)
    return data_term(params) + jax.nn.logsumexp(-energies) - jnp.log(len(energies))


def _squares(energies: Any, y: Any, params: Any) -> Any:
    return jnp.mean((energies(params) - y) ** 2) / 2


def _finite_rows(x: Any, name: str) -> Any:
    rows = as_rows(x, name, least=1)
    require_finite(rows, name)
    return rows.astype(float_dtype())


def _one_a_row(values: Any, rows: Any, name: str) -> Any:
    values = as_real(values, name)
    if values.shape != (len(rows),):
        raise ValueError(f"{name} needs one value a row, shape ({len(rows)},), not {values.shape}.")
    require_finite(values, name)
    return values.astype(float_dtype())

"""The three families of potentials, as Linen modules that map points to energies V(x)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbound._checks import AnyArray, require_choice, require_count

_ACTIVATIONS = {"relu": nn.relu, "tanh": jnp.tanh, "softplus": nn.softplus, "silu": nn.silu}
_ANCHORED_SLOPES = (0.5, 4.0)


class Potential(nn.Module):
    """A mean over `width` units σ(w·x + b) with outer weights a, which start at 0, as does V.

    `variables = model.init(key, x)`, and `model.apply(variables, x)` is V at each row of x.

    Attributes:
        width: the number of units, m.
        activation: "relu", "tanh", "softplus" or "silu".
        anchored: whether each unit starts out bending at one of the rows given to `init`, with a
            slope that suits whitened data. Otherwise (w, b) is uniform on ‖w‖₁ + |b| = 1, as the
            theory assumes. None means the latter, except in `fit`.
    """

    width: int = 500
    activation: str = "relu"
    anchored: bool | None = None

    def __post_init__(self) -> None:
        require_count(self.width, "width")
        require_choice(self.activation, "activation", _ACTIVATIONS)
        super().__post_init__()

    @property
    def units(self) -> int:
        """How many units V averages over: the gradient in L²(ρ₀) is this times the Euclidean."""
        return self.width

    @nn.nowrap
    def _draw_units(self, key: Array, x: Float[AnyArray, "n d"]) -> dict[str, Array]:
        dim = x.shape[1]
        if not self.anchored:
            draws = jax.random.laplace(key, (dim + 1, self.width))
            draws /= jnp.abs(draws).sum(0, keepdims=True)
            return {"w": draws[:-1], "b": draws[-1]}
        direction_key, anchor_key = jax.random.split(key)
        w = jax.random.normal(direction_key, (dim, self.width))
        w *= (jnp.geomspace(*_ANCHORED_SLOPES, self.width) / jnp.linalg.norm(w, axis=0))[None]
        anchors = jax.random.choice(anchor_key, x, (self.width,))
        return {"w": w, "b": -(anchors * w.T).sum(1)}

    @nn.nowrap
    def _activate(self, units: Any, x: Float[AnyArray, "n d"]) -> Float[Array, "n m"]:
        inputs = jnp.matmul(x, units["w"], precision="highest") + units["b"][None]
        return _ACTIVATIONS[self.activation](inputs)

    @nn.nowrap
    def _average(self, features: Float[Array, "n m"]) -> Float[Array, " n"]:
        return linear_energy(features, {"a": self.param("a", lambda _: jnp.zeros(self.width))})


def linear_energy(features: Float[AnyArray, "... m"], params: Any) -> Float[Array, "..."]:
    """(1/m) Σ a_j σ_j, from features that are already computed."""
    return jnp.inner(params["a"] / len(params["a"]), features, precision="highest")


class RandomFeatures(Potential):
    """V(x) = (1/m) Σ a_j σ(w_j·x + b_j), with only a trained.

    >>> model, x = RandomFeatures(width=8), jnp.zeros((3, 2))
    >>> model.apply(model.init(jax.random.key(0), x), x).shape
    (3,)
    """

    @nn.compact
    def __call__(
        self, x: Float[AnyArray, "n d"], *, features: bool = False
    ) -> Float[Array, "n ..."]:
        """V at each row or, with `features`, the (n, m) values of σ(w_j·x + b_j)."""
        units = self.variable("fixed", "units", lambda: self._draw_units(self.make_rng(), x))
        values = self._activate(units.value, x)
        return values if features else self._average(values)


class TwoLayer(Potential):
    """V(x) = (1/m) Σ a_j σ(w_j·x + b_j), with a, w and b all trained."""

    @nn.compact
    def __call__(self, x: Float[AnyArray, "n d"]) -> Float[Array, " n"]:
        units = self.param("units", lambda key: self._draw_units(key, x))
        return self._average(self._activate(units, x))


class ResidualFlow(Potential):
    """V(x) = ℓ(z₁), where ż = (1/m) Σ a_j σ(w_j·z + b_j) is followed in `depth` Euler steps.

    Each step has its own units, and each a_j is a vector. The flow starts from z₀ = (x, 0), and ℓ
    reads the added coordinate. Without it V could have no local minimum, since a flow is
    invertible and a linear function has none.
    """

    width: int = 128
    depth: int = 4

    def __post_init__(self) -> None:
        require_count(self.depth, "depth")
        super().__post_init__()

    @property
    def units(self) -> int:
        return self.width * self.depth

    @nn.compact
    def __call__(self, x: Float[AnyArray, "n d"]) -> Float[Array, " n"]:
        start = jnp.pad(x, ((0, 0), (0, 1)))
        draw = jax.vmap(lambda key: self._draw_units(key, start))
        units = self.param("units", lambda key: draw(jax.random.split(key, self.depth)))
        a = self.param("a", lambda _: jnp.zeros((self.depth, self.width, start.shape[1])))
        z = start
        for layer in range(self.depth):
            features = self._activate({name: units[name][layer] for name in units}, z)
            z += jnp.matmul(features, a[layer] / self.units, precision="highest")
        return z[:, -1]


def rkhs_norm(model: Potential, params: Any) -> Float[Array, ""]:
    """‖V‖ = √((1/m) Σ a_j²). If the units are trained too, it is the norm for their present kernel.

    >>> float(rkhs_norm(RandomFeatures(width=4), {"a": jnp.full(4, 50.0)}))
    50.0
    """
    return jnp.linalg.vector_norm(params["a"]) / model.units**0.5

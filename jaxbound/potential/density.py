"""A potential made into a density: log Z from fresh points, `log_prob`, and saving."""

import dataclasses
import enum
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization, struct
from jaxtyping import Array, Float
from scipy import special

from jaxbound import _storage
from jaxbound._checks import (
    AnyArray,
    as_key,
    as_real,
    float_dtype,
    is_traced,
    require,
    require_finite,
)
from jaxbound._estimate import Estimate
from jaxbound._loop import with_progress
from jaxbound._summary import summary
from jaxbound.potential.bases import Base, Custom, Mixture, Uniform
from jaxbound.potential.models import Potential, RandomFeatures, ResidualFlow, TwoLayer

BATCH = 4096  # Points in each call, so that memory is bounded and one compilation serves all.


class Stop(enum.IntEnum):
    """Why `fit` stopped."""

    CONVERGED = 0
    LOG_Z_FAILING = 1
    MAX_STEPS = 2


_REASONS = {
    Stop.CONVERGED: "the held-out loss stopped falling",
    Stop.LOG_Z_FAILING: (
        "the estimate of log Z was about to fail: give a base that is nearer the data"
    ),
    Stop.MAX_STEPS: "it reached max_steps",
}

_LOG_Z_ERROR = 0.002
_MOST_POINTS = 2**23
_LEAST_POINTS = 2**17
_SAVED_TYPES: dict[str, Any] = {
    kind.__name__: kind for kind in (RandomFeatures, TwoLayer, ResidualFlow, Uniform, Mixture)
}


@struct.dataclass
class Tilted:
    """exp(−max(V(u @ whitener), floor)) P(u) / Z, in standardized coordinates u.

    The floor bounds the density's ratio to the base. So Z is finite for any base, no great mass
    hides where the base's points never fall, and rejection sampling is exact.
    """

    model: Potential = struct.field(pytree_node=False)
    variables: Any
    base: Any
    whitener: Any
    floor: Any = -math.inf
    log_z: Any = 0.0

    def energy(self, u: Float[AnyArray, "n d"]) -> Float[Array, " n"]:
        white = jnp.matmul(u, self.whitener, precision="highest")
        energies: Any = self.model.apply(self.variables, white)
        return jnp.maximum(energies, self.floor)

    def log_prob(self, u: Float[AnyArray, "n d"]) -> Float[Array, " n"]:
        return self.base.log_prob(u) - self.energy(u) - self.log_z


class History(NamedTuple):
    """What `fit` saw at each check. The losses are cross-entropies, in the data's units."""

    step: Any
    train: Any
    held_out: Any
    efficiency: Any  # The effective sample size of log Z, as a share of the points drawn.
    norm: Any

    def __repr__(self) -> str:
        return summary("History", self._asdict())


@struct.dataclass
class Density:
    """A normalized density, for `log_prob` and `sample`.

    Attributes:
        tilted: the density of (x − centre) / scale, with its model, variables and base.
        points: how many fresh points from the base `log_z` averages over.
        efficiency: their effective sample size, as a share of them.
        entropy: from `fit`, the held-out cross-entropy.
        history: from `fit`, its checks.
        step: from `fit`, the step whose potential was kept.
        stop_code: from `fit`, why it stopped; `reason` has it in words.
    """

    tilted: Any
    centre: Any
    scale: Any
    points: Any
    efficiency: Any
    entropy: Any = None
    history: Any = None
    step: Any = None
    stop_code: Any = None

    @property
    def log_z(self) -> Any:
        """log E_P[exp(−V)]."""
        return self.tilted.log_z

    @property
    def log_z_error(self) -> Any:
        """The standard error of `log_z`, and so the relative error of the total mass."""
        return ((1 / self.efficiency - 1) / self.points) ** 0.5

    @property
    def effective_samples(self) -> Any:
        """The effective sample size behind `log_z`."""
        return self.efficiency * self.points

    @property
    def reason(self) -> str | None:
        """Why `fit` stopped."""
        return None if self.stop_code is None else _REASONS[Stop(int(self.stop_code))]

    def __repr__(self) -> str:
        model = self.tilted.model
        lines = [f"Density: {type(model).__name__} of width {model.width}"]
        if is_traced(self) or np.ndim(self.centre) != 1:
            return lines[0]
        lines[0] += f", dimension {len(self.centre)}"
        lines.append(
            f"log Z {self.log_z:.4f} ± {self.log_z_error:.4f}, "
            f"effective sample size {self.effective_samples:,.0f}"
        )
        if self.entropy is not None:
            lines.append(
                f"held-out cross-entropy {self.entropy.value:.3f} ± {self.entropy.stderr:.3f} nats "
                f"(base alone: {self.history.held_out[0]:.3f})"
            )
            lines.append(f"kept step {self.step} of {self.history.step[-1]}: {self.reason}")
        return "\n  ".join(lines)

    def save(self, path: _storage.PathLike, *, overwrite: bool = False) -> None:
        """Write this density to a file. Code is not saved: see `load`."""
        model = self.tilted.model
        settings = {field.name for field in dataclasses.fields(model)} - {"parent", "name"}
        known = type(model) in _SAVED_TYPES.values()
        content = {
            "model": type(model).__name__ if known else "own",
            "settings": {name: getattr(model, name) for name in settings if known},
            "base": type(self.tilted.base).__name__,
            "state": serialization.to_state_dict(self),
        }
        _storage.save(path, "density", content, overwrite=overwrite)

    @classmethod
    def load(cls, path: _storage.PathLike, *, base: Any = None, model: Any = None) -> "Density":
        """Read a saved density. A custom base, or your own model class, must be given again."""
        content = _storage.load(path, "density")
        state = content["state"]
        tilted = state.pop("tilted")
        if content["base"] in _SAVED_TYPES:
            tilted["base"] = _SAVED_TYPES[content["base"]](**tilted["base"])
        elif isinstance(base, Custom):
            tilted["base"] = dataclasses.replace(base, **tilted["base"])
        else:
            raise ValueError(f"{path} has a custom base, and code is not saved: pass it as base=.")
        if content["model"] in _SAVED_TYPES:
            model = _SAVED_TYPES[content["model"]](**content["settings"])
        elif model is None:
            raise ValueError(f"{path} has a model class of your own: pass it as model=.")
        if state["entropy"] is not None:
            state["entropy"] = Estimate(**state["entropy"], method="potential")
            state["history"] = History(**state["history"])
        return cls(Tilted(model, **tilted), **state)


def normalize(key: Any, model: Potential, variables: Any, base: Base) -> Density:
    """The density exp(−V) P / Z of any potential, such as one from `flow`.

    V is held above its least value on 2¹⁸ points from the base, which changes it on a set of base
    probability near 2⁻¹⁸. Raises if those points are too few for a potential this steep.

    >>> from jaxbound.potential import uniform_base
    >>> key, model = jax.random.key(0), RandomFeatures(width=8)
    >>> flat = normalize(key, model, model.init(key, jnp.zeros((1, 1))), uniform_base(0, 4))
    >>> np.exp(log_prob(flat, [1.0, 5.0])).round(3).tolist()
    [0.25, 0.0]
    """
    require_base(base)
    floor_key, key = jax.random.split(as_key(key))
    tilted = Tilted(model, variables, base, np.eye(base.dim))
    energies = np.concatenate([_fresh_energies(tilted, floor_key, index) for index in range(64)])
    require(np.isfinite(energies), "The potential is NaN or infinite: check its variables.")
    effective = weigh(energies)[1] * len(energies)
    require(
        effective >= 100,
        f"log Z would rest on {effective:.0f} effective points: the density is too far from its "
        "base. Stop the flow earlier, or give a nearer base.",
    )
    tilted = dataclasses.replace(tilted, floor=float(energies.min()))
    return with_log_z(key, tilted, np.zeros(base.dim), np.ones(base.dim))


def log_prob(fitted: Density, x: Any) -> Array:
    """The normalized log-density at each row of x, or at one point, in the data's units.

    It works under `jit`, `vmap` and `grad`, and is −∞ only outside the base's support.
    """
    x, dim = as_real(x, "x"), len(fitted.centre)
    single = x.ndim == 0 or (x.ndim == 1 and dim > 1)
    columns = x.size if single else math.prod(x.shape[1:])
    if columns != dim:
        raise ValueError(f"x must have the data's {dim} columns, but its shape is {x.shape}.")
    x = x.reshape(-1, dim)
    if is_traced(fitted, x):
        values = _traced_log_prob(fitted.tilted, fitted.centre, fitted.scale, x)
        return values[0] if single else values
    require_finite(np.asarray(x))
    standard = (np.asarray(x, np.float64) - fitted.centre) / fitted.scale
    values = in_batches(_log_prob, fitted.tilted, standard) - np.log(fitted.scale).sum()
    return jax.device_put((values[0] if single else values).astype(float_dtype()))


def require_base(base: Any) -> None:
    """Raise unless this came from one of the three constructors."""
    if not isinstance(base, Base):
        raise ValueError(
            f"base must come from uniform_base, gaussian_base or custom_base, not be {base!r}."
        )


def weigh(energies: np.ndarray) -> tuple[float, float]:
    """log Z from V at the base's points, and its effective sample size as a share of them."""
    energies = energies.astype(np.float64)
    first, second = (special.logsumexp(-power * energies, b=1 / len(energies)) for power in (1, 2))
    return float(first), min(1.0, math.exp(2 * first - second))


def with_log_z(key: Any, tilted: Tilted, centre: np.ndarray, scale: np.ndarray) -> Density:
    """Estimate log Z on points that nothing was trained or chosen on."""
    draw = functools.partial(_fresh_energies, jax.device_put(tilted), key)
    batches = [draw(index) for index in range(_LEAST_POINTS // BATCH)]
    wanted = min((1 / weigh(np.concatenate(batches))[1] - 1) / _LOG_Z_ERROR**2, _MOST_POINTS)
    more = with_progress(range(len(batches), int(wanted) // BATCH), "Estimating log Z")
    energies = np.concatenate(batches + [draw(index) for index in more])
    log_z, efficiency = weigh(energies)
    tilted = dataclasses.replace(tilted, log_z=log_z)
    return Density(tilted, centre, scale, len(energies), efficiency)


@jax.jit
def base_points(base: Base, key: Any, index: Any) -> Float[Array, "n d"]:
    """The `index`th batch of points that the key draws from the base."""
    return base.sample(jax.random.fold_in(key, index), BATCH)


def _fresh_energies(tilted: Tilted, key: Any, index: int) -> np.ndarray:
    return np.asarray(energies_at(tilted, base_points(tilted.base, key, index)))


def in_batches(function: Any, tilted: Tilted, u: np.ndarray) -> np.ndarray:
    """Apply a jitted `function(tilted, rows)` to host rows, in one of two batch sizes."""
    size = BATCH if len(u) > 64 else 64
    padded = np.zeros((max(1, -(-len(u) // size)) * size, u.shape[1]), float_dtype())
    padded[: len(u)] = u.clip(-1e15, 1e15)  # Beyond this, squares overflow float32.
    tilted = jax.device_put(tilted)
    batches = with_progress(np.split(padded, len(padded) // size), "Evaluating the density")
    return np.concatenate([np.asarray(function(tilted, batch)) for batch in batches])[: len(u)]


energies_at = jax.jit(Tilted.energy)
_log_prob = jax.jit(Tilted.log_prob)


@jax.jit
def _traced_log_prob(tilted: Tilted, centre: Any, scale: Any, x: Any) -> Float[Array, " n"]:
    standard = (x - centre[None]) / scale[None]
    values = jax.lax.map(lambda u: tilted.log_prob(u[None])[0], standard, batch_size=BATCH)
    return jnp.where(resolvable(centre, scale), values - jnp.log(scale).sum(), jnp.nan)


def resolvable(centre: Any, scale: Any) -> Array:
    """Whether the device's floats can tell apart points of this spread at this offset."""
    return jnp.all(100 * jnp.finfo(float_dtype()).eps * jnp.abs(centre) < scale)

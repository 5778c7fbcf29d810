"""Gradient flow in L²(ρ₀): one step, and a scan over it that records log-spaced times."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from jaxbound._checks import as_real, float_dtype, is_traced, require, require_count
from jaxbound._loop import run_chunks
from jaxbound.potential.losses import Loss
from jaxbound.potential.models import Potential, rkhs_norm

_CHUNK_STEPS = 256


class FlowState(NamedTuple):
    """What a step carries: begin with `FlowState(loss.start, optimizer.init(loss.start))`."""

    params: Any
    optimizer_state: Any


@struct.dataclass
class Trajectory:
    """A flow at log-spaced steps, from the 0th to the last. Every array has one entry a record.

    Attributes:
        step: how many steps had been taken.
        time: t, the sum of their sizes; None with an optimizer, whose steps have no one size.
        params: the parameters.
        loss: the loss that the flow descends.
        norm: the RKHS norm.
    """

    step: Any
    time: Any
    params: Any
    loss: Any
    norm: Any

    @property
    def final(self) -> Any:
        """The last parameters."""
        axis = self.loss.ndim - 1
        return jax.tree.map(lambda leaf: jnp.take(leaf, -1, axis), self.params)

    def __repr__(self) -> str:
        if not isinstance(self.loss, jax.Array) or is_traced(self) or self.loss.ndim != 1:
            return f"Trajectory(records of shape {np.shape(self.loss)})"
        step, loss, norm = jax.device_get((self.step, self.loss, self.norm))
        return (
            f"Trajectory({step[-1]:,} steps: loss {loss[0]:.4g} → {loss[-1]:.4g}, "
            f"norm {norm[0]:.4g} → {norm[-1]:.4g})"
        )


def flow_step(loss: Loss, optimizer: Any, state: FlowState, max_norm: Any = None) -> FlowState:
    """Give an Optax optimizer the gradient in L²(ρ₀), which is m times the Euclidean one.

    With `optax.sgd(η)` and random features this advances da_j/dt = E_Q[σ_j] − E_data[σ_j] by η,
    at any width. `max_norm` then projects onto ‖a‖ ≤ R.
    """
    return _step(loss, optimizer, state, _positive(max_norm, "max_norm"))[0]


def flow(
    loss: Loss,
    *,
    steps: int,
    step_size: Any = None,
    optimizer: Any = None,
    max_norm: Any = None,
    records: int = 64,
) -> Trajectory:
    """Descend a loss from `loss.start`, by plain steps of `step_size` or with an Optax `optimizer`.

    To run repeats, `vmap` over the data; those that share random features and base points then
    share one matrix product a step. A run that diverges raises or, if traced, is NaN.

    >>> from jaxbound.potential import RandomFeatures, empirical_loss
    >>> model, points = RandomFeatures(width=8), jnp.linspace(-1, 1, 50)[:, None]
    >>> loss = empirical_loss(model, model.init(jax.random.key(0), points), [0.1, 0.3], points)
    >>> flow(loss, steps=8, step_size=0.5, records=5).time.tolist()
    [0.0, 0.5, 1.0, 2.0, 4.0]
    """
    if (step_size is None) == (optimizer is None):
        raise ValueError("Give either step_size, for plain gradient flow, or an Optax optimizer.")
    recorded = _log_spaced(require_count(steps, "steps"), require_count(records, "records", 2))
    step_size, max_norm = _positive(step_size, "step_size"), _positive(max_norm, "max_norm")

    # Each step writes where it began to the record that comes next, so one more is taken than kept.
    slots = np.searchsorted(recorded, np.arange(steps + 1)).astype(np.int32)
    if is_traced(loss, step_size, max_norm):
        chunks = slots[None]
    else:
        chunks = np.pad(slots, (0, -len(slots) % _CHUNK_STEPS), constant_values=-1)
        chunks = chunks.reshape(-1, _CHUNK_STEPS)
    _, history = run_chunks(
        functools.partial(_advance, loss, optimizer, step_size, max_norm),
        _begin(loss, optimizer, step_size, max_norm, len(recorded) + 1),
        list(chunks),
        "Following the flow",
    )
    trajectory, stable = _summarize(loss.model, history, recorded, step_size)
    remedy = "step_size" if optimizer is None else "the optimizer's learning rate"
    require(stable, f"The flow diverged, since its loss rose or overflowed: lower {remedy}.")
    return trajectory


def _step(loss: Loss, optimizer: Any, state: FlowState, max_norm: Any) -> tuple[FlowState, Any]:
    """The next state, and the loss at this one.

    Its parts are compiled apart from the optimizer, so that a new one compiles nothing.
    """
    value, grad = _value_and_grad(state.params, loss)
    scaled = functools.partial(_scaled, loss=loss)
    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        grad, state.optimizer_state, state.params, value=value, grad=grad, value_fn=scaled
    )
    params = optax.apply_updates(state.params, updates)
    return FlowState(_project(loss, params, max_norm), optimizer_state), value / loss.model.units


def _scaled(params: Any, loss: Loss) -> Any:
    return loss.model.units * loss(params)


_value_and_grad = jax.jit(jax.value_and_grad(_scaled))


def _positive(value: Any, name: str) -> Any:
    if value is None:
        return None
    value = as_real(value, name).astype(float_dtype())
    if value.ndim:
        raise ValueError(f"{name} must be one number: vmap over several.")
    valid = require(value > 0, f"{name} must be positive.")
    return jnp.where(valid, value, jnp.nan) if is_traced(valid) else value


def _log_spaced(steps: int, records: int) -> np.ndarray:
    """0, then distinct steps up to the last, evenly spaced in the log where whole numbers allow."""
    count = min(records - 1, steps)
    spaced = np.geomspace(steps, 1, count)[::-1].round()
    return np.append(0, np.maximum(spaced, np.arange(1, count + 1))).astype(np.int32)


@jax.jit
def _project(loss: Loss, params: Any, max_norm: Any) -> Any:
    if max_norm is None:
        return params
    # Not Optax's projection, whose derivative is NaN at a = 0, where every flow starts.
    excess = jnp.sum(params["a"] ** 2) / (loss.model.units * max_norm**2)
    return {**params, "a": params["a"] * jax.lax.rsqrt(jnp.maximum(excess, 1))}


@functools.partial(jax.jit, static_argnames=("optimizer", "records"))
def _begin(loss: Loss, optimizer: Any, step_size: Any, max_norm: Any, records: int) -> Any:
    params = _project(loss, loss.start, max_norm)
    history = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (records, *leaf.shape)), params)
    history = history, jnp.zeros(records)
    return FlowState(params, (optimizer or optax.sgd(step_size)).init(params)), history


@functools.partial(jax.jit, static_argnames="optimizer")
def _advance(
    loss: Loss, optimizer: Any, step_size: Any, max_norm: Any, carry: Any, slots: Any
) -> Any:
    def step(state: FlowState) -> tuple[FlowState, Any]:
        return _step(loss, optimizer or optax.sgd(step_size), state, max_norm)

    def step_and_record(carry: Any, slot: Any) -> Any:
        state, history = carry
        # A slot of -1 pads the last chunk, and writes to a spare record at the end.
        after, value = jax.lax.cond(slot >= 0, step, lambda same: (same, jnp.zeros(())), state)
        history = jax.tree.map(
            lambda past, now: jax.lax.dynamic_update_index_in_dim(past, now, slot, 0),
            history,
            (state.params, value),
        )
        return (after, history), None

    return jax.lax.scan(step_and_record, carry, slots)[0]


@functools.partial(jax.jit, static_argnames="model")
def _summarize(model: Potential, history: Any, step: Any, step_size: Any) -> tuple[Trajectory, Any]:
    params, values = jax.tree.map(lambda leaf: leaf[:-1], history)
    # These gradients are bounded, so too long a step oscillates and never overflows. Plain descent
    # should not climb at all, while an optimizer with momentum may overshoot on its way.
    rounding = 1e-4 * (1 + jnp.abs(values[0]))
    if step_size is None:
        stable = values[-1] <= values[0] + rounding
    else:
        climb = (values - jax.lax.cummin(values)).max()
        stable = climb <= 0.1 * (values[0] - values.min()) + rounding
    stable &= jnp.isfinite(values).all()
    params, values = jax.tree.map(lambda leaf: jnp.where(stable, leaf, jnp.nan), (params, values))
    norms = jax.vmap(functools.partial(rkhs_norm, model))(params)
    time = None if step_size is None else step * step_size
    return Trajectory(step, time, params, values, norms), stable

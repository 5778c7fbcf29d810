"""From data to a density: train a potential, and stop on held-out loss or before log Z fails."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxbound._checks import as_key, as_rows, float_dtype, require, require_count, require_finite
from jaxbound._estimate import Estimate
from jaxbound._folds import generator, make_folds
from jaxbound._loop import run_chunks
from jaxbound._whitening import COLLINEAR, whitening
from jaxbound.potential.bases import Base
from jaxbound.potential.density import (
    BATCH,
    Density,
    History,
    Stop,
    Tilted,
    base_points,
    energies_at,
    in_batches,
    require_base,
    weigh,
    with_log_z,
)
from jaxbound.potential.dynamics import FlowState, flow_step
from jaxbound.potential.losses import likelihood_loss
from jaxbound.potential.mixture import fit_mixture
from jaxbound.potential.models import Potential, RandomFeatures, TwoLayer, rkhs_norm

_DEFAULT_MODEL = TwoLayer(width=256, activation="tanh")
_DATA_BATCH = 512
_BASE_BATCH = 1024
_CHUNK_STEPS = 10
_CHECK_BATCHES = 16
_LEAST_EFFICIENCY = 1 / 256
_GREATEST_RATIO = 4096  # Of the density to its base: a 16th of the points in a check.
_PATIENCE = 200
_AVERAGING = 0.05
_OUTER_RATE = 0.003
_INNER_RATE = 0.01


class _Check(NamedTuple):
    """One row of `History`, less the base's share of the losses."""

    step: int
    train: float
    held_out: float
    efficiency: float
    norm: float


class _Progress(NamedTuple):
    state: FlowState
    average: Any
    checks: tuple[_Check, ...]
    best: Tilted
    best_check: _Check


def fit(
    key: Any,
    x: Any,
    *,
    base: Base | None = None,
    model: Potential = _DEFAULT_MODEL,
    optimizer: Any = None,
    max_norm: float | None = None,
    max_steps: int = 3000,
    groups: Any = None,
) -> Density:
    """Learn a density exp(−V) P / Z from the rows of x, of which a fifth are held out.

    Each step draws new points from the base, so V has no fixed quadrature to overfit. With the
    default base, columns on a grid, such as counts, are dequantized; `entropy.step` says which.

    Args:
        key: a random key.
        x: the data, of any scale and offset.
        base: P, in the data's units. By default, Gaussian mixtures fitted to the training rows.
        model: V's family. It sees whitened data.
        optimizer: any Optax optimizer, given the gradient in L²(ρ₀). By default, Adam.
        max_norm: a limit R on the RKHS norm.
        max_steps: the most steps to take, rounded up to a multiple of 10.
        groups: a label for each row; rows that share one are held out together.
    """
    choice_key, init_key, train_key, check_key, final_key = jax.random.split(as_key(key), 5)
    rng = generator(choice_key)
    require_count(max_steps, "max_steps")
    require(max_norm is None or max_norm > 0, "max_norm must be positive.")
    if not isinstance(model, Potential):
        raise ValueError(f"model must be a potential, such as TwoLayer(width=256), not {model!r}.")
    if model.anchored is None:
        model = model.clone(anchored=True)

    u, centre, scale, whitener = _standardize(x)
    # The mixtures would put a spike on each level of a grid, so spread its rows over their cells.
    spacing = np.array([_grid_step(column) if base is None else 0.0 for column in u.T])
    levels, u = u, u + spacing * rng.uniform(-0.5, 0.5, u.shape)
    folds = make_folds(rng, u if spacing.all() else levels, 5, groups=groups)
    train_rows, held_rows = folds.split(0)
    train, held_out = rng.permutation(u[train_rows]), u[held_rows]
    if base is None:
        base, refitted_base = fit_mixture(rng, train, held_out, len(u))
    else:
        base, refitted_base = _moved(base, centre, scale), None

    anchors = np.resize(train @ whitener, (BATCH, len(centre))).astype(float_dtype())
    start = Tilted(model, _init(model, init_key, anchors), base, whitener)
    surprises = np.log(scale).sum() - in_batches(_base_log_prob, start, u)
    outside = np.flatnonzero(~np.isfinite(surprises))
    if len(outside):
        raise ValueError(
            f"{len(outside)} rows of x, the first being row {outside[0]}, lie outside the base's "
            "support: widen the base, or drop them."
        )

    optimizer = _default_optimizer(model) if optimizer is None else optimizer
    points = [base_points(base, check_key, index) for index in range(_CHECK_BATCHES)]
    check = functools.partial(_check, points, train[: 4 * BATCH], held_out[: 4 * BATCH])
    progress = _train(train_key, rng, start, train, optimizer, max_norm, max_steps, check)
    fitted = with_log_z(final_key, progress.best, centre, scale)

    history = History(*np.array(progress.checks).T)
    history = history._replace(
        step=history.step.astype(int),
        train=history.train + surprises[train_rows].mean(),
        held_out=history.held_out + surprises[held_rows].mean(),
    )
    losses = surprises[held_rows] + in_batches(energies_at, fitted.tilted, held_out) + fitted.log_z
    entropy = _entropy(losses, folds.unit[held_rows], spacing * scale, fitted)
    if refitted_base is not None:  # The held-out rows have given their score, and can now be used.
        final = dataclasses.replace(progress.best, base=refitted_base)
        fitted = with_log_z(final_key, final, centre, scale)
    stop = _reason_to_stop(progress)
    return dataclasses.replace(
        fitted,
        entropy=entropy,
        history=history,
        step=progress.best_check.step,
        stop_code=int(Stop.MAX_STEPS if stop is None else stop),
    )


def _standardize(x: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """u = (x − centre) / scale, that centre and scale, and the matrix that whitens u."""
    x = np.asarray(as_rows(x, least=20))
    require_finite(x)
    rows, dim = x.shape
    require(rows >= 2 * dim, f"x has {rows} rows, and {dim} columns need at least {2 * dim}.")
    white = whitening(x, np.full(rows, 1 / rows))
    if not white.mask.all():
        constant = white.mask.argmin()
        raise ValueError(f"x has no density, since column {constant} is constant: drop it.")
    require(white.full_rank, COLLINEAR)
    x, scale = x.astype(np.float64), white.std
    centre = np.median(x, 0)  # An outlier would drag the mean away, and the precision with it.
    return (x - centre) / scale, centre, scale, scale[:, None] * white.matrix


def _grid_step(column: np.ndarray) -> float:
    """The spacing of a column that repeats evenly spaced values, and otherwise 0."""
    gaps = np.diff(np.unique(column))
    multiples = gaps / gaps.min()
    even = np.median(multiples) < 1.5 and np.allclose(multiples, multiples.round(), 0.01)
    return float(gaps.min()) if even and 2 * len(gaps) < len(column) else 0.0


def _moved(base: Any, centre: np.ndarray, scale: np.ndarray) -> Base:
    require_base(base)
    if base.dim != len(centre):
        raise ValueError(
            f"base has dimension {base.dim} but x has {len(centre)} columns: "
            f"build the base with dim={len(centre)}."
        )
    return base.rescaled(centre, scale)


@functools.cache  # One object, so that a second fit finds its step compiled.
def _default_optimizer(model: Potential) -> Any:
    """Adam, with V's outer weights moving at the same pace at any width."""
    boost = 10 if isinstance(model, RandomFeatures) else 1  # Its outer weights do all the work.
    rates = {"a": boost * _OUTER_RATE * model.units, "units": _INNER_RATE}
    return optax.partition(
        {name: optax.adam(rate) for name, rate in rates.items()},
        lambda params: {name: "a" if name == "a" else "units" for name in params},
    )


def _train(
    key: Any,
    rng: np.random.Generator,
    start: Tilted,
    train: np.ndarray,
    optimizer: Any,
    max_norm: Any,
    max_steps: int,
    check: Any,
) -> _Progress:
    start = jax.device_put(start)
    white = (train @ np.asarray(start.whitener)).astype(float_dtype())

    def advance(progress: _Progress, step: int) -> _Progress:
        batches = white[rng.integers(len(white), size=(_CHUNK_STEPS, _DATA_BATCH))]
        state, average = _steps(
            optimizer, start, max_norm, progress.state, progress.average, key, step, batches
        )
        progress = progress._replace(state=state, average=average)
        if step < min(1.2 * progress.checks[-1].step, max_steps):
            return progress
        variables = {**start.variables, "params": average}
        tilted, latest = check(dataclasses.replace(start, variables=variables), step)
        progress = progress._replace(checks=(*progress.checks, latest))
        if (
            latest.efficiency >= _LEAST_EFFICIENCY
            and latest.held_out < progress.best_check.held_out
        ):
            return progress._replace(best=tilted, best_check=latest)
        return progress

    params = start.variables["params"]
    tilted, first = check(start, 0)
    progress = _Progress(FlowState(params, optimizer.init(params)), params, (first,), tilted, first)
    steps = range(_CHUNK_STEPS, max_steps + _CHUNK_STEPS, _CHUNK_STEPS)
    return run_chunks(
        advance, progress, steps, "Fitting the potential", lambda p: _reason_to_stop(p) is not None
    )


def _check(
    points: list, train: np.ndarray, held_out: np.ndarray, tilted: Tilted, step: int
) -> tuple[Tilted, _Check]:
    """Set the floor, and score the potential on base points and rows that it has not seen."""
    on_base = np.concatenate([energies_at(tilted, batch) for batch in points])
    on_train, on_held_out = (in_batches(energies_at, tilted, rows) for rows in (train, held_out))
    finite = all(np.isfinite(each).all() for each in (on_base, on_train, on_held_out))
    unbounded_log_z = weigh(on_base)[0] if finite else math.nan
    require(
        on_train.mean() + unbounded_log_z < 1,  # It began at 0.
        f"Training diverged by step {step}: lower the optimizer's learning rate.",
    )
    # The data gives no reason to favour any point more than its most favoured row.
    floor = max(float(on_train.min()), -unbounded_log_z - math.log(_GREATEST_RATIO))
    log_z, efficiency = weigh(on_base.clip(floor))
    fitting, unseen = (float(each.clip(floor).mean()) + log_z for each in (on_train, on_held_out))
    norm = float(_norm(tilted.model, tilted.variables["params"]))
    return dataclasses.replace(tilted, floor=floor), _Check(step, fitting, unseen, efficiency, norm)


def _reason_to_stop(progress: _Progress) -> Stop | None:
    latest = progress.checks[-1]
    if latest.efficiency < _LEAST_EFFICIENCY:
        return Stop.LOG_Z_FAILING
    return Stop.CONVERGED if latest.step > 1.5 * progress.best_check.step + _PATIENCE else None


def _entropy(losses: np.ndarray, units: np.ndarray, step: np.ndarray, fitted: Density) -> Estimate:
    """The mean loss. Rows of one unit depend on each other, so its error counts them as one."""
    totals = np.bincount(np.unique(units, return_inverse=True)[1], losses - losses.mean())
    variance = len(totals) * totals.var(ddof=1) / len(losses) ** 2 if len(totals) > 1 else np.inf
    dim = len(fitted.centre)
    stderr = math.sqrt(variance + fitted.log_z_error**2)
    mask, noise = np.ones(dim, bool), step if step.any() else None
    return Estimate(float(losses.mean()), stderr, dim, mask, step=noise, method="potential")


@functools.partial(jax.jit, static_argnames="optimizer")
def _steps(
    optimizer: Any,
    start: Tilted,
    max_norm: Any,
    state: FlowState,
    average: Any,
    key: Any,
    step: Any,
    batches: Any,
) -> tuple[FlowState, Any]:
    """One step a batch. The running average of the parameters sheds the batches' noise."""
    points = start.base.sample(jax.random.fold_in(key, step), len(batches) * _BASE_BATCH)
    points = jnp.matmul(points, start.whitener, precision="highest")

    def one(carry: Any, inputs: Any) -> Any:
        (state, average), (rows, points) = carry, inputs
        loss = likelihood_loss(start.model, start.variables, rows, None, points)
        state = flow_step(loss, optimizer, state, max_norm)
        return (state, optax.incremental_update(state.params, average, _AVERAGING)), None

    inputs = batches, points.reshape(len(batches), _BASE_BATCH, -1)
    return jax.lax.scan(one, (state, average), inputs)[0]


_init = jax.jit(lambda model, key, x: model.init(key, x), static_argnums=0)
_norm = jax.jit(rkhs_norm, static_argnums=0)
_base_log_prob = jax.jit(lambda tilted, u: tilted.base.log_prob(u))

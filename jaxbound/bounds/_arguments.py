"""From a user's arguments to one jitted, elementwise call."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbound._checks import as_real, float_dtype, is_traced, namespace, on_cpu, on_host, require
from jaxbound._constant import Lipschitz, log_lipschitz

# Host sweeps run in chunks of one of these sizes, so a new shape rarely compiles anything, and a
# large sweep stays in the CPU's cache.
_CHUNKS = (32, 1024, 8192, 65536)


class Kind(NamedTuple):
    """What one argument must be. `holds` sees it after `convert`, as the core does."""

    name: str
    requirement: str
    holds: Callable[[Any], Any]
    convert: Callable[[Any], Any] = lambda value: value

    @property
    def message(self) -> str:
        return f"{self.name} must be {self.requirement}."


def logarithm(value: Any) -> Any:
    """The log of an array, taken before a host array is narrowed."""
    return namespace(value).log(value.astype(float))


DIM = Kind("dim", "a finite number above 0", lambda x: (x > 0) & (x < np.inf))
LATENT = Kind("latent", "a finite number that is at least 0", lambda x: (x >= 0) & (x < np.inf))
LIPSCHITZ = Kind("lipschitz", "a number that is at least 0", lambda x: x == x, log_lipschitz)
ENTROPY = Kind("entropy", "a number of nats (or -inf), not NaN or +inf", lambda x: x < np.inf)


def evaluate(core: Callable[..., Any], arguments: dict[Kind, Any], **options: Any) -> Any:
    """Check and broadcast the arguments, and apply `core` to them and to the static options."""
    kinds = tuple(arguments)
    values, on_device = zip(*map(_prepare, kinds, arguments.values()), strict=True)
    shapes = [leaf.shape for leaf in jax.tree.leaves(values)]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        found = ", ".join(f"{kind.name} {each}" for kind, each in zip(kinds, shapes, strict=True))
        raise ValueError(
            f"The shapes do not broadcast: {found}. For every pairing, give each its own axis."
        ) from None

    run = functools.partial(_run, core, kinds, on_device, tuple(options.items()))
    size = math.prod(shape)
    if shape and size and not any(on_device) and (size <= _CHUNKS[-1] or on_cpu()):
        return _run_in_chunks(run, values, shape)
    result, verdicts = run(values)
    for index, holds in verdicts.items():
        require(holds if is_traced(holds) else bool(holds), kinds[index].message)
    return result


def _prepare(kind: Kind, value: Any) -> tuple[Any, bool]:
    """Convert and check a host value. A device value is left to `_run`, and flagged."""
    if kind is LIPSCHITZ and isinstance(value, Lipschitz):
        value = Lipschitz(log=on_host(as_real(value.log, kind.name)))
    else:
        value = on_host(as_real(value, kind.name))
    if namespace(*jax.tree.leaves(value)) is jnp:
        return value, True
    with np.errstate(all="ignore"):
        value = np.asarray(kind.convert(value), float_dtype())
    require(kind.holds(value), kind.message)
    return value, False


def _run_in_chunks(run: Callable[..., Any], values: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
    size = math.prod(shape)
    chunk = next((each for each in _CHUNKS if size <= 4 * each), _CHUNKS[-1])
    flat = [np.broadcast_to(value, shape).reshape(size) for value in values]
    parts = []
    for start in range(0, size, chunk):
        pieces = (each[start : start + chunk] for each in flat)
        part, _ = run(tuple(x if len(x) == chunk else _padded(x, chunk) for x in pieces))
        if is_traced(part):  # Constants inside the caller's jit.
            return run(values)[0]
        parts.append(part)
    joined = jax.tree.map(lambda *leaves: np.concatenate(leaves)[:size].reshape(shape), *parts)
    return jax.device_put(joined)


def _padded(values: np.ndarray, size: int) -> np.ndarray:
    return np.concatenate([values, np.full(size - len(values), values[0])])


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _run(
    core: Callable[..., Any],
    kinds: tuple[Kind, ...],
    on_device: tuple[bool, ...],
    options: tuple[tuple[str, Any], ...],
    values: tuple[Any, ...],
) -> tuple[Any, dict[int, Any]]:
    """The result, and for each device argument whether all of it is valid."""
    arrays = [
        kind.convert(value).astype(float) if pending else value
        for kind, value, pending in zip(kinds, values, on_device, strict=True)
    ]
    verdicts = {i: kinds[i].holds(arrays[i]).all() for i in range(len(kinds)) if on_device[i]}
    arrays = list(jnp.broadcast_arrays(*arrays))
    valid = functools.reduce(
        jnp.logical_and, (kind.holds(array) for kind, array in zip(kinds, arrays, strict=True))
    )
    # A factor, unlike a select, also reaches the derivatives.
    poison = jnp.where(valid, 1, jnp.nan)
    result = core(*(array * poison for array in arrays), **dict(options))
    result = jax.tree.map(lambda leaf: leaf if leaf.dtype == bool else leaf * poison, result)
    return result, verdicts

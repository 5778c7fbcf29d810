"""Input checks. Concrete values raise ValueError; traced values are left to become NaN."""

import math
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# Host input stays in NumPy until it has been centred; a jax.Array stays on its devices.
AnyArray = np.ndarray | jax.Array

_USUAL_TYPES = (np.float32, np.float64)  # Small calls would feel the checks that others need.


def float_dtype() -> np.dtype:
    """Float32, or float64 under x64."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def is_traced(*values: Any) -> bool:
    """Whether any leaf is abstract under jit, vmap or grad."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: Any) -> ModuleType:
    """jax.numpy if any value lives on a device, and otherwise NumPy."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def on_cpu() -> bool:
    """Whether JAX's default device is the CPU, which shares its memory with NumPy."""
    return jax.default_backend() == "cpu"


def on_host(value: Any) -> Any:
    """A free NumPy view of a CPU array, so that its shape compiles nothing.

    An array that was placed on its devices on purpose stays there.
    """
    placeless = isinstance(value, jax.Array) and not is_traced(value) and not value.committed
    return np.asarray(value) if placeless and on_cpu() else value


def require(holds: Any, message: str) -> Any:
    """Raise if a concrete condition fails anywhere.

    Returns the condition, so that the caller can turn a traced failure into NaN.
    """
    passes: Any
    if isinstance(holds, jax.Array):
        with jax.ensure_compile_time_eval():
            passes = is_traced(holds) or jnp.all(holds)
    else:
        passes = holds.all() if isinstance(holds, np.ndarray) else holds
    if not passes:
        raise ValueError(message)
    return holds


def require_choice(value: Any, name: str, choices: Any) -> None:
    """Raise unless `value` is one of the strings in `choices`."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def require_count(value: Any, name: str, least: int = 1) -> int:
    """`value` as an int, if it is a whole number that is at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(value)


def require_positive(value: Any, name: str) -> float:
    """`value` as a float, if it is one finite number above 0."""
    value = as_real(value, name)
    require(value.ndim == 0 and 0 < value < np.inf, f"{name} must be one positive, finite number.")
    return float(value)


def as_real(value: Any, name: str) -> AnyArray:
    """A real array, with its own dtype and on its own device, from anything array-like."""
    if type(value) in (np.ndarray, float) and (array := np.asarray(value)).dtype in _USUAL_TYPES:
        return array
    if is_traced(value):
        value = jnp.asarray(value)
    elif not isinstance(value, jax.Array):
        if np.ma.is_masked(value):
            raise ValueError(f"{name} has masked entries: drop or fill them.")
        try:
            if hasattr(value, "detach"):  # A PyTorch tensor. NumPy has no bfloat16.
                value = value.detach().float() if "bfloat16" in str(value.dtype) else value.detach()
            value = np.asarray(value)
            if value.dtype == object:  # Huge integers, or a DataFrame of mixed column types.
                value = value.astype(np.float64)
            value = value.astype(value.dtype.newbyteorder("="), copy=False)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if not (jnp.isdtype(value.dtype, ("bool", "integral", "real floating"))):
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}.")
    return value


def as_rows(x: Any, name: str = "x", *, least: int = 2) -> AnyArray:
    """Data as (samples, features): trailing axes are flattened and a vector is one feature."""
    rows = as_real(x, name)
    if rows.ndim == 0 or len(rows) < least:
        found = len(rows) if rows.ndim else "a single number"
        raise ValueError(f"{name} needs at least {least} rows (one a sample), but has {found}.")
    features = math.prod(rows.shape[1:])
    if features == 0:
        raise ValueError(f"{name} has no columns: its shape is {rows.shape}.")
    _require_exact_integers(on_host(rows), name)
    return rows.reshape(len(rows), features)


def _require_exact_integers(x: AnyArray, name: str) -> None:
    """Rounding would move such rows apart, and so could raise a floor."""
    bits = np.finfo(np.float64 if namespace(x) is np else float_dtype()).nmant + 1
    if jnp.issubdtype(x.dtype, jnp.integer) and 8 * x.dtype.itemsize > bits and not is_traced(x):
        with jax.ensure_compile_time_eval():
            require(
                max(int(x.max()), -int(x.min())) <= 2**bits,
                f"{name} has integers beyond 2^{bits}, which floats cannot hold: "
                "subtract each column's minimum, and rescale.",
            )


def require_finite(x: AnyArray, name: str = "x") -> Any:
    """Raise on concrete NaN or infinity; for traced data, return whether there is none."""
    finite = namespace(x).isfinite(x).all()
    return require(finite, f"{name} contains NaN or infinity: drop or fill those rows.")


def refuse_bytes(x: AnyArray, name: str = "x") -> None:
    """Raise on uint8, since an error in those units is 65,025 times what its user expects."""
    if x.dtype == np.uint8:
        raise ValueError(
            f"{name} is uint8, and errors are in the data's units: pass {name} / 255, "
            "or whatever scaling the network is trained on."
        )


def as_key(key: Any) -> jax.Array:
    """A typed random key, or an array of them, from either of JAX's kinds of key."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return key
    if dtype == np.uint32 and key.ndim:
        return jax.random.wrap_key_data(key)
    raise ValueError(f"key must be a random key, such as jax.random.key(0), not {key!r}.")

"""Certificates that are plain products, and their composition."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxbound._checks import (
    as_real,
    float_dtype,
    is_traced,
    namespace,
    on_host,
    require,
    require_choice,
    require_count,
)
from jaxbound._constant import Lipschitz, log_lipschitz

# Each one's slope lies between 0 and this. Leaks outside [0, 1] go through `leak_gain`.
SLOPES = {"sigmoid": 0.25, "tanh": 1.0, "relu": 1.0, "leaky_relu": 1.0, "identity": 1.0}


def max_norm(limit: Any, layers: Any, activations: Any) -> Lipschitz:
    """K = ∏ (limit · slope) for dense layers whose Frobenius or spectral norms are at most `limit`.

    `activations` is one name, or one a layer, the output layer included.

    >>> print(f"{max_norm(2.25, 2, 'sigmoid').value:.4f}")
    0.3164
    """
    return _repeated([_log_of(limit, "limit")], layers, activations)


def bounded_weights(dim: Any, layers: Any, activations: Any, max_weight: Any = 1e18) -> Lipschitz:
    """K = ∏ (dim · max_weight · slope) for dense layers no wider than `dim`.

    The default is the paper's limit on a stored weight. K then overflows, but its log does not:

    >>> print(f"{bounded_weights(784, 2, 'sigmoid').log:.2f}")
    93.45
    """
    logs = [_log_of(dim, "dim", least=1), _log_of(max_weight, "max_weight")]
    return _repeated(logs, layers, activations)


def activation(name: Any, *, leak: Any = None) -> Lipschitz:
    """The greatest slope of "sigmoid", "tanh", "relu", "leaky_relu" or "identity".

    A leaky ReLU whose slope below 0 may lie outside [0, 1] needs that `leak`, as in `certify`.

    >>> print(f"{activation('sigmoid').value:.2f}")
    0.25
    """
    return product([*log_slopes(name, 1), leak_gain(leak, activation_names(name, 1))[0]])


def upsampling(factors: Any, *, mode: Any, align_corners: Any = None) -> Lipschitz:
    """K = √∏ factors, for enlarging by one whole factor a spatial axis.

    `mode` is "nearest" or "linear" (also called "bilinear" and "trilinear"), which is covered with
    half-pixel centres only, as in `jax.image.resize` and Keras: say so with `align_corners=False`.

    >>> print(f"{upsampling((2, 2), mode='nearest').value:.2f}")
    2.00
    """
    require_choice(mode, "mode", ("nearest", "linear", "bilinear", "trilinear"))
    if mode != "nearest" and align_corners is not False:
        raise ValueError("Linear upsampling is covered only with align_corners=False: pass that.")
    if np.ndim(factors) == 1:  # PyTorch keeps whole factors as floats.
        factors = [int(f) if isinstance(f, float) and f.is_integer() else f for f in factors]
    return product([math.log(factor) / 2 for factor in per_axis(factors, "factors")])


def batch_norm(scale: Any, variance: Any, *, epsilon: Any) -> Lipschitz:
    """K = max |scale|/√(variance + epsilon), for batch norm with its running statistics.

    With batch statistics, as in training, a row's output depends on other rows and has no such K.

    >>> print(f"{batch_norm([1.0, -3.0], [1.0, 4.0], epsilon=1e-5).value:.2f}")
    1.50
    """
    if scale is None:
        raise ValueError("scale is None: for a layer without a scale, pass 1.")
    scale, variance = on_host(as_real(scale, "scale")), on_host(as_real(variance, "variance"))
    epsilon = as_real(epsilon, "epsilon")
    if variance.ndim != 1 or not variance.size or scale.shape not in ((), variance.shape):
        raise ValueError(
            f"scale and variance need one entry a channel, but have shapes {scale.shape} and "
            f"{variance.shape}. For a layer without a scale, pass 1."
        )
    xp = namespace(variance, epsilon)
    valid = require((variance >= 0) & (epsilon >= 0), "variance and epsilon must be at least 0.")
    spread = xp.where(valid, variance.astype(float) + epsilon, xp.nan)
    require(spread > 0, "variance + epsilon must be above 0.")
    log_spread = _log_of(spread, "variance")
    gains = product([_log_of(abs(scale.astype(float)), "scale"), -log_spread / 2])
    return Lipschitz(log=gains.log.max())


def compose(*parts: Any) -> Lipschitz:
    """K = ∏ K_i for maps applied one after another, each a `Lipschitz` or a number.

    >>> k = compose(6.0, upsampling((2, 2), mode="nearest"), activation("sigmoid"))
    >>> print(f"{k.value:.2f}")
    3.00
    """
    if not parts or any(isinstance(part, list | tuple) for part in parts):
        raise ValueError(
            "compose takes one argument a part: call compose(a, b) or compose(*parts)."
        )
    return product([log_lipschitz(part) for part in jax.tree.map(on_host, parts)])


def product(logs: Sequence[Any]) -> Lipschitz:
    """The product of the factors with these logs, rounded up. Zero times infinity is 0."""
    xp = namespace(*logs)
    scalars = all(isinstance(log, float) for log in logs)
    terms = xp.asarray(logs if scalars else xp.broadcast_arrays(*map(xp.asarray, logs)), float)
    constant = (terms == -xp.inf).any(0) & ~xp.isnan(terms).any(0)
    terms = xp.where(constant[None], 0, terms)
    total = terms.sum(0)
    # The first part covers the sum, and the second its narrowing and the exp that follows.
    slack = (len(logs) + 1) * xp.finfo(total.dtype).eps * abs(terms).sum(0)
    slack += np.finfo(float_dtype()).eps * (2 + abs(total))
    log = xp.where(constant, -xp.inf, total + (slack if xp is np else jax.lax.stop_gradient(slack)))
    return Lipschitz(log=log.astype(float_dtype())[()])


def activation_names(activations: Any, layers: int) -> tuple[str, ...]:
    """One known name a layer."""
    names = activations if isinstance(activations, list | tuple) else [activations] * layers
    if len(names) != layers:
        raise ValueError(
            f"activations has {len(names)} names for {layers} layers: give one name, or one a "
            "layer, with 'identity' for a layer that has none."
        )
    for name in names:
        require_choice(name, "activations", SLOPES)
    return tuple(names)


def log_slopes(activations: Any, layers: int) -> list[float]:
    return [math.log(SLOPES[name]) for name in activation_names(activations, layers)]


def leak_gain(leak: Any, names: Sequence[str]) -> tuple[Any, bool]:
    """log max(1, |leak|) for each leaky layer, and whether they are known to be monotone."""
    if leak is None:
        return 0.0, True
    leaks = on_host(as_real(leak, "leak"))
    require(leaks.size > 0, "leak is empty: give the slope below 0, or None.")
    require("leaky_relu" in names, "leak is given, but no activation is 'leaky_relu'.")
    steepest = _log_of(abs(leaks.astype(float)).max(initial=1), "leak's size")
    return names.count("leaky_relu") * steepest, not is_traced(leaks) and bool((leaks >= 0).all())


def per_axis(sizes: Any, name: str) -> tuple[int, ...]:
    if np.ndim(sizes) != 1 or not len(sizes):
        raise ValueError(f"{name} needs one entry a spatial axis, as in (2, 2), not {sizes!r}.")
    return tuple(require_count(size, f"each of {name}") for size in sizes)


def _log_of(value: Any, name: str, least: int = 0) -> Any:
    """The log of a finite value. Its slope at 0 is taken as 0, so that NaN cannot come of it."""
    value = as_real(value, name).astype(float)
    xp = namespace(value)
    message = f"{name} must be a finite number that is at least {least}."
    valid = require((value >= least) & (value < np.inf), message)
    log = xp.where(value == 0, -xp.inf, xp.log(xp.where(value == 0, 1, value)))
    return xp.where(valid, log, xp.nan)


def _repeated(logs: list[Any], layers: Any, activations: Any) -> Lipschitz:
    """`layers` layers, each with a norm of at most the product of the factors with these logs."""
    count = as_real(layers, "layers").astype(float)
    xp = namespace(count, *logs)
    whole = (count >= 1) & (count < np.inf) & (count == namespace(count).floor(count))
    count = xp.where(require(whole, "layers must be a whole number, at least 1."), count, xp.nan)
    if isinstance(activations, list | tuple):
        slopes = sum(log_slopes(activations, require_count(layers, "layers")))
    else:
        slopes = count * log_slopes(activations, 1)[0]
    return product([*(xp.multiply(*xp.broadcast_arrays(count, log)) for log in logs), slopes])

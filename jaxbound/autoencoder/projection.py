"""The max-norm constraint: projection of each decoder kernel onto a ball."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxbound._checks import as_real, float_dtype, namespace, require, require_choice
from jaxbound.autoencoder.model import Params, decoder_kernels, with_decoder_kernels

# Floors assume that no norm exceeds the limit, so we aim inside it by this many rounding steps.
_MARGIN = 64

_matmul = functools.partial(jnp.matmul, precision="highest")


def _onto_frobenius_ball(kernel: Float[Array, "m n"], limit: Array) -> Float[Array, "m n"]:
    floats = jnp.finfo(kernel.dtype)
    radius = jnp.minimum(limit, floats.max**0.5) * (1 - _MARGIN * floats.eps)  # Optax squares it.
    return optax.projections.projection_l2_ball(kernel, radius)


def _onto_spectral_ball(kernel: Float[Array, "m n"], limit: Array) -> Float[Array, "m n"]:
    """Clip the singular values, found from the smaller Gram matrix, which is faster than an SVD."""
    if kernel.shape[0] < kernel.shape[1]:
        return _onto_spectral_ball(kernel.T, limit).T
    squares, vectors = jnp.linalg.eigh(_matmul(kernel.T, kernel), symmetrize_input=False)
    # Every eigenvalue's error scales with the largest.
    singular = jnp.sqrt(squares + _MARGIN * jnp.finfo(kernel.dtype).eps * squares[-1])
    shrink = jnp.where(singular > limit, limit / singular, 1)
    clipped = _matmul(_matmul(kernel, vectors) * shrink[None, :], vectors.T)
    return jnp.where(singular[-1] <= limit, kernel, clipped)


_PROJECTIONS = {"frobenius": _onto_frobenius_ball, "spectral": _onto_spectral_ball}


def checked_limit(max_norm: Any, norm: str) -> Any:
    """`max_norm` as a float array (NaN if it is traced and not positive), or None."""
    require_choice(norm, "norm", tuple(_PROJECTIONS))
    if max_norm is None:
        return None
    limit = as_real(max_norm, "max_norm").astype(float_dtype())
    message = "max_norm must be one positive number, or None for no constraint."
    require(limit.ndim == 0, message)
    return namespace(limit).where(require(limit > 0, message), limit, jnp.nan)


@functools.partial(jax.jit, static_argnames="norm")
def _project(params: Params, limit: Any, norm: str) -> Params:
    kernels = [
        _PROJECTIONS[norm](kernel, limit.astype(kernel.dtype)) for kernel in decoder_kernels(params)
    ]
    return with_decoder_kernels(
        params, [jnp.where(limit > 0, kernel, jnp.nan) for kernel in kernels]
    )


def project_decoder(params: Params, max_norm: Any, norm: str = "frobenius") -> Params:
    """The nearest parameters at which every decoder kernel has ‖W‖ ≤ max_norm.

    "frobenius" rescales W and "spectral" clips its singular values. With either, a decoder of
    L sigmoid layers has K ≤ (max_norm / 4)^L. A `max_norm` of None changes nothing.

    >>> params = {"params": {"decoder": {"layer_0": {"kernel": jnp.diag(jnp.array([4.0, 3.0]))}}}}
    >>> for norm in ("frobenius", "spectral"):
    ...     print(decoder_kernels(project_decoder(params, 3.5, norm))[0].diagonal().round(2))
    [2.8 2.1]
    [3.5 3. ]
    """
    limit = checked_limit(max_norm, norm)
    return params if limit is None else _project(params, limit, norm)

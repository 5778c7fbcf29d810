"""A spectral norm that never underestimates, for kernels of any scale."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, Inexact

from jaxbound._checks import AnyArray, float_dtype, is_traced, require
from jaxbound._constant import Lipschitz

Scalar = Float[Array, ""]
Square = Inexact[Array, "n n"]

_NOT_FINITE = "A kernel contains NaN or infinity: its training has diverged."
_LARGEST_TO_SQUARE = 160
_LANCZOS_STEPS = 40


def matmul(a: Any, b: Any) -> Any:
    return a @ b if isinstance(a, np.ndarray) else jnp.matmul(a, b, precision="highest")


def _largest(kernel: np.ndarray) -> float:
    largest = max(abs(float(kernel.max())), abs(float(kernel.min())))
    if not largest < np.inf:
        raise ValueError(_NOT_FINITE)
    return largest


def narrowed(kernel: AnyArray) -> tuple[AnyArray, float]:
    """A kernel that fits the working precision, and the log of the factor taken out of it."""
    if isinstance(kernel, jax.Array):
        return kernel, 0.0
    largest = _largest(kernel)
    if largest == 0 or 1e-20 < largest < 1e20:
        return kernel.astype(float_dtype(), copy=False), 0.0
    return (kernel.astype(np.float64) / largest).astype(float_dtype()), float(np.log(largest))


def normalized(kernel: AnyArray) -> tuple[Any, Any]:
    """A kernel with entries of order 1, and the log of its scale. A zero one becomes all ones."""
    kernel = kernel.astype(float)
    if isinstance(kernel, np.ndarray):
        size = _largest(kernel)
        return (kernel / size, math.log(size)) if size else (kernel + 1, -math.inf)
    largest = lax.stop_gradient(abs(kernel).max())
    least = 4 * float(jnp.finfo(kernel.dtype).tiny)
    scale = jnp.clip(largest, least, 1 / least)  # Its reciprocal must be a normal float.
    zero = largest == 0
    return jnp.where(zero, 1, kernel / scale), jnp.where(zero, -jnp.inf, jnp.log(scale))


def checked(certificate: Lipschitz) -> Lipschitz:
    """Raise if concrete kernels gave NaN."""
    if not is_traced(certificate):
        require(~np.isnan(certificate.log), _NOT_FINITE)
    return certificate


def allowance(terms: int, dtype: Any) -> float:
    """The relative error allowed to rounding in products and factorizations of this size."""
    return (terms + 64) * float(jnp.finfo(dtype).eps) / 2


def small_gram(matrix: Inexact[AnyArray, "rows columns"]) -> Any:
    """The smaller of AAᴴ and AᴴA, which have the same largest eigenvalue."""
    adjoint = matrix.conj().T
    return matmul(*((matrix, adjoint) if len(matrix) <= len(adjoint) else (adjoint, matrix)))


def _square_repeatedly(gram: Square) -> tuple[Scalar, Square]:
    """An upper bound on log λmax, and the projector on the leading eigenvectors, with trace 1.

    λmax ≤ trace(G^m)^(1/m), which falls to it as m doubles, whereas power iteration rises to it.
    With B = G^m/trace(G^m), λmax(B) lies between trace(B²) and 1, which tells when to stop.
    """
    trace = jnp.trace(gram).real
    zero = trace == 0
    tolerance = allowance(len(gram), trace.dtype) / 8

    def square(state: tuple) -> tuple:
        log_bound, power, weight, _ = state
        power = matmul(power, power.conj().T)
        shrinkage = jnp.trace(power).real
        step = weight * jnp.log(shrinkage)
        return log_bound + step, power / shrinkage, weight / 2, -step

    trace = jnp.where(zero, 1, trace)
    one = jnp.ones_like(trace)
    start = jnp.log(trace), gram / trace, one / 2, jnp.where(zero, 0, one)
    log_bound, projector, _, _ = lax.while_loop(lambda state: state[3] > tolerance, square, start)
    return jnp.where(zero, -jnp.inf, log_bound), projector


def shifted_cholesky(gram: Square, bound: Scalar) -> Square:
    """The Cholesky factor of bound·I − G. It is NaN unless the bound exceeds every eigenvalue."""
    shifted = bound * jnp.eye(len(gram), dtype=gram.dtype) - gram
    return lax.linalg.cholesky(shifted, symmetrize_input=False)


def _lanczos(gram: Square, start: Inexact[Array, " n"]) -> tuple[Scalar, Inexact[Array, " n"]]:
    """An estimate of λmax and of its eigenvector."""

    def extend(state: tuple, _: None) -> tuple[tuple, tuple]:
        previous, vector, beta = state
        image = matmul(gram, vector) - beta * previous
        alpha = (vector.conj() * image).sum().real
        image -= alpha * vector
        beta = jnp.linalg.norm(image)
        return (vector, image / jnp.maximum(beta, 1e-18), beta), (vector, alpha, beta)

    start /= jnp.linalg.norm(start)
    state = jnp.zeros_like(start), start, jnp.zeros_like(start[0].real)
    _, (basis, alpha, beta) = lax.scan(extend, state, length=_LANCZOS_STEPS)
    upper = jnp.diag(beta[:-1], 1)
    log_top, projector = _square_repeatedly(jnp.diag(alpha) + upper + upper.T)
    return jnp.exp(log_top), matmul(projector[jnp.diag(projector).argmax()], basis)


def _estimate_and_verify(gram: Square) -> tuple[Scalar, Square]:
    """What `_square_repeatedly` gives, for one factorization in place of ten products."""

    def attempt(state: tuple) -> tuple:
        _, _, vector, slack = state
        estimate, vector = _lanczos(gram, vector)
        bound = estimate * (1 + slack)
        return bound, shifted_cholesky(gram, bound), vector, 2 * slack

    def unproven(state: tuple) -> jax.Array:
        bound, factor, _, _ = state
        return jnp.isnan(factor[-1, -1]) & (bound > 0) & (bound < jnp.inf)

    one = jnp.ones_like(gram[0, 0].real)
    vector = jnp.ones_like(gram[0]) * np.random.default_rng(0).standard_normal(len(gram))
    start = one, jnp.full_like(gram, jnp.nan), vector, one * allowance(len(gram), one.dtype) / 4
    bound, factor, vector, _ = lax.while_loop(unproven, attempt, start)
    vector = cho_solve((factor, True), vector * bound)  # Inverse iteration sharpens it.
    vector /= jnp.linalg.norm(vector)
    return jnp.log(bound), jnp.outer(vector, vector.conj())


def _top(gram: Square) -> tuple[Scalar, Square]:
    return (_square_repeatedly if len(gram) <= _LARGEST_TO_SQUARE else _estimate_and_verify)(gram)


def log_top_eigenvalue(gram: Inexact[AnyArray, "n n"]) -> Any:
    """log λmax of a Gram matrix, from above. Its gradient is finite for repeated eigenvalues."""
    if isinstance(gram, np.ndarray):
        return math.log(np.linalg.eigvalsh(gram)[-1])
    return _log_top_eigenvalue(gram)


@jax.custom_jvp
def _log_top_eigenvalue(gram: Square) -> Scalar:
    return _top(gram)[0]


@_log_top_eigenvalue.defjvp
def _log_top_eigenvalue_jvp(primals: tuple, tangents: tuple) -> tuple[Scalar, Scalar]:
    log_top, projector = _top(*primals)
    return log_top, (projector.conj() * tangents[0]).sum().real * jnp.exp(-log_top)

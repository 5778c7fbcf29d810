"""The certificate of a chain of dense layers."""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from jaxbound._checks import as_real, require_choice
from jaxbound._constant import Lipschitz
from jaxbound.lipschitz._factors import activation_names, log_slopes, product
from jaxbound.lipschitz._norms import (
    Square,
    allowance,
    checked,
    log_top_eigenvalue,
    matmul,
    narrowed,
    normalized,
    small_gram,
)


def certify(kernels: Any, activations: Any, *, layout: Any, method: Any = "eclipse") -> Lipschitz:
    """An upper bound on the Lipschitz constant of dense layers x ↦ activation(Wx + b), in order.

    Args:
        kernels: a list of the matrices W, from the code to the output.
        activations: one name, or one a layer, the output layer included: "sigmoid", "tanh",
            "relu", "leaky_relu" (with a leak in [0, 1]) or "identity".
        layout: "in_out" (Flax, Keras) or "out_in" (PyTorch). The wrong one gives a wrong K.
        method: "spectral" is ∏ ‖W‖₂·slope, the cheaper form for a loss. "eclipse" is ECLipsE-Fast
            (Xu and Sivaranjani), which is the lower of the two for all weights.

    >>> kernels = [[[3.0, 0.0]], [[0.0], [8.0]]]  # The second layer reads the unit that is idle.
    >>> for method in ("spectral", "eclipse"):
    ...     print(f"{certify(kernels, 'sigmoid', layout='in_out', method=method).value:.3f}")
    1.500
    1.061
    """
    require_choice(layout, "layout", ("in_out", "out_in"))
    require_choice(method, "method", ("eclipse", "spectral"))
    if not isinstance(kernels, list | tuple) or not kernels:
        raise ValueError("kernels must be a list of matrices, one a layer, from code to output.")
    kernels = [as_real(kernel, f"kernels[{index}]") for index, kernel in enumerate(kernels)]
    _require_chain([kernel.shape for kernel in kernels], layout)
    names = activation_names(activations, len(kernels))
    kernels, log_scales = zip(*map(narrowed, kernels), strict=True)
    return checked(_certify(kernels, sum(log_scales), names, layout, method))


def _require_chain(shapes: list[tuple[int, ...]], layout: str) -> None:
    for index, shape in enumerate(shapes):
        if len(shape) != 2 or 0 in shape:
            raise ValueError(
                f"kernels[{index}] has shape {shape}, but must be a matrix. Leave out biases, and "
                "certify a convolution with lipschitz.convolution."
            )
    sizes = [shape if layout == "in_out" else shape[::-1] for shape in shapes]
    for index, ((_, outputs), (inputs, _)) in enumerate(itertools.pairwise(sizes)):
        if outputs != inputs:
            raise ValueError(
                f"With layout={layout!r}, kernels[{index}] has {outputs} outputs but the next has "
                f"{inputs} inputs: check the layout and the order of the kernels."
            )


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _certify(
    kernels: tuple[Any, ...], log_scale: Any, names: tuple[str, ...], layout: str, method: str
) -> Lipschitz:
    """Follow the ellipsoid {reach @ z : ‖z‖ ≤ 1} that holds a layer's response to a unit step."""
    logs = [log_scale, sum(log_slopes(names, len(names)))]
    before = None
    for kernel, name in zip(kernels, names, strict=True):
        reach, log_size = normalized(kernel.T if layout == "in_out" else kernel)
        if before is not None and method == "eclipse":
            reach = _next_reach(reach, *before)
        gram = small_gram(reach)
        log_square = log_top_eigenvalue(gram) + allowance(sum(reach.shape), reach.dtype)
        logs.append(log_size + log_square / 2)
        before = reach * jnp.exp(-log_square / 2), gram * jnp.exp(-log_square), name
    return product(logs)


def _next_reach(
    kernel: Float[Array, "outputs units"], reach: Float[Array, "units _"], gram: Square, name: str
) -> Float[Array, "outputs _"]:
    """The ellipsoid after an activation and the next kernel, from one inside the unit ball.

    ECLipsE-Fast's step, rescaled: slopes in [0, 1] map the ellipsoid of S = reach·reachᵀ into that
    of (2I − S)⁻¹. Its eigenvalues lie in [1/2, 1], so the step is well conditioned and never
    worse than the unit ball that the spectral product takes.
    """
    units, columns = reach.shape
    if name == "identity":
        # The ellipsoid is kept, and thickened to cover the rounding of a product that cancels.
        thickness = math.sqrt(allowance(0, reach.dtype))
        return jnp.hstack([matmul(kernel, reach), thickness * kernel])
    if 8 * columns <= units:  # Woodbury: (2I − S)⁻¹ = (I + reach·(2I − gram)⁻¹·reachᵀ)/2.
        return jnp.hstack([kernel, _divide(matmul(kernel, reach), gram)]) / math.sqrt(2)
    return _divide(kernel, gram if units <= columns else matmul(reach, reach.T))


def _divide(matrix: Float[Array, "rows n"], gram: Square) -> Float[Array, "rows n"]:
    """A with A·Aᵀ = matrix·(2I − gram)⁻¹·matrixᵀ."""
    factor = jnp.linalg.cholesky(2 * jnp.eye(len(gram)) - gram)
    return solve_triangular(factor, matrix.T, lower=True).T

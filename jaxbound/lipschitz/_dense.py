"""The certificate of a chain of dense layers."""

import itertools
import math
from typing import Any

import jax
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from jaxbound._checks import AnyArray, as_real, is_traced, namespace, require_choice
from jaxbound._constant import Lipschitz
from jaxbound.lipschitz._factors import activation_names, leak_gain, log_slopes, product
from jaxbound.lipschitz._norms import (
    allowance,
    checked,
    log_top_eigenvalue,
    matmul,
    narrowed,
    normalized,
    small_gram,
)

# Up to this many weights NumPy is as fast as compiled code, and there is nothing to compile.
_MOST_ON_HOST = 2**15


def certify(
    kernels: Any, activations: Any, *, layout: Any, method: Any = "eclipse", leak: Any = None
) -> Lipschitz:
    """An upper bound on the Lipschitz constant of dense layers x ↦ activation(Wx + b), in order.

    Args:
        kernels: a list of the matrices W, from the code to the output.
        activations: one name, or one a layer, the output layer included: "sigmoid", "tanh",
            "relu", "leaky_relu" or "identity".
        layout: "in_out" (Flax, Keras) or "out_in" (PyTorch). The wrong one gives a wrong K.
        method: "spectral" is ∏ ‖W‖₂·slope, the cheaper form for a loss. "eclipse" is ECLipsE-Fast
            (Xu and Sivaranjani), which is the lower of the two for all weights.
        leak: the slopes of "leaky_relu" below 0, needed if any may lie outside [0, 1], as a PReLU's
            can. A negative or traced one gives the spectral product.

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
    log_gain, monotone = leak_gain(leak, names)
    method = method if monotone else "spectral"
    if sum(kernel.size for kernel in kernels) <= _MOST_ON_HOST and not is_traced(kernels, leak):
        return _follow(
            tuple(map(np.asarray, kernels)), np.asarray(log_gain)[()], names, layout, method
        )
    kernels, log_scales = zip(*map(narrowed, kernels), strict=True)
    return checked(_compiled(kernels, sum(log_scales) + log_gain, names, layout, method))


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


def _follow(
    kernels: tuple[Any, ...], log_scale: Any, names: tuple[str, ...], layout: str, method: str
) -> Lipschitz:
    """Follow the ellipsoid {reach @ z : ‖z‖ ≤ 1} that holds a layer's response to a unit step."""
    xp = namespace(*kernels)
    logs = [log_scale, sum(log_slopes(names, len(names)))]
    before = None
    for kernel, name in zip(kernels, names, strict=True):
        reach, log_size = normalized(kernel.T if layout == "in_out" else kernel)
        if before is not None and method == "eclipse":
            reach = _next_reach(reach, *before)
        gram = small_gram(reach)
        log_square = log_top_eigenvalue(gram) + allowance(sum(reach.shape), reach.dtype)
        logs.append(log_size + log_square / 2)
        before = reach * xp.exp(-log_square / 2), gram * xp.exp(-log_square), name
    return product(logs)


_compiled = jax.jit(_follow, static_argnums=(2, 3, 4))


def _next_reach(
    kernel: Float[AnyArray, "outputs units"],
    reach: Float[AnyArray, "units _"],
    gram: Float[AnyArray, "n n"],
    name: str,
) -> Float[AnyArray, "outputs _"]:
    """The ellipsoid after an activation and the next kernel, from one inside the unit ball.

    ECLipsE-Fast's step, rescaled: slopes in [0, 1] map the ellipsoid of S = reach·reachᵀ into that
    of (2I − S)⁻¹. Its eigenvalues lie in [1/2, 1], so the step is well conditioned and never
    worse than the unit ball that the spectral product takes.
    """
    xp, (units, columns) = namespace(reach), reach.shape
    if name == "identity":
        # The ellipsoid is kept, and thickened to cover the rounding of a product that cancels.
        thickness = math.sqrt(allowance(0, reach.dtype))
        return xp.hstack([matmul(kernel, reach), thickness * kernel])
    if 8 * columns <= units:  # Woodbury: (2I − S)⁻¹ = (I + reach·(2I − gram)⁻¹·reachᵀ)/2.
        return xp.hstack([kernel, _divide(matmul(kernel, reach), gram)]) / math.sqrt(2)
    return _divide(kernel, gram if units <= columns else matmul(reach, reach.T))


def _divide(
    matrix: Float[AnyArray, "rows n"], gram: Float[AnyArray, "n n"]
) -> Float[AnyArray, "rows n"]:
    """A with A·Aᵀ = matrix·(2I − gram)⁻¹·matrixᵀ."""
    xp = namespace(gram)
    factor = xp.linalg.cholesky(2 * xp.eye(len(gram)) - gram)
    if xp is np:
        return matrix @ np.linalg.inv(factor).T
    return solve_triangular(factor, matrix.T, lower=True).T

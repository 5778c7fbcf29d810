"""Certificates of zero-padded convolutions.

A convolution of stride s reads s phases of its input, and is one of stride 1 on s times the
channels. That is a submatrix of a circular convolution on a padded grid, whose norm is the largest
singular value over the kernel's Fourier frequencies. A transposed convolution is the adjoint of a
strided one, so it has the same norm.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float

from jaxbound._checks import as_real, require_choice, require_count
from jaxbound._constant import Lipschitz
from jaxbound.lipschitz._factors import per_axis, product
from jaxbound.lipschitz._norms import (
    Scalar,
    Square,
    allowance,
    checked,
    log_top_eigenvalue,
    matmul,
    narrowed,
    normalized,
    shifted_cholesky,
    small_gram,
)

# Where each library keeps the channels of the coarse side (a convolution's output, or a transposed
# one's input) and of the fine side, for plain and for transposed convolutions.
_CHANNEL_AXES = {
    "flax": {False: (-1, -2), True: (-2, -1)},
    "keras": {False: (-1, -2), True: (-1, -2)},
    "pytorch": {False: (0, 1), True: (0, 1)},
}
_ENTRIES_AT_ONCE = 2**15


def convolution(
    kernel: Any,
    input_shape: Any,
    *,
    layout: Any,
    padding_mode: Any,
    stride: Any = 1,
    dilation: Any = 1,
    groups: Any = 1,
) -> Lipschitz:
    """An upper bound on the norm of a convolution, without its activation.

    Args:
        kernel: (*taps, in, out) for layout "flax" or "keras", (out, in, *taps) for "pytorch".
        input_shape: the spatial size of the input, such as (14, 14).
        padding_mode: "zeros", which covers any amount of padding, none included. Reflect, edge
            and circular padding can give a larger norm, and are refused.
        stride, dilation: one number, or one a spatial axis.

    A 3×3 box filter has a reshaped kernel of norm 3, but multiplies a constant image by 9:

    >>> box = np.ones((3, 3, 1, 1))
    >>> print(f"{convolution(box, (28, 28), layout='flax', padding_mode='zeros').value:.2f}")
    9.00
    """
    return _certificate(kernel, input_shape, layout, padding_mode, stride, dilation, groups, False)


def transposed_convolution(
    kernel: Any,
    input_shape: Any,
    *,
    layout: Any,
    padding_mode: Any,
    stride: Any,
    dilation: Any = 1,
    groups: Any = 1,
) -> Lipschitz:
    """An upper bound on the norm of a transposed convolution. See `convolution`.

    The kernel is (*taps, in, out) for layout "flax", (*taps, out, in) for "keras" (and for Flax
    with `transpose_kernel=True`), and (in, out, *taps) for "pytorch".

    >>> copy = np.ones((1, 1, 2, 2))  # Each pixel becomes four.
    >>> k = transposed_convolution(copy, (7, 7), layout="pytorch", padding_mode="zeros", stride=2)
    >>> print(f"{k.value:.2f}")
    2.00
    """
    return _certificate(kernel, input_shape, layout, padding_mode, stride, dilation, groups, True)


def _certificate(
    kernel: Any,
    input_shape: Any,
    layout: Any,
    padding_mode: Any,
    stride: Any,
    dilation: Any,
    groups: Any,
    transposed: bool,
) -> Lipschitz:
    require_choice(layout, "layout", _CHANNEL_AXES)
    if padding_mode != "zeros":
        raise ValueError(
            f"padding_mode must be 'zeros' (any amount, or none), not {padding_mode!r}: reflect, "
            "edge and circular padding are not covered."
        )
    kernel, sizes = as_real(kernel, "kernel"), per_axis(input_shape, "input_shape")
    if kernel.ndim != len(sizes) + 2 or not kernel.size:
        raise ValueError(
            f"kernel has shape {kernel.shape}, but needs two channel axes and one for each of "
            f"input_shape {sizes}. Leave the batch and the channels out of input_shape."
        )
    strides, dilations = _one_each(stride, "stride", sizes), _one_each(dilation, "dilation", sizes)
    channel_axes = _CHANNEL_AXES[layout][transposed]
    channels = kernel.shape[channel_axes[0]]
    if channels % require_count(groups, "groups"):
        raise ValueError(f"groups={groups} does not divide the kernel's {channels} channels.")
    if not transposed:  # The most blocks of one stride that the input can touch.
        sizes = tuple(-(-(n - 1) // s) + 1 for n, s in zip(sizes, strides, strict=True))
    kernel, log_scale = narrowed(kernel)
    return checked(_norm(kernel, log_scale, channel_axes, sizes, strides, dilations, int(groups)))


def _one_each(value: Any, name: str, sizes: tuple[int, ...]) -> tuple[int, ...]:
    values = per_axis(value if np.ndim(value) else [value] * len(sizes), name)
    if len(values) != len(sizes):
        raise ValueError(f"{name} must be one number, or one for each of {len(sizes)} axes.")
    return values


def _axis_transform(taps: int, size: int, stride: int, dilation: int, half: bool) -> np.ndarray:
    """What each tap adds to each phase at each frequency: (frequencies, phases, taps)."""
    shift, phase = np.divmod(np.arange(taps) * dilation, stride)
    grid = size + shift[-1]
    frequencies = np.arange(grid // 2 + 1 if half else grid)
    waves = np.exp(2j * np.pi * (np.outer(frequencies, shift) % grid) / grid)
    return waves[:, None] * (np.unique(phase)[:, None] == phase)


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5, 6))
def _norm(
    kernel: jax.Array,
    log_scale: Any,
    channel_axes: tuple[int, int],
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    groups: int,
) -> Lipschitz:
    kernel, log_size = normalized(jnp.moveaxis(kernel, channel_axes, (0, 1)))
    coarse, fine, *taps = kernel.shape
    # A real kernel's spectrum is symmetric, so one axis needs only half of its frequencies.
    halves = [True] + [False] * (len(taps) - 1)
    transforms = [
        jnp.asarray(_axis_transform(*axis))
        for axis in zip(taps, sizes, strides, dilations, halves, strict=True)
    ]
    counts = (groups, *map(len, transforms))
    blocks = kernel.reshape(groups, coarse // groups, fine, -1)

    def gram(blocks: Float[Array, "groups coarse fine taps"], index: jax.Array) -> Square:
        group, *frequency = jnp.unravel_index(index, counts)
        waves: Complex[Array, "phases taps"] = functools.reduce(
            jnp.kron, (each[at] for each, at in zip(transforms, frequency, strict=True))
        )
        block = blocks[group] if groups > 1 else blocks[0]
        parts = (matmul(block, part.T) for part in (waves.real, waves.imag))
        return small_gram(lax.complex(*parts).reshape(len(block), -1))

    slack = allowance(coarse + fine * math.prod(strides) + math.prod(taps), kernel.dtype)
    at_once = max(1, _ENTRIES_AT_ONCE // blocks[0, :, :, 0].size)
    fixed_gram = functools.partial(gram, lax.stop_gradient(blocks))
    loudest = _loudest(fixed_gram, math.prod(counts), at_once, slack)
    # Only that frequency has a gradient, so only it is kept for the backward pass.
    return product([log_scale, log_size, log_top_eigenvalue(gram(blocks, loudest)) / 2 + slack])


def _loudest(gram: Callable[..., Square], count: int, at_once: int, slack: float) -> jax.Array:
    """The index of the Gram matrix whose λmax is greatest, to within a factor of 1 + slack.

    Most are dismissed by a Cholesky factorization. Among those that are not, the one with the
    greatest Frobenius norm has its eigenvalue computed and sets a new record.
    """

    def scan_batch(record: tuple, indices: jax.Array) -> tuple[tuple, None]:
        grams = jax.vmap(gram)(indices)
        promise = jnp.linalg.norm(grams, axis=(1, 2))

        def louder(top: Scalar) -> jax.Array:
            factors = jax.vmap(shifted_cholesky, (0, None))(grams, top * (1 + slack))
            return jnp.isnan(factors[:, -1, -1]) & (promise > top)

        def challenge(state: tuple) -> tuple:
            (top, index), rivals = state
            rival = jnp.where(rivals, promise, -1).argmax()
            found = jnp.exp(log_top_eigenvalue(grams[rival]))
            record = jnp.maximum(found, top), jnp.where(found > top, indices[rival], index)
            return record, rivals.at[rival].set(False) & louder(record[0])

        state = record, louder(record[0])
        return lax.while_loop(lambda state: state[1].any(), challenge, state)[0], None

    # In a shuffled order few records are set.
    batches = -(-count // at_once)
    shuffled = np.random.default_rng(0).permutation(count)
    order = jnp.asarray(np.resize(shuffled, (batches, -(-count // batches))))
    return lax.scan(scan_batch, (jnp.zeros(()), order[0, 0]), order)[0][1]

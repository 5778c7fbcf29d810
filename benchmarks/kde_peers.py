"""The paper's KDE entropy (diagonal, Silverman's rule), as other tools would compute it.

The blocked versions fold the rows' norms out of the tile and work in place where they can.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np


def scaled(x, std):
    """Rows in units of the bandwidth, and the log of the kernel's integral."""
    rows, dim = x.shape
    factor = (4 / (dim + 2) / rows) ** (1 / (dim + 4))
    log_norm = dim * math.log(factor * math.sqrt(2 * math.pi))
    return (x - x.mean(0)) / (factor * std), log_norm


def blocked_numpy(x, leave_one_out, block):
    std = x.std(0, ddof=1)
    z, log_norm = scaled(x, std)
    half_norms = np.einsum("ij,ij->i", z, z) / 2
    tile, total = np.empty((block, len(z)), z.dtype), 0.0
    for start in range(0, len(z), block):
        rows = z[start : start + block]
        logits = np.matmul(rows, z.T, out=tile[: len(rows)])
        logits -= half_norms
        if leave_one_out:
            np.fill_diagonal(logits[:, start:], -np.inf)
        top = logits.max(1)
        logits -= top[:, None]
        # Denormal results would slow the exponential many times over.
        np.exp(np.maximum(logits, -80, out=logits), out=logits)
        total += float((np.log(logits.sum(1)) + top - half_norms[start : start + block]).sum())
    return math.log(len(z) - leave_one_out) - total / len(z) + log_norm + np.log(std).sum()


def torch_block(rows, z, half_norms, own):
    """Log sums for some rows. `own` is their numbers if they leave themselves out, or None."""
    import torch

    logits = torch.addmm(half_norms, rows, z.T, beta=-1)
    if own is not None:
        logits.scatter_(1, own[:, None], -math.inf)
    top = logits.amax(1, keepdim=True)
    return logits.sub_(top).clamp_(min=-80).exp_().sum(1).log() + top[:, 0]


def blocked_torch(x, leave_one_out, block, kernel=torch_block):
    import torch

    x = torch.as_tensor(x)
    std = x.std(0)
    z, log_norm = scaled(x, std)
    half_norms, numbers = (z * z).sum(1) / 2, torch.arange(len(z), device=z.device)
    sums = [
        kernel(rows, z, half_norms, own if leave_one_out else None)
        for rows, own in zip(z.split(block), numbers.split(block), strict=True)
    ]
    mean = (torch.cat(sums) - half_norms).mean()
    return math.log(len(z) - leave_one_out) + log_norm + float(std.log().sum() - mean)


def keops(x, leave_one_out):
    from pykeops.numpy import LazyTensor

    std = x.std(0, ddof=1)
    z, log_norm = scaled(x, std)
    logits = -0.5 * LazyTensor(z[:, None]).sqdist(LazyTensor(z[None]))
    if leave_one_out:
        numbers = np.arange(len(z), dtype=z.dtype)[:, None]
        gap = LazyTensor(numbers[:, None]) - LazyTensor(numbers[None])
        logits = logits - 1e9 * (0.5 - gap.abs()).step()
    return (
        math.log(len(z) - leave_one_out) - logits.logsumexp(1).mean() + log_norm + np.log(std).sum()
    )


@functools.partial(jax.jit, static_argnums=1)
def blocked_jax(x, block):
    std = x.std(0, ddof=1)
    z, log_norm = scaled(x, std)
    half_norms = (z * z).sum(1) / 2
    sums = jax.lax.map(lambda row: jax.nn.logsumexp(z @ row - half_norms), z, batch_size=block)
    return math.log(len(z)) - (sums - half_norms).mean() + log_norm + jnp.log(std).sum()


def scikit_learn(x):
    from sklearn.neighbors import KernelDensity

    std = x.std(0, ddof=1)
    z, log_norm = scaled(x, std)
    log_norm -= x.shape[1] * math.log(2 * math.pi) / 2
    return log_norm + np.log(std).sum() - KernelDensity().fit(z).score(z) / len(z)


@jax.jit
def jax_scipy(x):
    """It has only the full covariance, so its value differs."""
    return -jax.scipy.stats.gaussian_kde(x.T, "silverman").logpdf(x.T).mean()

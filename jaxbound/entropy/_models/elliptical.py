"""Gaussians with a shrunk covariance, and densities that depend on an ellipsoidal radius alone."""

import math

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special

from jaxbound.entropy._models.marginal import Line, Table, gaussianize, log_normal

Parts = Int[np.ndarray, " fitted"]
Square = Float[np.ndarray, "dim dim"]


def shrunk_whitening(centred: Float[np.ndarray, "fitted dim"], part: Parts) -> Square:
    """A matrix W for which new rows of `centred @ W` have about the identity as covariance.

    The sample's eigenvalues are too spread out. Each is replaced by the variance that the
    eigenvector of its rank has on other rows, smoothed so that they stay in order.
    """
    spread = np.sqrt(np.mean(centred**2, axis=0))
    pieces = [centred[part % 4 == index] / spread for index in np.unique(part % 4)]
    scatters = [piece.T @ piece for piece in pieces]
    total, variances = sum(scatters), 0
    for scatter in scatters:
        axes = np.linalg.eigh(total - scatter)[1]
        variances += np.sum(axes * (scatter @ axes), axis=0) / len(centred)
    variances = optimize.isotonic_regression(variances).x.clip(1e-15)
    return np.linalg.eigh(total)[1] / np.sqrt(variances) / spread[:, None]


def gaussian(x: Table, part: Parts) -> Line:
    """The log density of a Gaussian."""
    centred = x - x[: len(part)].mean(0)
    whitening = shrunk_whitening(centred[: len(part)], part)
    return log_normal(centred @ whitening).sum(1) + np.linalg.slogdet(whitening)[1]


def radial(x: Table, part: Parts) -> Line:
    """The log density of a law that is uniform on each ellipsoid, with any law for the radius."""
    rows, dim = x[: len(part)], x.shape[1]
    weights = np.ones(len(rows))
    for _ in range(min(10, 1 + 1000 // dim)):
        centre = weights @ rows / weights.sum()
        whitening = shrunk_whitening((rows - centre) * np.sqrt(weights)[:, None], part)
        squares = np.sum(((x - centre) @ whitening) ** 2, axis=1).clip(1e-300)
        previous, weights = weights, _student_weights(squares[: len(rows)], dim)
        if np.std(np.log(weights / previous)) < 0.03:
            break
    log_radius = np.log(squares) / 2
    log_sphere = math.log(2) + dim / 2 * math.log(math.pi) - math.lgamma(dim / 2)
    log_law = gaussianize(log_radius[:, None], len(rows))[1][:, 0]
    return log_law - dim * log_radius - log_sphere + np.linalg.slogdet(whitening)[1]


def _student_weights(
    squares: Float[np.ndarray, " fitted"], dim: int
) -> Float[np.ndarray, " fitted"]:
    """The weights of the Student-t whose log radius has this variance: even if tails are light."""
    excess = max(np.log(squares).var() - special.polygamma(1, dim / 2), 1e-9)
    degrees = 2 / excess + min(1, 2 / np.sqrt(excess))
    return (degrees + dim) / (degrees + dim * squares / np.median(squares))

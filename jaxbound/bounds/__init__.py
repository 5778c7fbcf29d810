"""Floors on an autoencoder's error as functions of (d, l, K, h), and their inverses.

The data has dimension d (`dim`) and differential entropy h (`entropy`, in nats). The code lies in
[0,1]^l (`latent`) and the decoder is K-Lipschitz (`lipschitz`, a number or a `Lipschitz`). Errors
are squared and summed over the d coordinates. All arguments broadcast, and every function works
under `jit`, `vmap` and `grad` and follows a sharded input.
"""

from jaxbound.bounds._bound import Bound
from jaxbound.bounds._inequalities import estimation_error_bound, fano_bound
from jaxbound.bounds._inverses import least_latent, least_lipschitz
from jaxbound.bounds._noise import (
    in_practical_regime,
    noise_bound,
    noise_objective,
    noise_objective_at_log,
)
from jaxbound.bounds._tube import tube_bound

__all__ = [
    "Bound",
    "estimation_error_bound",
    "fano_bound",
    "in_practical_regime",
    "least_latent",
    "least_lipschitz",
    "noise_bound",
    "noise_objective",
    "noise_objective_at_log",
    "tube_bound",
]

"""Upper bounds on a decoder's Lipschitz constant K, from its architecture or from its weights.

Every function returns a `Lipschitz`, rounded up, and works under `jit`, `vmap` and `grad`. Biases
never matter. `compose` joins the certificates of layers that follow one another.
"""

from jaxbound.lipschitz._convolution import convolution, transposed_convolution
from jaxbound.lipschitz._dense import certify
from jaxbound.lipschitz._factors import (
    activation,
    batch_norm,
    bounded_weights,
    compose,
    max_norm,
    upsampling,
)

__all__ = [
    "activation",
    "batch_norm",
    "bounded_weights",
    "certify",
    "compose",
    "convolution",
    "max_norm",
    "transposed_convolution",
    "upsampling",
]

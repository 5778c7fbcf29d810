"""Certificates. Sizes are a decoder's widths, a kernel's channels, or the values swept."""

import itertools
from functools import partial

import jax
import numpy as np
import torch

from benchmarks.everywhere.case import COUNTS, RNG, Case, between
from benchmarks.lipschitz import eclipse, fourier, spectral
from jaxbound import lipschitz

WIDTHS = (3, 37, 91), (23, 301, 617), (73, 951, 1951)
CHANNELS = (1, 7), (23, 41), (73, 129)


def on_lapack(peer):
    return {
        "NumPy": partial(peer, np),
        "PyTorch": lambda arrays: peer(torch, jax.tree.map(torch.from_numpy, arrays)),
    }


def kernels(widths):
    return [RNG.standard_normal(shape, np.float32) for shape in itertools.pairwise(widths)]


def certify(method, kernels):
    return np.exp(lipschitz.certify(kernels, "sigmoid", layout="in_out", method=method).log)


def filters(channels):
    return RNG.standard_normal((*channels, 3, 3), np.float32)


def norm(function, stride, kernel):
    options = {"layout": "pytorch", "padding_mode": "zeros", "stride": stride}
    return np.exp(function(kernel, (27, 27), **options).log)


def cases():
    for peer in (eclipse, spectral):
        name = peer.__name__
        yield Case(f"`certify`, {name}", WIDTHS, kernels, partial(certify, name), on_lapack(peer))
    plain, peers = partial(norm, lipschitz.convolution, 1), on_lapack(partial(fourier, side=27))
    yield Case("`convolution`", CHANNELS, filters, plain, peers)
    transposed = partial(norm, lipschitz.transposed_convolution, 2)
    yield Case("`transposed_convolution`", CHANNELS, filters, transposed)
    for name, function in {
        "max_norm": lambda limit: lipschitz.max_norm(limit, 3, "sigmoid"),
        "bounded_weights": partial(lipschitz.bounded_weights, 617, 3, "sigmoid"),
        "batch_norm": lambda values: lipschitz.batch_norm(values, values, epsilon=1e-5),
        "activation": lambda leaks: lipschitz.activation("leaky_relu", leak=leaks),
        "compose": lambda k: lipschitz.compose(k, 2.0),
    }.items():
        yield Case(f"`{name}`", COUNTS, between(0.1, 10), function)
    yield Case("`upsampling`", [(3, 3)], tuple, partial(lipschitz.upsampling, mode="nearest"))

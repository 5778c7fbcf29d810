"""Data whose generator is itself a decoder with a known Lipschitz constant.

The generator's error on its own rows can be reached, so no floor on those rows may exceed it.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxbound.floors._coverings import CENTRES, Quantizers, certified_floor
from jaxbound.floors._quantizer import sample_levels
from jaxbound.pairwise.layout import Layout

FAMILIES = ("linear", "sinusoidal", "folded", "spiral", "clustered", "corners")


class Case(NamedTuple):
    x: np.ndarray
    latent: int
    lipschitz: float
    error: float


def generate(seed, rows, dim):
    rng = np.random.default_rng(seed)
    family = FAMILIES[seed % len(FAMILIES)]
    latent = int(rng.integers(1, min(dim // 2, 4) + 1))
    codes, lipschitz = rng.random((rows, latent)), 10 ** rng.uniform(-1, 2)
    pitch = rng.uniform(2, 40)
    if family == "clustered":
        codes = rng.random((5, latent))[rng.integers(5, size=rows)]
    elif family == "corners":
        codes = codes.round()
    # Each of these is 1-Lipschitz in the code.
    if family == "sinusoidal":
        shape = np.hstack([np.sin(pitch * codes), np.cos(pitch * codes)]) / pitch
    elif family == "spiral":
        turns = np.hstack([codes * np.sin(pitch * codes), codes * np.cos(pitch * codes)])
        shape = turns / np.hypot(1, pitch)
    elif family == "folded":
        shape = abs(pitch * codes % 2 - 1) / pitch
    else:
        shape = codes
    frame = np.linalg.qr(rng.normal(size=(dim, dim)))[0][: shape.shape[1]]
    size = rng.choice([0, 1e-3, 0.03, 0.3, 3, 30]) * lipschitz / dim**0.5
    noise = size * (
        rng.standard_t(2.2, (rows, dim)) if rng.random() < 0.25 else rng.normal(size=(rows, dim))
    )
    x = lipschitz * shape @ frame + noise + rng.choice([0, 1e4]) * rng.normal(size=dim)
    return Case(x, latent, lipschitz, (noise**2).sum(1).mean())


def least_costs(x):
    """Lower bounds on the rows' own M-means costs, at CENTRES, with no statistical margin."""
    rows, exponent, levels = sample_levels(x, Layout())[0]
    costs = np.zeros(len(CENTRES))
    for each in levels:
        worth = (each.values * each.counts).sum(1)
        costs = np.maximum(costs, ((worth[None] - np.outer(CENTRES, each.prices)) / rows).max(1))
    costs = np.ldexp(costs, 2 * exponent)
    costs[0] = max(costs[0], x.var(0).sum())
    return costs


_floor = jax.jit(certified_floor)


def floor_of(costs, latent, lipschitz):
    return float(_floor(Quantizers.of(costs, 0.0), float(latent), np.log(lipschitz)))


def floor_on_rows(x, latent, lipschitz):
    """The floor for these very rows: the certified floor without its step to the distribution."""
    return floor_of(least_costs(x), latent, lipschitz)

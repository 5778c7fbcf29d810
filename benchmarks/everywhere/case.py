"""What one row of the table times, and the inputs that several parts share."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy import special

RNG, KEY = np.random.default_rng(8), jax.random.key(8)

# Each is a small, a usual and a ten-times-usual size.
COUNTS = (31, 3001, 30_011)
TALL = ((211, 37), (3001, 37), (30_011, 37))
ONE_COLUMN = ((211, 1), (3001, 1), (30_011, 1))
WIDE = ((151, 617), (601, 3001), (1901, 9497))


class Case(NamedTuple):
    function: str
    sizes: tuple
    draw: Callable  # Gives a new input of a size each time.
    ours: Callable
    peers: dict = {}  # noqa: RUF012
    same: bool = True  # Whether the peers compute the same figure, which is then checked.


def rows(shape):
    """Skewed, dependent float64 rows in [0,1]."""
    z = RNG.normal(size=shape)
    return special.expit(z + np.roll(z, 1, axis=1) ** 2 / 2 - 1)


def between(low, high):
    """A source of values that are spread evenly in the log."""
    return lambda count: np.exp(RNG.uniform(np.log(low), np.log(high), count))


def new_key():
    return jax.random.key(RNG.integers(2**31))

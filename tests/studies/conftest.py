"""One small data set for all the studies, so that they share compiled programs."""

import numpy as np
import pytest

import jaxbound as jb


@pytest.fixture(scope="package")
def cube():
    """16 training rows and 400 others, uniform on [0,1]^24, whose entropy is 0."""
    return np.split(np.random.default_rng(0).random((416, 24), np.float32), [16])


@pytest.fixture(scope="package")
def survey(cube):
    return jb.survey(cube[0], entropy=0.0)

"""Pictures of results. Each function draws on `ax`, or on a new axis, and returns that axis.

Certified floors are solid lines. Floors that are conditional on an entropy are dashed.
"""

from jaxbound.plot._bounds import noise_objective, sweep
from jaxbound.plot._canvas import check_path, save
from jaxbound.plot._floors import floors, least_lipschitz
from jaxbound.plot._potential import density, trajectory
from jaxbound.plot._training import training

__all__ = [
    "check_path",
    "density",
    "floors",
    "least_lipschitz",
    "noise_objective",
    "save",
    "sweep",
    "training",
    "trajectory",
]

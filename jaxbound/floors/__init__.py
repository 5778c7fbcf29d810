"""From data to a survey, and from a survey to floors on an autoencoder's error."""

from jaxbound.floors._floor import Floor, Reason, least_lipschitz, mse_floor
from jaxbound.floors._survey import Survey, survey

__all__ = ["Floor", "Reason", "Survey", "least_lipschitz", "mse_floor", "survey"]

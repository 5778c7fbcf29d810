"""What floors are for: noticing overfitting without a validation set, and pruning a search."""

from jaxbound.studies.alarm import Comparison, compare_to_floor
from jaxbound.studies.overfitting import Detection, Verdict, detect_overfitting
from jaxbound.studies.probe import Probe, probe_overfitting
from jaxbound.studies.search import Search, Trial, search_latent

__all__ = [
    "Comparison",
    "Detection",
    "Probe",
    "Search",
    "Trial",
    "Verdict",
    "compare_to_floor",
    "detect_overfitting",
    "probe_overfitting",
    "search_latent",
]

"""One fold's trial of the models, which share the work that they have in common."""

import dataclasses
from functools import cached_property

import numpy as np

from jaxbound.entropy._models import elliptical, mixture
from jaxbound.entropy._models.autoregressive import autoregressive
from jaxbound.entropy._models.components import unmixing
from jaxbound.entropy._models.marginal import gaussianize, log_normal

_ROTATION_WORK = 2e8  # Rows × dim².
_MOST_ORDERED_COLUMNS = 128


@dataclasses.dataclass
class Trial:
    """Rows, of which the first `len(part)` are for fitting and the rest are held out.

    `part` deals the former into up to eight parts, with which a model tunes itself. Each model is a
    property that gives every row's log density, or None where it does not apply.
    """

    rng: np.random.Generator
    x: np.ndarray
    part: np.ndarray

    @cached_property
    def gaussian(self) -> np.ndarray:
        return elliptical.gaussian(self.x, self.part)

    @cached_property
    def marginals(self) -> np.ndarray:
        return self._gaussianized[1].sum(1)

    @cached_property
    def copula(self) -> np.ndarray | None:
        if self.x.shape[1] == 1:
            return None
        normal = self._gaussianized[0]
        return self.marginals + elliptical.gaussian(normal, self.part) - log_normal(normal).sum(1)

    @cached_property
    def radial(self) -> np.ndarray | None:
        return elliptical.radial(self.x, self.part) if self.x.shape[1] > 1 else None

    @cached_property
    def components(self) -> np.ndarray | None:
        if self._rotated is None:
            return None
        rotated, log_volume = self._rotated
        return rotated.marginals + log_volume

    @cached_property
    def knife(self) -> np.ndarray:
        return self.mixture.log_density

    @cached_property
    def clusters(self) -> np.ndarray | None:
        """On each large island of the mixture, the best of the simple models.

        Each is cut off at its island's border, which loses mass and so errs upward.
        """
        island, fitted = self.mixture.island, len(self.part)
        counts = np.bincount(island[:fitted])
        large = np.flatnonzero(counts >= 200 + 10 * self.x.shape[1])
        if len(counts) == 1 or not 0 < len(large) <= 32:
            return None
        log_density = self.knife.copy()
        for label in large:
            members = np.flatnonzero(island == label)
            local = Trial(self.rng, self.x[members], self.part[members[: counts[label]]])
            if len(np.unique(local.part % 4)) > 2 and local.part.min() == 0:
                log_density[members] = local._best_simple() + np.log(counts[label] / fitted)
        return log_density

    @cached_property
    def autoregressive(self) -> np.ndarray | None:
        if self._rotation_helps and self.rotated_autoregressive is None:
            return None  # The components are independent already.
        return self._networks()

    @cached_property
    def ordered_autoregressive(self) -> np.ndarray | None:
        """Pairs of columns do not always show which are causes, and the user's order often does."""
        reordered, rotated = self.autoregressive, self.rotated_autoregressive
        if reordered is None or self.x.shape[1] > _MOST_ORDERED_COLUMNS:
            return None
        if (
            rotated is not None
            and np.mean((rotated - reordered)[: len(self.part)]) > 0.1 * self.x.shape[1]
        ):
            return None  # The columns are mixtures, and their order means nothing.
        return self._networks(reorder=False)

    @cached_property
    def rotated_autoregressive(self) -> np.ndarray | None:
        if self._rotated is None or not self._rotation_helps:
            return None
        rotated, log_volume = self._rotated
        log_density = rotated._networks()
        return None if log_density is None else log_density + log_volume

    @cached_property
    def mixture(self) -> mixture.Mixture:
        return mixture.fit(self.rng, self.x, self.part)

    @cached_property
    def _gaussianized(self) -> tuple[np.ndarray, np.ndarray]:
        return gaussianize(self.x, len(self.part))

    @cached_property
    def _rotated(self) -> tuple["Trial", float] | None:
        fitted, dim = len(self.part), self.x.shape[1]
        rows = self.rng.permutation(fitted)[: min(50_000, int(_ROTATION_WORK / dim**2))]
        if dim == 1 or len(rows) < 20 * dim:
            return None
        centred = self.x - np.median(self.x[rows], axis=0)
        basis = unmixing(self.rng, centred[rows])
        return Trial(self.rng, centred @ basis, self.part), np.linalg.slogdet(basis)[1]

    @property
    def _rotation_helps(self) -> bool:
        if self.components is None or self.copula is None:
            return False
        fitted = len(self.part)
        gain = np.mean((self.components - self.copula)[:fitted])
        return bool(gain > 0.05 + 2 * self.x.shape[1] ** 2 / fitted)

    def _networks(self, *, reorder: bool = True) -> np.ndarray | None:
        return autoregressive(self.rng, self.x, self.part, *self._gaussianized, reorder=reorder)

    def _best_simple(self) -> np.ndarray:
        learn, check = np.flatnonzero(self.part != 0), np.flatnonzero(self.part == 0)
        inner = Trial(self.rng, self.x[np.concatenate([learn, check])], self.part[learn])
        fits = {name: getattr(inner, name) for name in SIMPLE}
        scores = {name: fit[len(learn) :].mean() for name, fit in fits.items() if fit is not None}
        return getattr(self, max(scores, key=scores.__getitem__))


# In order of preference when held-out rows cannot tell them apart.
SIMPLE = ("gaussian", "marginals", "radial", "copula", "components")
FLEXIBLE = (
    "knife",
    "clusters",
    "autoregressive",
    "ordered_autoregressive",
    "rotated_autoregressive",
)

"""KNIFE: the surprise of held-out rows under a learned Gaussian mixture."""

from typing import Any

from jaxbound._checks import require, require_count
from jaxbound._estimate import Estimate
from jaxbound._folds import generator
from jaxbound._loop import with_progress
from jaxbound.entropy._models import mixture
from jaxbound.entropy._screening import SPIKE, screen
from jaxbound.entropy._validation import FOLDS, Validation, average, surprises

_ENOUGH_HELD_OUT = 5000


def knife(
    x: Any, *, components: Any = None, step: Any = None, groups: Any = None, key: Any = None
) -> Estimate:
    """-mean log Σ_k w_k N(x; μ_k, Σ_k) on rows that the mixture was not fitted to.

    In expectation it lies above the entropy. The weights, means and full covariances are fitted by
    EM. Unless `components` is given, some of the first fold's training rows choose their number.
    The other arguments are those of `estimate`.

    >>> import numpy as np
    >>> x = np.random.default_rng(0).normal(size=(2000, 1)) + 20 * (np.arange(2000) % 2)[:, None]
    >>> round(knife(x).value, 1)  # The truth is log 2 + ½ log 2πe = 2.11.
    2.1
    """
    rng = generator(key)
    data = screen(rng, x, step, groups)
    if components is not None:
        components = require_count(components, "components")
        require(
            2 * components <= len(data.rows),
            f"{components} components need at least twice as many rows: ask for fewer.",
        )
    validation, held = Validation.of(rng, data.rows, data.groups), []
    rounds = min(FOLDS, -(-FOLDS * _ENOUGH_HELD_OUT // len(data.rows)))
    for index in with_progress(range(rounds), "Fitting mixtures"):
        round_ = validation.round(index)
        fitted = mixture.fit(rng, round_.trial.x, round_.trial.part, components)
        require(not fitted.has_spike, SPIKE)
        components = components or fitted.components  # Trying every size is most of the work.
        held.append(surprises(round_, fitted.log_density)[1])
    value, stderr = average(held)
    return Estimate(value, stderr, int(data.mask.sum()), data.mask, step=data.step, method="knife")

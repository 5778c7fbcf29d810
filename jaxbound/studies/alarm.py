"""The comparison of a training error with a floor, for any training loop."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxbound._checks import as_real, float_dtype, require
from jaxbound._summary import summary
from jaxbound.floors import mse_floor
from jaxbound.floors._survey import require_survey

# A floor below this share of the training error is too far off for silence to mean anything.
NEGLIGIBLE = 0.01

# Rows cannot be fitted better than their own certified floor, and another sample of about their
# number gives about that floor. So a certified alarm needs a survey of many more rows.
_SURVEYED_PER_TRAINED = 2

# With this many rows, a variance this many times below the survey's certified one is no accident.
_ROWS_TO_COMPARE, _VARIANCE_RATIO = 16, 2.5


@struct.dataclass
class Comparison:
    """A training error set against a floor on the error over the distribution.

    Attributes:
        floor: that floor.
        certified: the part of it that assumes no entropy.
        alarm: whether the training error is below it.
        gap: the floor minus the training error, or 0: the least that the generalization gap is.
        can_alarm: false where silence says nothing, since the floor is under 1% of the training
            error, or is certified from fewer than twice as many rows as are trained on.
        conditional: whether the alarm rests on the survey's entropy.
    """

    floor: Any
    certified: Any
    alarm: Any
    gap: Any
    can_alarm: Any
    conditional: Any

    def __repr__(self) -> str:
        return summary("Comparison", vars(self))


def compare_to_floor(
    survey: Any, train_mse: Any, latent: Any, lipschitz: Any, *, code: Any, train_rows: Any = None
) -> Comparison:
    """Raise the alarm where train_mse < floor ≤ true error. It broadcasts, and works under `jit`.

    Args:
        survey: from `jb.survey`.
        train_mse: the error on all the training rows at fixed parameters, summed over features.
            `MSELoss` gives this divided by the number of features, which would be a false alarm.
        latent: the size of the code.
        lipschitz: a certificate for the decoder at those same parameters.
        code: the code's range, as for `jb.mse_floor`.
        train_rows: how many training rows there are; by default, as many as were surveyed.
            It affects only `can_alarm`.

    >>> import jaxbound as jb
    >>> x = jb.datasets.uniform_cube(100).sample(jax.random.key(0), 50)
    >>> found = compare_to_floor(jb.survey(x, entropy=0.0), 3.0, 2, 195.0, code="sigmoid")
    >>> print(found.alarm, f"{found.floor:.1f} {found.gap:.1f}")
    True 4.6 1.6
    """
    error = as_real(train_mse, "train_mse").astype(float_dtype())
    require(~(error < 0), "train_mse must be a squared error, so at least 0.")
    floor = mse_floor(survey, latent, lipschitz, code=code)
    trained = survey.rows_used if train_rows is None else train_rows
    return _compare(error, floor.value, floor.certified, survey.rows_used, trained)


@jax.jit
def _compare(error: Any, floor: Any, certified: Any, surveyed: Any, trained: Any) -> Comparison:
    error, floor, certified = jnp.broadcast_arrays(error, floor, certified)
    error = jnp.where(error >= 0, error, jnp.nan)
    alarm = error < floor
    crossable = (surveyed >= _SURVEYED_PER_TRAINED * trained) | (floor > certified)
    return Comparison(
        floor=floor,
        certified=certified,
        alarm=alarm,
        gap=jnp.maximum(floor - error, 0),
        can_alarm=alarm | (crossable & (floor > NEGLIGIBLE * error)),
        conditional=alarm & (error >= certified),
    )


def require_matching(survey: Any, rows: Any) -> None:
    """Raise, before any training, unless this can be a survey of data like these rows in [0,1].

    A survey of the same data before it was rescaled would give false floors.
    """
    count, dim = rows.shape
    require_survey(survey)
    if survey.dim != dim:
        raise ValueError(f"survey is of {survey.dim} features, but x has {dim}: survey this data.")
    variance = float(np.asarray(rows[:: 1 + count // 4096]).var(0, dtype=np.float64).sum())
    certified = float(mse_floor(survey, 1, 0.0, code="sigmoid").certified)  # Of a constant.
    surveyed = float(survey.pca_errors[0])
    if surveyed > dim or (count >= _ROWS_TO_COMPARE and certified > _VARIANCE_RATIO * variance):
        raise ValueError(
            f"survey is of data with a total variance near {surveyed:.3g}, but x has "
            f"{variance:.3g}, so its floors do not hold for x. Survey the data after rescaling it."
        )


def refutes(floor: Any, held_out_mse: Any, stderr: Any) -> Any:
    """Whether held-out error lies further below a floor than sampling explains.

    The floor bounds the error over the distribution, and a sample's may dip under it by chance.
    """
    return held_out_mse + 4 * stderr < floor

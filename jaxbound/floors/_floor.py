"""The fast step: floors from a survey, and the least K that a target error needs."""

import enum
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax

from jaxbound import bounds
from jaxbound._checks import as_real, float_dtype, is_traced, on_host, require, require_choice
from jaxbound._constant import Lipschitz, log_lipschitz
from jaxbound._summary import summary
from jaxbound.floors._coverings import certified_floor
from jaxbound.floors._survey import Survey, require_survey

_CODE_SIDES = {"sigmoid": 1.0, "tanh": 2.0}
_POINTS_AT_ONCE = 128  # Each point tries thousands of coverings, so a sweep goes in batches.


class Reason(enum.IntEnum):
    """What a floor rests on, or why it is 0."""

    CERTIFIED = 0
    CONDITIONAL = 1
    TOO_FEW_ROWS = 2
    TOO_CAPABLE = 3
    INVALID = 4

    @property
    def text(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Reason.CERTIFIED: "Certified: it assumes only independent rows, the code's range and K.",
    Reason.CONDITIONAL: "Conditional: it holds only if the data has at least the given entropy.",
    Reason.TOO_FEW_ROWS: "No information: there are too few distinct rows. "
    "More rows, or an entropy, would help.",
    Reason.TOO_CAPABLE: "No information: such a decoder can tell apart more points than there are "
    "rows. More rows, a smaller K or latent size, or an entropy would help.",
    Reason.INVALID: "Invalid: a traced latent size, K or code range was negative or NaN.",
}


@struct.dataclass(repr=False)
class Floor:
    """Lower bounds on the mean squared error, summed over features.

    Attributes:
        value: the greater of `certified` and `conditional`. 0 means no information.
        certified: holds with probability 1 - delta, whatever the distribution.
        conditional: holds if the data has the survey's entropy. It is 0 if none was given.
        per_feature: `value` in the unit of `torch.nn.MSELoss`.
        pca: PCA's held-out error at this latent size. It can be reached, if maybe not at this K.
        reason: a `Reason`, whose text is `explanation`.
        lowered: whether the entropy behind `conditional` had been lowered to a ceiling.
    """

    value: Any
    certified: Any
    conditional: Any
    per_feature: Any
    pca: Any
    reason: Any
    lowered: Any

    @property
    def explanation(self) -> Any:
        """What the floor rests on, or why it is 0: a string, or nested lists of them."""
        return np.array([reason.text for reason in Reason])[np.asarray(self.reason)].tolist()

    def __repr__(self) -> str:
        if is_traced(self):
            return "Floor(...)"
        fields = ("value", "certified", "conditional", "per_feature", "pca")
        reasons, counts = np.unique(self.reason, return_counts=True)
        notes = [
            f"[{count:,} of {counts.sum():,}] " * (len(reasons) > 1) + Reason(reason).text
            for reason, count in zip(reasons, counts, strict=True)
        ]
        notes += ["The entropy was lowered to its ceiling."] * bool(np.any(self.lowered))
        return "\n".join([summary("Floor", {name: getattr(self, name) for name in fields}), *notes])


def mse_floor(survey: Survey, latent: Any, lipschitz: Any, *, code: Any) -> Floor:
    """How low the error on the data's distribution can go, for any encoder at all.

    The arguments broadcast. The floor never rises with them, and is differentiable in K.

    Args:
        survey: from `survey`.
        latent: the code's size. The certified floor rounds it up to a whole number.
        lipschitz: the decoder's Lipschitz constant K, a number or a `Lipschitz`.
        code: "sigmoid", "tanh", or the side of the box that the code lies in.

    >>> from jaxbound import survey
    >>> x = np.random.default_rng(0).random((500, 10))
    >>> print(mse_floor(survey(x), [1, 8], 5.0, code="sigmoid").certified > 0)
    [ True False]
    """
    return _floor(*_checked(survey, latent, code), _narrow(log_lipschitz(on_host(lipschitz))))


def least_lipschitz(survey: Survey, latent: Any, target: Any, *, code: Any) -> Lipschitz:
    """The least K that a decoder needs to get below `target`. It is 0 if nothing is ruled out.

    Like the floor, it is conditional if the survey has an entropy. It has no gradient.

    >>> from jaxbound import survey
    >>> summary = survey(np.random.default_rng(0).random((500, 10)))
    >>> least = least_lipschitz(summary, 1, 0.3, code="sigmoid")
    >>> print(f"{mse_floor(summary, 1, least, code='sigmoid').value:.3f}")
    0.300
    """
    target = on_host(as_real(target, "target"))
    require(target > 0, "target must be an error above 0, summed over features.")
    return _least_lipschitz(*_checked(survey, latent, code), _narrow(target))


def _narrow(values: Any) -> Any:
    return values if isinstance(values, jax.Array) else np.asarray(values, float_dtype())


def _checked(survey: Any, latent: Any, code: Any) -> tuple[Survey, Any, Any]:
    require_survey(survey)
    if isinstance(code, str):
        require_choice(code, "code", _CODE_SIDES)
        code = _CODE_SIDES[code]
    side, latent = on_host(as_real(code, "code")), on_host(as_real(latent, "latent"))
    require(
        (side > 0) & (side < np.inf),
        "code must be a positive side: an unbounded code has no floor.",
    )
    require((latent >= 0) & (latent < np.inf), "latent must be a finite size, at least 0.")
    return survey, _narrow(latent), _narrow(side)


def _compiled(core: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `core(survey, *points)`. Points broadcast, and on an Explicit mesh stay sharded."""

    def run(survey: Survey, *arguments: jax.Array) -> Any:
        points = jnp.broadcast_arrays(*(each.astype(float_dtype()) for each in arguments))
        sharding = jax.typeof(sum(points)).sharding
        if not any(sharding.spec):
            return core(survey, *points)
        specs = (jax.P(), *[sharding.spec] * len(points))
        return jax.shard_map(
            core, mesh=sharding.mesh, in_specs=specs, out_specs=sharding.spec, check_vma=False
        )(survey, *jax.sharding.reshard(points, sharding))

    run.__name__ = core.__name__
    return jax.jit(run)


def _each_point(function: Any, *arguments: jax.Array) -> jax.Array:
    flat = [each.ravel() for each in arguments]
    mapped = lax.map(lambda point: function(*point), flat, batch_size=_POINTS_AT_ONCE)
    return mapped.reshape(arguments[0].shape)


def _by_entropy(survey: Survey, like: jax.Array) -> Any:
    """The survey's entropies, along a new first axis."""
    return jax.tree.map(lambda each: each.reshape(-1, *[1] * like.ndim), survey.entropies)


@_compiled
def _floor(survey: Survey, latent: jax.Array, side: jax.Array, log_k: jax.Array) -> Floor:
    log_k += jnp.log(side)
    valid = (latent >= 0) & (side > 0) & ~jnp.isnan(log_k)
    point_floor = jax.checkpoint(lambda *point: certified_floor(survey.quantizers, *point))
    certified = _each_point(point_floor, latent, log_k)

    conditional, lowered = jnp.zeros_like(certified), jnp.zeros_like(valid)
    if len(survey.entropies.value):
        each = _by_entropy(survey, latent)
        tube = bounds.tube_bound(each.dim, latent[None], Lipschitz(log=log_k[None]), each.value)
        floors = tube.value - each.dither
        conditional = jnp.where(floors.max(0) > 0, floors.max(0), 0)
        lowered = survey.entropies.lowered[floors.argmax(0)]

    nan_unless_valid = jnp.where(valid, 1, jnp.nan)
    certified, conditional = certified * nan_unless_valid, conditional * nan_unless_valid
    value = jnp.where(conditional > certified, conditional, certified)
    reason = jnp.select(
        [~valid, conditional > certified, certified > 0, survey.quantizers.limits[0] == 0],
        [Reason.INVALID, Reason.CONDITIONAL, Reason.CERTIFIED, Reason.TOO_FEW_ROWS],
        Reason.TOO_CAPABLE,
    )
    components = jnp.minimum(latent, len(survey.pca_errors) - 1).astype(int)
    pca = survey.pca_errors[components] * nan_unless_valid
    return Floor(value, certified, conditional, value / survey.dim, pca, reason, lowered)


@_compiled
def _least_lipschitz(survey: Survey, *arguments: jax.Array) -> Lipschitz:
    latent, side, target = lax.stop_gradient(arguments)
    quantizers = survey.quantizers

    def certified(latent: jax.Array, target: jax.Array) -> jax.Array:
        def ruled_out(log_k: jax.Array) -> jax.Array:
            return certified_floor(quantizers, latent, log_k) >= target

        def refine(step: Any, log_k: jax.Array) -> jax.Array:
            further = log_k + 64 * 0.5**step
            return jnp.where(ruled_out(further), further, log_k)

        least, most = quantizers.log_unit - 80, quantizers.log_unit + 30
        log_k = lax.fori_loop(0, jnp.finfo(target.dtype).nmant + 6, refine, least)
        return jnp.select([ruled_out(most), ruled_out(least)], [math.inf, log_k], -math.inf)

    log_k = _each_point(certified, latent, target)
    if len(survey.entropies.value):
        each = _by_entropy(survey, latent)
        tube = bounds.least_lipschitz(
            target[None] + each.dither, each.dim, latent[None], each.value
        )
        log_k = jnp.maximum(log_k, tube.log.max(0))
    valid = (latent >= 0) & (side > 0) & (target > 0)
    return Lipschitz(log=jnp.where(valid, log_k - jnp.log(side), jnp.nan))

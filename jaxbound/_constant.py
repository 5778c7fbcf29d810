"""A Lipschitz constant, kept as its log since useful ones overflow float32."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbound._checks import as_real, float_dtype, is_traced, namespace, require
from jaxbound._summary import summary


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Lipschitz:
    """An upper bound K on a decoder's Lipschitz constant. Build one as `Lipschitz(log=...)`."""

    log: Any

    @property
    def value(self) -> jax.Array:
        """K itself, which is infinite if it overflows."""
        return jnp.exp(self.log)

    def __repr__(self) -> str:
        if is_traced(self.log) or np.shape(self.log) or not hasattr(self.log, "__float__"):
            return summary("Lipschitz", vars(self))
        return f"Lipschitz(log={self.log:.6g}, value={self.value:.6g})"


def log_lipschitz(lipschitz: Any) -> Any:
    """log K from a number or a `Lipschitz`. Host numbers are not narrowed before the log."""
    if isinstance(lipschitz, Lipschitz):
        log = as_real(lipschitz.log, "lipschitz")
        require(log == log, "lipschitz is NaN: check the decoder's weights.")
        return log
    value = as_real(lipschitz, "lipschitz")
    require(value >= 0, "lipschitz must be a number that is at least 0.")
    if namespace(value) is jnp:
        # The chain rule through log 0 gives NaN, so take the slope just to the right of it.
        nudge = math.sqrt(jnp.finfo(float_dtype()).tiny)
        return jnp.log(value.astype(float) + jnp.where(value == 0, nudge, 0))
    with np.errstate(divide="ignore"):
        return np.log(value.astype(np.float64))

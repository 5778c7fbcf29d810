"""Short text for results whose fields are arrays of any length."""

from typing import Any

import jax
import numpy as np

from jaxbound._checks import is_traced


def summary(name: str, fields: dict[str, Any]) -> str:
    """A `repr` that leaves out fields that are None, and the middle of long arrays."""
    shown = (f"{field}={_brief(values)}" for field, values in fields.items() if values is not None)
    return f"{name}({', '.join(shown)})"


def _brief(values: Any) -> str:
    if is_traced(values) or not isinstance(values, np.ndarray | np.generic | jax.Array):
        return repr(values)
    if isinstance(values, jax.Array) and not values.is_fully_addressable:
        return repr(values)
    if values.ndim > 1 and values.size > 8:
        return f"<shape {values.shape}>"
    with np.printoptions(formatter={"float": "{:.4g}".format}, threshold=8, edgeitems=2):
        return " ".join(np.array2string(np.asarray(values)).split())

"""The result that every entropy estimator returns."""

from typing import Any

import numpy as np
from flax import struct

from jaxbound._checks import is_traced


@struct.dataclass
class Estimate:
    """A differential entropy, and the part of the data that it describes.

    Attributes:
        value: the entropy, in nats.
        stderr: its sampling error, which leaves out the estimator's bias.
        dim: the dimension of what was measured: the columns in `mask`, or those of `basis`.
        mask: for each of the data's columns, whether it was used.
        basis: for the entropy of `x @ basis`, that (columns, dim) orthonormal matrix.
        step: for dequantized data, the width of the uniform noise (one, or one a column).
        method: the estimator's name.
    """

    value: Any
    stderr: Any
    dim: Any
    mask: Any
    basis: Any = None
    step: Any = None
    method: str = struct.field(pytree_node=False, default="given")

    def __repr__(self) -> str:
        """Subclasses inherit this if they are declared with `struct.dataclass(repr=False)`."""
        if is_traced(self) or np.ndim(self.value):
            return f"Estimate(value={self.value}, stderr={self.stderr}, method={self.method!r})"
        what = f"{self.dim} of {np.size(self.mask)} columns"
        if self.basis is not None:
            what = f"a subspace of dimension {self.dim}"
        if self.step is not None:
            what += ", dequantized"
        return (
            f"Entropy {self.value:.3f} ± {self.stderr:.3f} nats ({self.method}, {what}). "
            "The ± is sampling error, and leaves out bias."
        )

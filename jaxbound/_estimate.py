"""The result that every entropy estimator returns."""

from typing import Any

from flax import struct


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

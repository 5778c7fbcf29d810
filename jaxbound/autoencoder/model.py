"""The Flax models, and where their decoder's weights lie."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from jaxtyping import Array, Float

from jaxbound import lipschitz
from jaxbound._checks import float_dtype, require_choice, require_count
from jaxbound._constant import Lipschitz

Params = Any


def _dense(width: int, name: str | None = None) -> nn.Dense:
    return nn.Dense(
        width,
        kernel_init=nn.initializers.lecun_uniform(),
        param_dtype=float_dtype(),
        precision="highest",
        name=name,
    )


class _SigmoidLayers(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Any) -> Float[Array, "... width"]:
        for index, width in enumerate(self.widths):
            x = nn.sigmoid(_dense(width, f"layer_{index}")(x))
        return x


class SigmoidAutoencoder(nn.Module):
    """An autoencoder whose every layer is x ↦ sigmoid(xW + b), so its code lies in [0,1]^latent.

    Attributes:
        dim: the number of features.
        latent: the size of the code.
        hidden: the encoder's hidden widths, which the decoder mirrors. The default is one layer
            of (dim + latent) // 2 units, and () means none.

    >>> model = SigmoidAutoencoder(784, 60)
    >>> model.decoder_widths
    (422, 784)
    >>> images = jnp.zeros((3, 28, 28))
    >>> params = jax.jit(model.init)(jax.random.key(0), images)
    >>> jax.jit(model.apply)(params, images).shape
    (3, 28, 28)
    """

    dim: Any
    latent: Any
    hidden: Any = None

    def __post_init__(self) -> None:
        # Plain integers in a tuple make equal models hash alike, and so share compiled code.
        self.dim = require_count(self.dim, "dim")
        self.latent = require_count(self.latent, "latent")
        hidden = (self.dim + self.latent) // 2 if self.hidden is None else self.hidden
        widths = hidden if np.iterable(hidden) else [hidden]
        self.hidden = tuple(require_count(width, "each hidden width") for width in widths)
        super().__post_init__()

    @property
    def decoder_widths(self) -> tuple[int, ...]:
        """The output size of each of the decoder's layers."""
        return (*reversed(self.hidden), self.dim)

    def setup(self) -> None:
        self.encoder = _SigmoidLayers((*self.hidden, self.latent))
        self.decoder = _SigmoidLayers(self.decoder_widths)

    def encode(self, x: Any) -> Float[Array, "... latent"]:
        """The code of one point, of rows or of images."""
        x = jnp.asarray(x)
        if x.shape[-1:] == (self.dim,):
            return self.encoder(x)
        if x.ndim == 0 or np.prod(x.shape[1:]) != self.dim:
            raise ValueError(f"x has shape {x.shape}, but the model takes {self.dim} features.")
        return self.encoder(x.reshape(len(x), self.dim))

    def decode(self, code: Any) -> Float[Array, "... dim"]:
        """The point that a code stands for."""
        return self.decoder(jnp.asarray(code))

    def __call__(self, x: Any) -> Float[Array, "..."]:
        """The reconstruction of x, in x's shape."""
        return self.decode(self.encode(x)).reshape(np.shape(x))

    def losses(self, x: Float[Array, "*rows dim"]) -> dict[str, Float[Array, "*rows"]]:
        """Each row's squared error, summed over features. Training minimizes the mean."""
        return {"mse": _squared_error(self(x), x)}


class SupervisedAutoencoder(SigmoidAutoencoder):
    """An encoder trained through a linear head, and a decoder that only watches its code.

    No gradient passes from the decoder into the encoder.

    Attributes:
        task: "regression" (squared error) or "classification" (cross-entropy).
        outputs: the number of targets, or of classes.
    """

    task: str = "regression"
    outputs: int = 1

    def __post_init__(self) -> None:
        require_choice(self.task, "task", ("regression", "classification"))
        self.outputs = require_count(self.outputs, "outputs")
        super().__post_init__()

    def setup(self) -> None:
        super().setup()
        self.head = _dense(self.outputs)

    def predict(self, x: Any) -> Float[Array, "... outputs"]:
        """The predicted targets, or the classes' logits."""
        return self.head(self.encode(x))

    def __call__(self, x: Any) -> Float[Array, "..."]:
        if self.is_initializing():
            self.predict(x)
        return super().__call__(x)

    def losses(  # type: ignore[override]
        self, x: Float[Array, "*rows dim"], y: Array
    ) -> dict[str, Float[Array, "*rows"]]:
        """Each row's reconstruction error and the head's loss on it."""
        code = self.encode(x)
        loss = (
            _squared_error
            if self.task == "regression"
            else optax.softmax_cross_entropy_with_integer_labels
        )
        return {
            "mse": _squared_error(self.decode(jax.lax.stop_gradient(code)), x),
            "head": loss(self.head(code), y),
        }


def _squared_error(
    found: Float[Array, "*rows columns"], wanted: Float[Array, "*rows columns"]
) -> Float[Array, "*rows"]:
    return jnp.square(found - wanted).sum(axis=-1)


def decoder_kernels(params: Params) -> list[Any]:
    """The decoder's kernels from code to output, each of shape (inputs, outputs)."""
    try:
        layers = params["params"]["decoder"]
        return [layers[f"layer_{index}"]["kernel"] for index in range(len(layers))]
    except (KeyError, TypeError):
        raise ValueError(
            "params must be a SigmoidAutoencoder's, as in `run.params` or from `model.init`."
        ) from None


def with_decoder_kernels(params: Params, kernels: Sequence[Any]) -> Params:
    """A copy of the parameters, with these kernels in the decoder."""
    params = jax.tree.map(lambda leaf: leaf, params)
    for index, kernel in enumerate(kernels):
        params["params"]["decoder"][f"layer_{index}"]["kernel"] = kernel
    return params


def decoder_lipschitz(params: Params) -> Lipschitz:
    """A certified upper bound on the decoder's Lipschitz constant."""
    return lipschitz.certify(decoder_kernels(params), "sigmoid", layout="in_out")

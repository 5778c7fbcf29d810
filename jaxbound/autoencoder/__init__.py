"""Sigmoid autoencoders, trained under a max-norm constraint with a certified decoder."""

from jaxbound.autoencoder.model import (
    SigmoidAutoencoder,
    SupervisedAutoencoder,
    decoder_kernels,
    decoder_lipschitz,
)
from jaxbound.autoencoder.projection import project_decoder
from jaxbound.autoencoder.run import History, Run
from jaxbound.autoencoder.step import train_step
from jaxbound.autoencoder.training import train

__all__ = [
    "History",
    "Run",
    "SigmoidAutoencoder",
    "SupervisedAutoencoder",
    "decoder_kernels",
    "decoder_lipschitz",
    "project_decoder",
    "train",
    "train_step",
]

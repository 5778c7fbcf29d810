"""Training for ten epochs, by rows × columns, and its parts, by a decoder's widths."""

from functools import partial

import numpy as np
import optax
import torch

import jaxbound as jb
from benchmarks.everywhere.case import KEY, ONE_COLUMN, TALL, Case, new_key, rows
from benchmarks.everywhere.lipschitz import WIDTHS
from benchmarks.training_speed import MAX_NORM, train_in_torch
from jaxbound import autoencoder, studies

LATENT, EPOCHS = 5, 10
WIDE = (51, 61), (151, 617), (481, 1951)
ADAM = optax.adam(5e-3)


def model_of(x):
    return autoencoder.SigmoidAutoencoder(x.shape[1], LATENT)


def train(x):
    return autoencoder.train(KEY, model_of(x), x, epochs=EPOCHS, max_norm=MAX_NORM)


def in_torch(x):
    torch.set_flush_denormal(True)
    try:
        return train_in_torch(x.astype(np.float32), LATENT, EPOCHS, "frobenius")
    finally:
        torch.set_flush_denormal(False)


def network(widths):
    """The arguments of `train_step`."""
    latent, hidden, dim = widths
    model, batch = autoencoder.SigmoidAutoencoder(dim, latent, hidden), rows((51, dim))
    params = model.init(new_key(), batch)
    return model, ADAM, params, ADAM.init(params), batch


def cases():
    for shapes in (TALL, ONE_COLUMN, WIDE):
        yield Case("`train`", shapes, rows, train, {"PyTorch": in_torch}, same=False)
    for name, function in {
        "train_step": lambda given: autoencoder.train_step(*given, max_norm=MAX_NORM),
        "project_decoder": lambda given: autoencoder.project_decoder(given[2], MAX_NORM),
        "decoder_lipschitz": lambda given: autoencoder.decoder_lipschitz(given[2]),
        "decoder_kernels": lambda given: autoencoder.decoder_kernels(given[2]),
    }.items():
        yield Case(f"`{name}`", WIDTHS, network, function)

    survey = jb.survey(rows(TALL[1]), entropy=-20.0)
    for study, arguments in {
        studies.detect_overfitting: lambda x: (model_of(x), x, survey),
        partial(studies.probe_overfitting, task="regression"): lambda x: (
            (model_of(x), x, x.sum(1), survey)
        ),
        partial(studies.search_latent, target=3, max_norm=8): lambda x: (x, survey, [LATENT]),
    }.items():
        name = getattr(study, "func", study).__name__
        yield Case(f"`{name}`", TALL, rows, partial(run, study, arguments))


def run(study, arguments, x):
    return study(KEY, *arguments(x), epochs=EPOCHS)

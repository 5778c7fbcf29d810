"""A PyTorch user's project, for notebook 3. Run it to train and to write decoder.npz."""

from pathlib import Path

import numpy as np


def images(count: int, seed: int) -> np.ndarray:
    """16×16 pictures in [0,1], each of three blobs at random places."""
    centres = np.random.default_rng(seed).uniform(2, 13, (2, count, 3, 1))
    across, down = np.exp(-((np.arange(16) - centres) ** 2) / 6)
    return np.einsum("nbi,nbj->nij", down, across).clip(0, 1).astype(np.float32)[:, None]


if __name__ == "__main__":
    import torch
    from torch import nn

    torch.manual_seed(0)
    encoder = nn.Sequential(
        nn.Flatten(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 1), nn.Sigmoid()
    )
    decoder = nn.Sequential(
        nn.Linear(1, 8 * 4 * 4),
        nn.ReLU(),
        nn.Unflatten(1, (8, 4, 4)),
        nn.ConvTranspose2d(8, 8, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1),
        nn.Sigmoid(),
    )
    network = nn.Sequential(encoder, decoder)
    optimizer = torch.optim.AdamW(network.parameters(), 3e-3, weight_decay=0.1)
    x, held_out = torch.tensor(images(5000, 0)), torch.tensor(images(5000, 1))
    for _ in range(20):
        for batch in x[torch.randperm(len(x))].split(50):
            optimizer.zero_grad()
            nn.functional.mse_loss(network(batch), batch).backward()
            optimizer.step()

    arrays = {name: tensor.numpy() for name, tensor in decoder.state_dict().items()}
    loss = nn.functional.mse_loss(network(held_out), held_out).item()
    np.savez(Path(__file__).with_name("decoder.npz"), held_out_mse_loss=loss, **arrays)

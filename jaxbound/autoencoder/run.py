"""The result of training, and its file."""

import dataclasses
from typing import Any

import jax
import numpy as np
from flax import struct

from jaxbound import _storage
from jaxbound._checks import is_traced, namespace
from jaxbound._constant import Lipschitz
from jaxbound._summary import summary
from jaxbound.autoencoder.model import Params, SigmoidAutoencoder, SupervisedAutoencoder

_KIND = "training run"

# A sigmoid network that blows up saturates, and its error stays finite. On any data, a saturated
# output is far more than this much worse, per feature, than the noise of a healthy run.
_DIVERGED_EXCESS = 0.05


@struct.dataclass
class History:
    """Measurements on whole sets at fixed parameters, with records along the last axis.

    Attributes:
        epoch: the epochs completed at each record. The first record is the untrained network.
        train_mse: the mean over training rows of the squared error summed over features.
        log_lipschitz: the log of the decoder's certified K.
        validation_mse: the same error on the validation rows, if there were any.
        validation_stderr: its standard error.
        train_head: a supervised model's own loss on the training rows.
        validation_head: that loss on the validation rows.
    """

    epoch: Any
    train_mse: Any
    log_lipschitz: Any
    validation_mse: Any = None
    validation_stderr: Any = None
    train_head: Any = None
    validation_head: Any = None

    @property
    def lipschitz(self) -> Lipschitz:
        """The decoder's certified K at each record."""
        return Lipschitz(log=self.log_lipschitz)

    def __repr__(self) -> str:
        return summary("History", vars(self))


def extended(history: History | None, epoch: int, record: dict[str, Any]) -> History:
    """The history with one more record. Where a figure was not measured, it is NaN."""
    if not is_traced(record):
        record = {name: np.asarray(value) for name, value in record.items()}
    new = {name: value[..., None] for name, value in record.items()}
    if history is None:
        return History(epoch=np.array([epoch]), **new)
    xp = namespace(new["train_mse"], history.train_mse)
    columns = {}
    for name, before in vars(history).items():
        if name != "epoch" and (before is not None or name in new):
            before = history.train_mse * np.nan if before is None else before
            after = new[name] if name in new else new["train_mse"] * np.nan
            columns[name] = xp.concatenate([before, after], axis=-1)
    return History(epoch=np.append(recorded_epochs(history), epoch), **columns)


def recorded_epochs(history: History) -> np.ndarray:
    """The epochs as a vector, also after `vmap` has repeated them for each seed."""
    return np.asarray(history.epoch).reshape(-1, np.shape(history.epoch)[-1])[0]


@struct.dataclass
class Run:
    """A trained network with its history, and all that `train(..., resume=run)` needs.

    After training with a vector of keys, the arrays have a leading axis of seeds.

    Attributes:
        params: the parameters, for `model.apply`.
        opt_state: the arrays of the optimizer's state.
        history: the recorded errors and Lipschitz constants.
        max_norm: the limit on each decoder kernel, or None.
        norm: the norm that it limits.
        model: the Flax model.
        default_optimizer: whether `train` chose the optimizer.
    """

    params: Params
    opt_state: list[Any]
    history: History
    max_norm: Any
    norm: str = struct.field(pytree_node=False)
    model: SigmoidAutoencoder = struct.field(pytree_node=False)
    default_optimizer: bool = struct.field(pytree_node=False)

    @property
    def epochs(self) -> int:
        """The epochs completed, over all resumptions."""
        return int(recorded_epochs(self.history)[-1])

    @property
    def diverged(self) -> Any:
        """Whether the run ended in NaN or infinity, or far worse than it began."""
        history = self.history
        worst = history.train_mse[..., 0] + _DIVERGED_EXCESS * self.model.dim
        healthy = (history.train_mse[..., -1] <= worst) & (history.log_lipschitz[..., -1] < np.inf)
        if history.train_head is not None:
            healthy &= history.train_head[..., -1] < np.inf
        return ~healthy if is_traced(healthy) or healthy.ndim else not healthy

    def save(self, path: _storage.PathLike, *, overwrite: bool = False) -> None:
        """Write the run to a file that holds no code."""
        model = {
            field.name: getattr(self.model, field.name)
            for field in dataclasses.fields(self.model)
            if field.name not in ("parent", "name")
        }
        content = vars(self) | {
            "history": vars(self.history),
            "model": model | {"hidden": list(self.model.hidden)},
        }
        _storage.save(path, _KIND, content, overwrite=overwrite)

    @classmethod
    def load(cls, path: _storage.PathLike) -> Any:
        """Read what `save` wrote."""
        content = _storage.load(path, _KIND)
        family = SupervisedAutoencoder if "task" in content["model"] else SigmoidAutoencoder
        content.update(history=History(**content["history"]), model=family(**content["model"]))
        return cls(**content)

    def __repr__(self) -> str:
        widths = "-".join(map(str, (self.model.dim, *self.model.hidden, self.model.latent)))
        history = self.history
        if is_traced(history) or not isinstance(history.train_mse, np.ndarray | jax.Array):
            return f"Run({widths}, abstract)"

        def last(values: Any) -> str:
            return ", ".join(f"{value:.4g}" for value in np.asarray(values)[..., -1].ravel())

        parts = [widths, f"{self.epochs} epochs", f"training MSE {last(history.train_mse)}"]
        if history.validation_mse is not None:
            parts.append(f"validation MSE {last(history.validation_mse)}")
        with np.errstate(over="ignore"):
            parts.append(f"K ≤ {last(np.exp(np.asarray(history.log_lipschitz, np.float64)))}")
        if np.any(self.diverged):
            seeds = np.flatnonzero(self.diverged).tolist()
            parts.append(f"DIVERGED at seeds {seeds}" if np.ndim(self.diverged) else "DIVERGED")
        return f"Run({'; '.join(parts)})"

"""`jaxbound demo`: the three things that the package does, on made-up data."""

from argparse import Namespace

import jax

import jaxbound as jb
from jaxbound.cli import _floor
from jaxbound.cli._output import Report, note, number, records, table

_DIM = 100


def compute(options: Namespace) -> Report:
    return {"floor": _certified_floor(), "overfitting": _alarm(), "density": _density()}


def _certified_floor() -> Report:
    x = jb.datasets.correlated_gaussian(16).sample(jax.random.key(0), 5000)
    return _floor.answer(jb.survey(x), [1, 2, 4, 8], 12.0, "sigmoid", target=2.5)


def _alarm() -> Report:
    cube = jb.datasets.uniform_cube(_DIM)
    rows = jax.device_get(cube.sample(jax.random.key(1), 2050))
    x, unseen = rows[:50], rows[50:]
    model = jb.autoencoder.SigmoidAutoencoder(_DIM, 2)
    survey = jb.survey(x, entropy=cube.entropy)
    found = jb.studies.detect_overfitting(
        jax.random.key(2), model, x, survey, epochs=3000, validation=unseen
    )
    history = found.history
    columns = {name: getattr(history, name) for name in ("epoch", "train_mse", "validation_mse")}
    columns |= {"lipschitz": history.lipschitz.value, "floor": found.floor}
    return {"epoch": found.epoch, "reason": found.reason, "history": records(columns)}


def _density() -> Report:
    bananas = jb.datasets.bananas(2)
    fitted = jb.potential.fit(jax.random.key(3), bananas.sample(jax.random.key(4), 1000))
    fresh = bananas.sample(jax.random.key(5), 20_000)
    return {
        "step": fitted.step,
        "last_step": fitted.history.step[-1],
        "reason": fitted.reason,
        "cross_entropy": -jb.potential.log_prob(fitted, fresh).mean(),
        "entropy": bananas.entropy,
    }


def show(report: Report) -> None:
    note("1. A certified floor, from 5,000 rows of 16 correlated features.")
    _floor.show_answer(report["floor"])

    alarm = report["overfitting"]
    history = alarm["history"]
    note(f"\n2. An overfitting alarm, training on 50 rows that are uniform on [0,1]^{_DIM}.")
    shown = {history[0]["epoch"], history[len(history) // 10]["epoch"], history[-1]["epoch"]}
    table(
        [
            _record_cells(row, alarm["epoch"])
            for row in history
            if row["epoch"] in {*shown, alarm["epoch"]}
        ]
    )
    note(
        f"{alarm['reason']} The floor uses the cube's entropy and the decoder's certified K. The "
        "validation error is shown only as a check: the alarm does not see it."
    )

    density = report["density"]
    note("\n3. An early-stopped density, fitted to 1,000 points around a parabola.\n")
    note(
        f"Kept step {density['step']} of {density['last_step']}: {density['reason']}. Its "
        f"cross-entropy on fresh points is {density['cross_entropy']:.3f} nats, and no density "
        f"can expect less than {density['entropy']:.3f}."
    )
    note("\nNext, on your data: jaxbound floor FILE --latent 1 2 4 8 --lipschitz 10 --code sigmoid")


def _record_cells(row: Report, crossing: int | None) -> dict[str, str]:
    return {
        "epoch": str(row["epoch"]),
        "certified K": number(row["lipschitz"]),
        "floor": number(row["floor"]),
        "training error": number(row["train_mse"]),
        "validation error": number(row["validation_mse"]),
        "": "alarm" if row["epoch"] == crossing else "",
    }

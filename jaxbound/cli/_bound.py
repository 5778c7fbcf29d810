"""`jaxbound bound`."""

from argparse import Namespace

import jax
import numpy as np

import jaxbound as jb
from jaxbound.cli._output import Report, from_log, note, number, records, table


def compute(options: Namespace) -> Report:
    with jax.enable_x64(True):
        return _report(options)


def _report(options: Namespace) -> Report:
    dim, latent, k, entropy = options.dim, options.latent, options.lipschitz, options.entropy
    report = {"dim": dim, "lipschitz": k, "entropy": entropy, "method": options.method}
    report |= {"target": options.target, "least_latent": None}
    columns: Report = {"latent": latent}
    if k is not None:
        tube = jb.bounds.tube_bound(dim, latent, k, entropy)
        columns |= {"tube": tube.value, "log_tube": tube.log_value}
        columns["per_feature"] = np.asarray(tube.value) / dim
    if k is not None and entropy <= 0:
        noise = jb.bounds.noise_bound(dim, latent, k, entropy, method=options.method)
        columns |= {"noise": noise.value, "log_noise": noise.log_value}
    if options.target is not None:
        needed = jb.bounds.least_lipschitz(options.target, dim, latent, entropy)
        columns |= {"least_lipschitz": needed.value, "log_least_lipschitz": needed.log}
    if options.target is not None and k is not None:
        report["least_latent"] = least = jb.bounds.least_latent(options.target, dim, k, entropy)
        columns["ruled_out"] = [size < float(least) for size in latent]
    return report | {"bounds": records(columns)}


def show(report: Report) -> None:
    target = report["target"]
    table([_cells(row, target) for row in report["bounds"]])
    if least := report["least_latent"]:
        sizes = "every latent size" + (f" below {least:,.0f}" if least < float("inf") else "")
        note(f"An error of {number(target)} rules out {sizes}.")
    elif least == 0:
        note(f"An error of {number(target)} rules out no latent size.")
    k = "" if report["lipschitz"] is None else f", and a decoder with K ≤ {report['lipschitz']:g}"
    note(
        f"Errors are squared and summed over the {report['dim']} features. Assumed: an entropy of "
        f"at least {report['entropy']:g} nats, a code in [0,1] (for a box of side r, K stands for "
        f"r·K){k}."
    )
    if k:
        note(
            "The noise bound also needs data and outputs in [0,1], and so an entropy of at most 0."
        )


def _cells(row: Report, target: float | None) -> dict[str, str]:
    cells = {"latent": str(row["latent"])}
    if "tube" in row:
        cells |= {
            "tube bound": from_log(row["log_tube"]),
            "per feature": number(row["per_feature"]),
        }
    if "noise" in row:
        cells["noise bound"] = from_log(row["log_noise"])
    if target is not None:
        cells[f"least K for {number(target)}"] = from_log(row["log_least_lipschitz"])
    return cells

"""`jaxbound floor`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import jaxbound as jb
from jaxbound.cli import _data
from jaxbound.cli._output import Report, from_log, note, number, records, table

_RANGES = {"sigmoid": "[0,1]", "tanh": "[-1,1]"}


def compute(options: Namespace) -> Report:
    given = _data.estimator_options(options, options.entropy)
    if options.plot is not None:
        jb.plot.check_path(options.plot, overwrite=options.overwrite)
    x, report = _data.load(options)
    entropy, estimates = options.entropy, []
    if isinstance(entropy, str):
        entropy = _data.estimate(x, entropy, given, options)
        estimates = [_data.describe(each) for each in entropy]
    key, mesh = _data.random_key(options), _data.local_mesh()
    survey = jb.survey(x, entropy=entropy, delta=options.delta, key=key, mesh=mesh)
    answers = answer(survey, options.latent, options.lipschitz, options.code, options.target)
    if options.plot is not None:
        _save_plot(survey, options)
    return report | answers | {"estimates": estimates, "plot": options.plot}


def _save_plot(survey: Any, options: Namespace) -> None:
    from matplotlib.figure import Figure  # Not pyplot, which would look for a display.

    ax = Figure(layout="constrained").subplots()
    latent, k, target, code = options.latent, options.lipschitz, options.target, options.code
    if k is None:
        jb.plot.least_lipschitz(survey, latent, target, code=code, ax=ax)
    else:
        jb.plot.floors(survey, latent, k, code=code, target=target, ax=ax)
    ax.set_title(f"{Path(options.file).name}, code in {_box(code)}", parse_math=False)
    jb.plot.save(ax, options.plot, overwrite=options.overwrite)


def _box(code: Any) -> str:
    return _RANGES[code] if isinstance(code, str) else f"a box of side {code:g}"


def answer(survey: Any, latent: list[int], k: Any, code: Any, target: Any) -> Report:
    """The floors at K, or without one the least K for the target, and what they rest on."""
    entropies = survey.entropies
    assumed = {name: getattr(entropies, name) for name in ("value", "dim", "given", "lowered")}
    columns = (
        _needs(survey, latent, code, target)
        if k is None
        else _floors(survey, latent, code, k, target)
    )
    return {
        "rows": survey.rows,
        "rows_used": survey.rows_used,
        "features": survey.dim,
        "delta": survey.delta,
        "code": code,
        "lipschitz": k,
        "target": target,
        "entropies": records(assumed),
        "floors": records({"latent": latent, **columns}),
    }


def _floors(survey: Any, latent: list[int], code: Any, k: float, target: Any) -> Report:
    floor = jb.mse_floor(survey, latent, k, code=code)
    columns = {name: getattr(floor, name) for name in ("value", "per_feature", "certified", "pca")}
    columns["conditional"] = floor.conditional if len(survey.entropies.value) else None
    columns["explanation"] = floor.explanation
    if target is not None:
        columns["ruled_out"] = np.asarray(floor.value) >= target
    return columns


def _needs(survey: Any, latent: list[int], code: Any, target: float) -> Report:
    surveys = {"certified": survey.certified_only()}
    surveys |= {"conditional": survey} if len(survey.entropies.value) else {}
    columns = {"pca": survey.pca_errors.take(latent, mode="clip")}
    for kind, each in surveys.items():
        least = jb.floors.least_lipschitz(each, latent, target, code=code)
        suffix = "" if kind == "certified" else "_conditional"
        columns |= {
            f"least_lipschitz{suffix}": least.value,
            f"log_least_lipschitz{suffix}": least.log,
        }
    return columns


def show(report: Report) -> None:
    note(_data.heading(report))
    show_answer(report)
    if report["plot"] is not None:
        note(f"The plot is in {report['plot']}.")


def show_answer(report: Report) -> None:
    if report["rows_used"] < report["rows"]:
        note(f"A random subsample of {report['rows_used']:,} rows was used. Floors stay valid.")
    (_show_needs if report["lipschitz"] is None else _show_floors)(report)
    note(
        f"Errors are squared and summed over the {report['features']:,} features. PCA is the "
        "held-out error of PCA: it can be reached, though maybe not with such a decoder."
    )
    box, k = _box(report["code"]), report["lipschitz"]
    decoder = "" if k is None else f", and a decoder with Lipschitz constant K ≤ {k:g}"
    note(
        f"Certified figures hold with probability {100 * (1 - report['delta']):.10g}%, whatever "
        f"the distribution. They assume independent rows, a code in {box}{decoder}."
    )
    if report["entropies"]:
        _show_entropies(report)


def _show_floors(report: Report) -> None:
    rows, target = report["floors"], report["target"]
    table([_floor_cells(row, target) for row in rows])
    for reason in dict.fromkeys(row["explanation"] for row in rows if row["value"] == 0):
        sizes = ", ".join(str(row["latent"]) for row in rows if row["explanation"] == reason)
        note(f"Latent {sizes}. {reason}")
    if target is None:
        return
    certified = [row["latent"] for row in rows if row["certified"] >= target]
    ruled_out = [row["latent"] for row in rows if row["ruled_out"]]
    verdicts = [f"every latent size up to {max(certified)}"] if certified else []
    if len(ruled_out) > len(certified):
        verdicts.append(f"every latent size up to {max(ruled_out)} if the entropy holds")
    note(
        f"An error below {number(target)} rules out {', and '.join(verdicts) or 'none of these'}. "
        "A size that is left open need not be enough."
    )


def _floor_cells(row: Report, target: float | None) -> dict[str, str]:
    cells = {"latent": str(row["latent"]), "floor": number(row["value"])}
    cells["per feature"] = number(row["per_feature"])
    if row["value"] == 0:
        cells |= {"floor": "no information", "per feature": "-"}
    if row["conditional"] is not None:
        cells |= {
            kind: number(row[kind]) if row[kind] else "-" for kind in ("certified", "conditional")
        }
    cells["PCA"] = number(row["pca"])
    if target is not None:
        proven = "ruled out" if row["certified"] >= target else "ruled out, given the entropy"
        cells[f"target {number(target)}"] = proven if row["ruled_out"] else "open"
    return cells


def _show_needs(report: Report) -> None:
    headings = {"least K": "log_least_lipschitz"}
    if report["entropies"]:
        headings["least K, conditional"] = "log_least_lipschitz_conditional"
    rows = [
        {"latent": str(row["latent"])}
        | {
            heading: from_log(row[name]) if row[name] > -np.inf else "no information"
            for heading, name in headings.items()
        }
        | {"PCA": number(row["pca"])}
        for row in report["floors"]
    ]
    table(rows)
    note(
        f"An error below {number(report['target'])} needs a decoder whose Lipschitz constant is at "
        "least K. That need not be enough."
    )
    if any("no information" in row.values() for row in rows):
        note(
            "No information: the rows do not show that even a constant decoder misses the target. "
            "More rows, a lower target or an entropy would help."
        )


def _show_entropies(report: Report) -> None:
    note("Conditional figures are false if the data has less entropy than this:")
    for index, each in enumerate(report["entropies"]):
        source = report["estimates"][index]["method"] if report["estimates"] else "given"
        lowered = f", lowered from {each['given']:.2f} to its ceiling" if each["lowered"] else ""
        note(f"  {each['value']:.2f} nats in {each['dim']:,.0f} dimensions ({source}{lowered})")
    if report["estimates"]:
        note("An estimated entropy can be far too high, most of all near a curved, thin set.")

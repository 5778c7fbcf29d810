"""Surveys, by rows × columns, and what is asked of them, by the values swept."""

from functools import partial

import jaxbound as jb
from benchmarks.everywhere.case import COUNTS, ONE_COLUMN, TALL, WIDE, Case, between, rows
from benchmarks.everywhere.entropy import searches


def cases():
    for shapes in (TALL, ONE_COLUMN, WIDE):
        yield Case("`survey`", shapes, rows, jb.survey, searches(128, shapes), same=False)
    survey = jb.survey(rows(WIDE[0]), entropy=-200.0)
    for name, function in {
        "mse_floor": partial(jb.mse_floor, survey, 3),
        "floors.least_lipschitz": partial(jb.floors.least_lipschitz, survey, 3),
        "compare_to_floor": partial(jb.studies.compare_to_floor, survey, 9.0, 3),
    }.items():
        yield Case(f"`{name}`", COUNTS, between(1, 20), partial(function, code="sigmoid"))

"""The bias-potential model. Sizes are points × columns, or the values swept."""

import functools
from functools import partial

import numpy as np
import optax
import ot
import torch
from scipy import special, stats

from benchmarks.everywhere.case import COUNTS, KEY, RNG, Case, between, new_key, rows
from benchmarks.potential_experiments import MODEL
from benchmarks.potential_speed import STEP_SIZE, torch_loop
from jaxbound import potential

POINTS = (211, 3), (3001, 3), (30_011, 3)
CLOUDS = (61, 2), (601, 2), (1901, 2)
STEPS = 300
SGD = optax.sgd(STEP_SIZE)


@functools.cache
def fitted():
    return potential.fit(KEY, rows(POINTS[1]))


def problem(shape):
    """The arguments of `empirical_loss`."""
    points = RNG.uniform(-1, 1, shape)
    return MODEL, MODEL.init(new_key(), points), rows((101, shape[1])), points


def flow(given):
    loss = potential.empirical_loss(*given)
    return potential.flow(loss, steps=STEPS, step_size=STEP_SIZE).final["a"]


def flow_in_torch(given):
    model, variables, *sets = given
    on_data, features = (
        torch.tensor(np.asarray(model.apply(variables, x, features=True))) for x in sets
    )
    return torch_loop(features, on_data.mean(0, keepdim=True), STEPS)[0]


def start(shape):
    loss = potential.empirical_loss(*problem(shape))
    return loss, SGD, potential.FlowState(loss.start, SGD.init(loss.start))


def clouds(weighted, shape):
    logs = RNG.normal(size=shape[0]) if weighted else None
    return rows(shape), RNG.random(shape), logs


def wasserstein(given):
    return potential.wasserstein(given[0], given[1], log_p=given[2])


def with_pot(given):
    x, y, logs = given
    weights = ot.unif(len(x)) if logs is None else special.softmax(logs)
    if x.shape[1] == 1:
        return ot.wasserstein_1d(x[:, 0], y[:, 0], weights, p=2) ** 0.5
    return ot.emd2(weights, ot.unif(len(y)), ot.dist(x, y), numItermax=10**7) ** 0.5


def models():
    yield Case("`fit`", POINTS, rows, partial(potential.fit, KEY))
    yield Case(
        "`log_prob`",
        POINTS,
        lambda shape: (fitted(), rows(shape)),
        lambda given: potential.log_prob(*given),
    )
    yield Case(
        "`sample`",
        POINTS,
        lambda shape: (new_key(), fitted(), shape[0]),
        lambda given: potential.sample(*given),
    )
    yield Case("`flow`", POINTS, problem, flow, {"PyTorch": flow_in_torch}, same=False)
    yield Case("`flow_step`", POINTS, start, lambda given: potential.flow_step(*given))
    cube = potential.uniform_base(-1, 1, dim=3)
    for name, function in {
        "empirical_loss": potential.empirical_loss,
        "population_loss": lambda model, v, _, x: potential.population_loss(model, v, x[:, 0], x),
        "squared_loss": lambda model, v, _, x: potential.squared_loss(model, v, x, x[:, 0]),
    }.items():
        yield Case(f"`{name}`", POINTS, problem, lambda given, f=function: f(*given))
    for name, function in {
        "normalize": lambda given: potential.normalize(KEY, *given[:2], cube),
        "rkhs_norm": lambda given: potential.rkhs_norm(given[0], given[1]["params"]),
        "uniform_base": lambda given: potential.uniform_base(given[2][0], 2),
        "gaussian_base": lambda given: potential.gaussian_base(given[2][0]),
        "custom_base": lambda _: potential.custom_base(cube.sample, cube.log_prob),
    }.items():
        yield Case(f"`{name}`", [3], lambda dim: problem((31, dim)), function)


def distances():
    for function, peers in [
        (potential.kl_divergence, {"SciPy": lambda logs: stats.entropy(*np.exp(logs))}),
        (potential.total_variation, {}),
    ]:
        yield Case(
            f"`{function.__name__}`",
            COUNTS,
            lambda count: RNG.normal(size=(2, count)),
            lambda logs, function=function: function(*logs),
            peers,
        )
    line = tuple((count, 1) for count in COUNTS)
    for kind, shapes in [("weighted", line), ("weighted", CLOUDS), ("samples", CLOUDS)]:
        draw = partial(clouds, kind == "weighted")
        yield Case(f"`wasserstein`, {kind}", shapes, draw, wasserstein, {"POT": with_pot})


def cases():
    yield from models()
    yield from distances()
    for function, others in {
        potential.generalization_bound: (30, 211, 3, 0.05),
        potential.stopping_time: (211, 3, 0.05),
        potential.stopping_error: (211, 3, 0.05),
        potential.rademacher_bound: (211, 3),
        potential.deviation_bound: (211, 3, 0.05),
        potential.regression_rate: (30, 211, 0.05),
    }.items():
        name = f"`{function.__name__}`"
        yield Case(name, COUNTS, between(1, 99), lambda x, f=function, rest=others: f(x, *rest))

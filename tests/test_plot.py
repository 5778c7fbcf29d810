"""The pictures hold the library's numbers, and say which of them are conditional."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import jaxbound as jb
from jaxbound import plot, potential
from jaxbound.potential.density import History

X = np.random.default_rng(0).random((500, 10), np.float32)
SIZES = [1, 8]
KEY = jax.random.key(0)


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def survey():
    return jb.survey(X, entropy=0.0)


def lines(ax):
    return {line.get_label(): line for each in ax.figure.axes for line in each.lines}


def test_the_objective_peaks_at_the_marked_bound(ax):
    assert plot.noise_objective(100, 20, 0.1, 0.0, ax=ax) is ax
    log_s, values = lines(ax)["F(s)"].get_data()
    s = 10.0**log_s
    direct = 100 / (2 * np.pi * np.e) * (s / (s + 0.25)) ** 0.2 - 0.2 * np.sqrt(2000 * s)
    assert values == pytest.approx(direct, abs=1e-3)
    assert ax.lines[-1].get_xydata()[0] == pytest.approx([log_s[direct.argmax()], 2.214], abs=0.01)
    assert ax.get_ylim()[0] < 0 < values.max() < ax.get_ylim()[1]


@pytest.mark.parametrize(
    ("latent", "k", "informative"), [(2, 1e300, True), (70, 1, False), (0, 1, True), (2, 0, True)]
)
def test_the_objective_at_its_extremes(latent, k, informative, ax):
    plot.noise_objective(100, latent, k, 0.0, ax=ax)
    assert ("F(s)" in lines(ax)) == informative
    assert np.isfinite(ax.lines[1].get_xydata()).all()


def test_floors_keep_certified_and_conditional_apart(survey, ax):
    drawn = lines(plot.floors(survey, [8, 1, 1], [5, 50], code="tanh", target=0.3, ax=ax))
    for k in (5, 50):
        floor = jb.mse_floor(survey, SIZES, k, code="tanh")
        certified = drawn[f"certified floor, K ≤ {k}"]
        conditional = drawn[f"conditional on the entropy, K ≤ {k}"]
        assert certified.get_ydata() == pytest.approx(floor.certified)
        assert conditional.get_ydata() == pytest.approx(floor.conditional)
        assert (certified.get_linestyle(), conditional.get_linestyle()) == ("-", "--")
    assert drawn["PCA's held-out error"].get_ydata() == pytest.approx(floor.pca)
    assert drawn["target 0.3"].get_ydata() == [0.3, 0.3]


def test_without_an_entropy_nothing_is_conditional_and_zeros_are_marked(survey, ax):
    drawn = lines(plot.floors(survey.certified_only(), SIZES, 5.0, code="sigmoid", ax=ax))
    assert not any("conditional" in label for label in drawn)
    assert drawn["0: no information"].get_xdata() == [8]


def test_each_least_constant_brings_its_floor_to_the_target(survey, ax):
    drawn = lines(plot.least_lipschitz(survey, SIZES, 0.3, code="sigmoid", ax=ax))
    for label, field in [("certified", "certified"), ("conditional on the entropy", "value")]:
        floor = jb.mse_floor(survey, SIZES, 10 ** drawn[label].get_ydata(), code="sigmoid")
        assert getattr(floor, field) == pytest.approx([0.3, 0.3], rel=1e-3)


def test_a_square_sweep_is_not_transposed():
    latent, k = np.array([70.0, 1.0, 30.0]), np.array([0.1, 10.0, 1000.0])
    expected = np.asarray(jb.bounds.noise_bound(100, np.sort(latent), k[:, None], 0.0).value)
    for x, y in [(latent[:, None], k), (latent, jb.Lipschitz(log=np.log(k[:, None])))]:
        bound = jb.bounds.noise_bound(100, x, y, 0.0)
        ax = plot.sweep(x, y, bound, xlabel="l", ylabel="K", ax=Figure().subplots())
        cells = ax.collections[0].get_array()
        assert cells.filled(0) == pytest.approx(expected, rel=1e-4)
        assert cells.mask.tolist() == [[False, False, True]] * 3
        assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "log")


def test_a_sweep_hatches_conditional_floors(ax):
    certified, conditional = np.array([[3.0, 1], [2, 0]]), np.array([[1.0, 2], [1, 0]])
    floor = jb.Floor(np.maximum(certified, conditional), certified, conditional, *[None] * 4)
    plot.sweep([1, 2], [3, 4], floor, xlabel="l", ylabel="K", ax=ax)
    assert (~ax.collections[1].get_array().mask).tolist() == [[False, True], [False, False]]


@pytest.fixture(scope="module")
def detection(survey):
    """A made-up run of three records, whose last is below the conditional floor alone."""
    train_mse, k = np.array([0.9, 0.5, 0.001]), np.array([0.5, 5.0, 20.0])
    history = jb.autoencoder.History(np.array([0, 10, 20]), train_mse, np.log(k), train_mse + 0.5)
    model = jb.autoencoder.SigmoidAutoencoder(10, 4)
    run = jb.autoencoder.Run({}, [], history, None, "frobenius", model, True)
    comparison = jb.studies.compare_to_floor(survey, train_mse, 4, k, code="sigmoid")
    return jb.studies.Detection(run, jax.device_get(comparison), 0)


def test_training_marks_the_crossing_and_what_it_assumes(detection, survey, ax):
    drawn, history = lines(plot.training(detection, ax=ax)), detection.history
    floor = jb.mse_floor(survey, 4, history.lipschitz, code="sigmoid")
    assert drawn["training"].get_ydata() == pytest.approx(history.train_mse)
    assert drawn["validation"].get_ydata() == pytest.approx(history.validation_mse)
    assert drawn["certified floor"].get_ydata() == pytest.approx(floor.certified)
    conditional = drawn["conditional floor"].get_ydata()
    assert conditional[-1] == pytest.approx(floor.conditional[-1])
    assert drawn["conditional alarm, epoch 20"].get_xdata() == [20, 20]


def test_training_draws_each_seed(detection, ax):
    errors = np.arange(6.0).reshape(2, 3)
    history = detection.history.replace(train_mse=errors, validation_mse=None)
    plot.training(detection.run.replace(history=history), ax=ax)
    assert [line.get_ydata().tolist() for line in ax.lines] == errors.tolist()


def test_long_records_print_briefly(detection):
    long = jax.tree.map(lambda each: np.tile(each, 100), detection)
    fit_history = History(*np.ones((5, 300)))
    for result in (long.history, long.history.lipschitz, long.comparison, fit_history):
        assert "\n" not in repr(result) and len(repr(result)) < 300
    assert "train_mse=[0.9 0.5 ... 0.5 0.001]" in repr(long.history)


def test_a_trajectory_marks_its_least_kl(ax):
    step = np.array([0, 1, 10, 100])
    flow = potential.Trajectory(step, step / 2, None, -np.arange(4.0), step * 3.0)
    drawn = lines(plot.trajectory(flow, [1.0, 0.5, 0.1, 2.0], ax=ax))
    assert drawn["least KL, 0.1 at time 5"].get_xydata().tolist() == [[5, 0.1]]
    assert drawn["RKHS norm (right)"].get_ydata() == pytest.approx(flow.norm)
    with pytest.raises(ValueError, match="each of 4 records"):
        plot.trajectory(flow, [1.0], ax=ax)


def gaussian(mean):
    model = potential.RandomFeatures(width=4)
    variables = jax.jit(model.init)(KEY, np.zeros((1, len(mean))))
    return potential.normalize(KEY, model, variables, potential.gaussian_base(mean))


def test_a_density_in_one_dimension_covers_its_mass(ax):
    x, heights = lines(plot.density(gaussian([50.0]), [49.0, 51.0], ax=ax))["density"].get_data()
    assert heights == pytest.approx(np.exp(-((x - 50) ** 2) / 2) / np.sqrt(2 * np.pi), abs=1e-4)
    assert np.trapezoid(heights, x) == pytest.approx(1, abs=2e-3)


def test_a_density_in_two_dimensions_is_not_transposed(ax):
    plot.density(gaussian([3.0, -1.0]), limits=(-5, 5), ax=ax)
    mesh = ax.collections[0]
    peak = np.unravel_index(mesh.get_array().argmax(), mesh.get_array().shape)
    assert np.asarray(mesh.get_coordinates())[peak] == pytest.approx([3, -1], abs=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: plot.floors(s, [], 5, code="sigmoid"), "latent is empty"),
        (lambda s: plot.floors(s, SIZES, 5, code="sigmoid", target=-1), "target"),
        (lambda s: plot.floors(s, SIZES, 5, code="sigmoid", ax=Figure()), "one matplotlib axis"),
        (lambda s: plot.noise_objective(100, [1, 2], 1, 0), "plot.sweep"),
        (lambda s: plot.sweep([1, 2], [1, 2, 3], X, xlabel="", ylabel=""), "no grid"),
        (lambda s: plot.sweep([1, 2], [1], [[1, 2]], xlabel="", ylabel=""), "no grid"),
        (lambda s: plot.training(s), "not be a Survey"),
        (lambda s: plot.trajectory(s), "potential.flow"),
        (lambda s: plot.density(s), "potential.fit"),
    ],
)
def test_bad_input_is_refused_and_opens_no_figure(call, message, survey):
    before = pyplot.get_fignums()
    with pytest.raises(ValueError, match=message):
        call(survey)
    assert pyplot.get_fignums() == before


def test_a_new_axis_is_saved_and_replaces_nothing_unasked(tmp_path):
    ax, path = plot.noise_objective(100, 20, 0.1, 0.0), tmp_path / "f.PNG"
    pyplot.close(ax.figure)
    path.write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        plot.save(ax, path)
    assert path.read_text() == "mine"
    plot.save(ax, path, overwrite=True)
    assert pyplot.imread(path).shape[:2] == (600, 960)
    assert os.listdir(tmp_path) == ["f.PNG"]


def test_without_matplotlib_the_package_loads_and_a_plot_names_the_extra():
    script = (
        "import sys; sys.modules['matplotlib'] = None; import jaxbound as jb; "
        "draw = jb.plot.noise_objective; print('loaded'); draw(100, 20, 0.1, 0.0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "loaded\n"
    assert done.stderr.strip().endswith('pip install ".[plot]"')

import jax
import numpy as np
import pytest

from jaxbound import entropy, files
from jaxbound.entropy._screening import screen

NORMAL = np.random.default_rng(0).normal(size=(1500, 4))


def screened(x, step=None, groups=None):
    return screen(np.random.default_rng(0), x, step, groups)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.maximum(NORMAL, -2), {}, "column 0 has an atom.*step="),
        (np.where(np.arange(1500)[:, None] < 100, 0, NORMAL), {}, "atom: 6.7% of it is 0"),
        (NORMAL.round(1), {}, "coarse grid, of spacing 0.1.*step="),
        (NORMAL > 0, {}, "coarse grid, of spacing 1"),
        ((NORMAL + 1e6).astype(np.float32), {}, "coarse grid, of spacing 0.0625"),
        (np.c_[NORMAL, NORMAL[:, 0] > 0], {"step": [1, 0, 0, 0, 0]}, "column 4"),
        ((NORMAL * 30).round(), {"step": 1 / 255}, "255 times finer"),
        (np.c_[NORMAL, NORMAL.sum(1)], {}, "collinear.*principal"),
        (np.c_[NORMAL, NORMAL.sum(1) + 50].astype(np.float32), {}, "collinear"),
        (np.c_[NORMAL, np.exp(-NORMAL[:, 1])], {}, "column 4 is a monotone function of column 1"),
        (NORMAL / np.linalg.norm(NORMAL, axis=1, keepdims=True), {}, "every row has length 1"),
        (NORMAL.reshape(60, 100), {}, "60 distinct rows of 100.*principal"),
        (np.tile(NORMAL[:10], (9, 1)), {}, "only 10 distinct rows"),
        (NORMAL[:5], {}, "at least 20 rows"),
        (NORMAL * 1e200, {}, "too large or too small"),
        (NORMAL * 1e-200, {}, "too large or too small"),
        (np.r_[NORMAL, np.full((1, 4), 1e9)], {}, "any row that lies far"),
        (np.ones((50, 2)), {}, "constant"),
        (np.r_[NORMAL[:, 0], np.nan], {}, "NaN"),
        (NORMAL, {"step": -1}, "step must be finite and at least 0"),
        (NORMAL, {"step": [1, 1]}, "one for each of 4 columns"),
        (NORMAL, {"groups": [1, 2]}, "one label for each"),
    ],
)
def test_data_without_a_density_is_refused_with_the_remedy(x, options, message):
    with pytest.raises(ValueError, match=message):
        entropy.estimate(x, **options)


def test_tracing_is_refused():
    with pytest.raises(ValueError, match="cannot run under jit"):
        jax.jit(entropy.estimate)(NORMAL)


@pytest.mark.parametrize("x", [NORMAL.round(3), NORMAL.astype(np.float16), NORMAL[:, :1].round(3)])
def test_fine_grids_pass_with_their_ties_broken(x):
    rows = screened(x).rows
    np.testing.assert_allclose(rows, x, atol=0.05)
    assert len(np.unique(rows[:, 0])) == len(x)


def test_copies_are_dropped_but_chance_coincidences_stay():
    assert screened(np.repeat(NORMAL, 3, axis=0)).copies == 3000
    assert screened(np.tile((NORMAL * 50).round(), (2, 1)), step=1).copies == 1500
    assert screened(NORMAL.round(), step=1).copies == 0
    assert screened(np.eye(4)[NORMAL.argmax(1)], step=1).copies == 0


def test_noise_fills_each_cell_of_the_columns_that_vary():
    x = np.c_[np.zeros(1500), NORMAL[:, 0].round(), NORMAL[:, 1]]
    data = screened(x, step=[1, 1, 0])
    noise = data.rows - x[:, 1:]
    assert data.mask.tolist() == [False, True, True] and data.step.tolist() == [1, 1, 0]
    assert abs(noise[:, 0]).max() <= 0.5 and noise[:, 0].var() == pytest.approx(1 / 12, rel=0.1)
    assert not noise[:, 1].any()


def test_mnist_needs_its_step(mnist_folder):
    images = files.read(mnist_folder / "t10k-images-idx3-ubyte.gz")[:2000]
    with pytest.raises(ValueError, match=r"atom.*step="):
        entropy.estimate(images)
    assert screened(images, step=1 / 255).rows.shape == (2000, (np.ptp(images, axis=0) > 0).sum())

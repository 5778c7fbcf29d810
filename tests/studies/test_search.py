import functools

import jax
import numpy as np
import pytest

import jaxbound as jb

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)


@pytest.fixture
def search(cube, survey):
    settings = {"x": cube[1], "survey": survey, "latents": [22, 1], "target": 1.1, "max_norm": 4}
    return functools.partial(jb.studies.search_latent, KEY, **settings, epochs=100, hidden=())


def test_it_skips_what_is_ruled_out_and_finds_the_rest(search):
    found = search()
    assert (found.skipped, found.best, found.suspect) == ([1], 22, False)
    skipped, trained = found.trials
    assert skipped.floor == pytest.approx(float(jb.bounds.tube_bound(24, 1, 1.0, 0.0).value), 1e-4)
    assert (skipped.mse, skipped.seconds) == (None, 0)
    assert trained.floor < trained.mse <= 1.1
    assert trained.seconds > 0
    assert found.run.history.train_mse[-1] < trained.mse
    (kernel,) = jb.autoencoder.decoder_kernels(found.run.params)
    assert 3.99 < np.linalg.norm(np.asarray(kernel, float), 2) <= 4
    assert "skipped, given the entropy" in repr(found)


def test_missing_the_target_gives_no_best(search):
    found = search(epochs=1)
    assert (found.skipped, found.best, found.run) == ([1], None, None)
    assert "missed" in repr(found)
    assert search(target=1e-9).skipped == [1, 22]


@pytest.mark.parametrize(("scale", "rows"), [(255, 16), (3, 400)])
def test_a_survey_from_before_rescaling_is_refused(search, cube, scale, rows):
    with pytest.raises(ValueError, match="after rescaling"):
        search(survey=jb.survey(scale * cube[1][:rows]))


def test_many_keys_are_refused_before_training(search):
    with pytest.raises(ValueError, match="one key"):
        search.func(jax.random.split(KEY), **search.keywords)


def test_a_refuted_floor_is_reported(search):
    found = search()
    skipped, trained = found.trials
    assert "too high" in repr(found.replace(trials=(skipped, trained.replace(floor=1.1))))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"latents": []}, "latents is empty"),
        ({"latents": [1, 2.5]}, "each latent size"),
        ({"target": np.nan}, "target"),
        ({"max_norm": None}, "no floor"),
        ({"norm": "max"}, "norm must be"),
        ({"x": np.full((9, 24), 2.0)}, r"\[0, 1\]"),
        ({"x": np.zeros((9, 3))}, "survey is of 24"),
    ],
)
def test_bad_input_is_refused(search, changes, message):
    with pytest.raises(ValueError, match=message):
        search(**changes)

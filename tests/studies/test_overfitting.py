import functools

import jax
import numpy as np
import pytest
from flax import serialization

import jaxbound as jb
from jaxbound.studies import Verdict, detect_overfitting, probe_overfitting

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compilation")]

KEY = jax.random.key(0)
MODEL = jb.autoencoder.SigmoidAutoencoder(24, 1)


@pytest.fixture(scope="module")
def detect(cube):
    x, validation = cube
    return functools.partial(
        detect_overfitting, KEY, MODEL, x, epochs=6000, validation=validation, record_every=200
    )


def test_memorizing_raises_the_alarm_and_the_gap_is_real(detect, survey):
    found = detect(survey)
    history = found.history
    tube = jb.bounds.tube_bound(24, 1, history.lipschitz, 0.0).value
    np.testing.assert_allclose(found.floor, tube, rtol=1e-4)
    first = np.flatnonzero(history.train_mse < tube)[0]
    assert found.epoch == history.epoch[first] > 0
    assert found.gap == pytest.approx(float(tube[first] - history.train_mse[first]), abs=1e-4)
    assert (history.validation_mse > found.floor).all()
    assert not found.suspect
    assert f"Epoch {found.epoch}:" in repr(found)
    assert "given the entropy" in repr(found)

    assert serialization.from_bytes(found, serialization.to_bytes(found)).epoch == found.epoch

    stopped = detect(survey, stop_at_alarm=True)
    assert stopped.run.epochs == stopped.epoch == found.epoch


def test_an_early_silence_has_meaning_and_can_be_resumed(detect, survey, compilations):
    early = detect(survey, stop=lambda run: run.epochs == 200)
    assert (early.verdict, early.epoch, early.gap) == (Verdict.NO_ALARM, None, None)
    assert early.can_alarm
    compilations.clear()
    assert detect(survey, epochs=5800, resume=early.run).epoch == detect(survey).epoch
    assert compilations == []


def test_a_certified_floor_alarms_only_from_more_rows(detect, cube):
    x, others = cube
    own = detect(jb.survey(x), epochs=200)
    assert (own.verdict, own.can_alarm) == (Verdict.OWN_ROWS, False)
    assert "cannot raise an alarm" in repr(own)

    wide = jb.survey(others)
    assert detect(wide, epochs=200).verdict == Verdict.NO_ALARM
    found = jb.studies.compare_to_floor(wide, 0.5, 1, 1.0, code="sigmoid")
    assert found.alarm
    assert not found.conditional


def test_a_negligible_floor_cannot_alarm(detect, cube):
    found = detect(jb.survey(cube[0], entropy=-200.0), epochs=3000)
    assert (found.verdict, found.epoch, found.can_alarm) == (Verdict.FLOOR_TOO_LOW, None, False)


def test_a_false_entropy_is_suspected(cube, survey):
    x, validation = (rows[:, :1] * np.ones(24, np.float32) for rows in cube)
    found = detect_overfitting(KEY, MODEL, x, survey, epochs=1000, validation=validation)
    assert not found.comparison.alarm[0]
    assert found.suspect
    assert "too high" in repr(found)


def test_divergence_gives_no_verdict(detect, survey):
    run = detect(survey, epochs=0).run
    broken = run.replace(params=jax.tree.map(lambda leaf: np.asarray(leaf) * np.nan, run.params))
    with pytest.warns(RuntimeWarning, match="diverged"):
        found = detect(survey, resume=broken)
    assert (found.verdict, found.epoch, found.can_alarm) == (Verdict.DIVERGED, None, False)


def test_mismatches_are_refused(cube, survey):
    x = cube[0]
    for arguments, message in [
        ((KEY, MODEL, x, 0.0), "jb.survey"),
        ((KEY, MODEL, x, survey.replace(dim=5)), "survey is of 5 features"),
        ((jax.random.split(KEY), MODEL, x, survey), "one key"),
    ]:
        with pytest.raises(ValueError, match=message):
            detect_overfitting(*arguments, epochs=1)


def test_the_regression_probe_learns_targets_in_any_units(cube, survey):
    (x, y), held_out = ((rows, 1e6 + 1e3 * rows.sum(axis=1, dtype=float)) for rows in cube)
    probe = probe_overfitting(
        KEY, MODEL, x, y, survey, task="regression", epochs=2500, validation=held_out
    )
    history = probe.history
    assert np.mean((probe.predict(x)[:, 0] - y) ** 2) < 0.01 * y.var()
    error = np.mean((probe.predict(held_out[0])[:, 0] - held_out[1]) ** 2)
    assert history.validation_head[-1] == pytest.approx(error / y.var(), 1e-3)
    assert history.train_mse[-1] < history.train_mse[0]

    alarm = probe.comparison.replace(alarm=np.arange(6) >= 3)
    for losses, turned in [([5, 4, 3, 2, 3, 4], False), ([5, 4, 3, 4, 1, 1], True)]:
        run = probe.run.replace(history=history.replace(validation_head=np.array(losses, float)))
        crossed = probe.replace(run=run, comparison=alarm, verdict_code=Verdict.ALARM)
        assert crossed.head_turned is turned
        assert ("not turned" in repr(crossed)) is not turned


def test_the_classification_probe_fits_labels_and_is_saved(cube, survey, tmp_path):
    x = cube[0]
    labels = np.digitize(x[:, 0], [0.5])
    probe = functools.partial(probe_overfitting, KEY, MODEL, x, survey=survey, epochs=3000)
    found = probe(labels, task="classification")
    assert (found.predict(x).argmax(axis=1) == labels).all()
    assert found.head_turned is None
    found.run.save(tmp_path / "run")
    assert jb.autoencoder.Run.load(tmp_path / "run").model == found.run.model
    for bad in (labels + 0.5, labels - 1):
        with pytest.raises(ValueError, match="class numbers"):
            probe(bad, task="classification")
    with pytest.raises(ValueError, match="task must be"):
        probe(labels, task="ranking")

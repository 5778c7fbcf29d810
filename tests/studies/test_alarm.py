import jax
import numpy as np
import pytest

import jaxbound as jb
from jaxbound.studies import compare_to_floor


def test_the_alarm_is_training_error_below_the_tube_bound(survey):
    floor = float(jb.bounds.tube_bound(24, 1, 30.0, 0.0).value)
    errors = floor * np.array([0.5, 0.999, 1.001, 200, np.nan, -1])
    found = jax.jit(lambda error: compare_to_floor(survey, error, 1, 30.0, code="sigmoid"))(errors)
    assert found.alarm.tolist() == found.conditional.tolist() == [1, 1, 0, 0, 0, 0]
    assert found.can_alarm.tolist() == [1, 1, 1, 0, 0, 0]
    np.testing.assert_allclose(found.gap / floor, [0.5, 0.001, 0, 0, np.nan, np.nan], atol=1e-5)


def test_a_negative_error_is_refused(survey):
    with pytest.raises(ValueError, match="train_mse"):
        compare_to_floor(survey, -1.0, 1, 30.0, code="sigmoid")

import numpy as np
import pytest

from jaxbound._whitening import column_range, whitening


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(5003, 1), (5003, 3), (120, 37), (9, 600)])
def test_column_range_sees_every_row(shape, order):
    x = np.random.default_rng(0).random(shape).astype(np.float32, order)
    x[-1, 0], x[0, -1] = 2, -1
    np.testing.assert_array_equal(column_range(x), (x.min(0), x.max(0)))
    x[len(x) // 2, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        column_range(x)


@pytest.mark.parametrize("thinness", [1, 1e-6])
def test_weighted_rows_become_white(thinness):
    rng = np.random.default_rng(0)
    z, weights = rng.normal(size=(300, 3)), rng.dirichlet(np.ones(300))
    x = np.column_stack([z[:, 0], z[:, 0] + thinness * z[:, 1], np.full(300, 4.0), 1e200 * z[:, 2]])
    white = whitening(x, weights)
    np.testing.assert_allclose(np.cov(white.apply(x).T, aweights=weights), np.eye(3), atol=1e-8)
    volume = np.linalg.slogdet(np.cov(z.T, aweights=weights))[1] / 2 + np.log(thinness * 1e200)
    assert white.log_volume == pytest.approx(volume, abs=1e-8)

import numpy as np
import pytest

from uav_follow.tracking.dcf import CorrelationFilter, compute_spectrum
from uav_follow.tracking.search_window import COLUMN_COUNT, ROW_COUNT, CellLayout

FEATURES = np.random.default_rng(0).normal(size=(8, ROW_COUNT, COLUMN_COUNT)).astype(np.float32)


def test_matrix_dft_equals_numpy_fft():
    assert np.allclose(compute_spectrum(FEATURES), np.fft.rfft2(FEATURES), atol=1e-3)


@pytest.mark.parametrize(("shift_x", "shift_y"), [(0, 0), (5, -3), (-9, 4)])
def test_response_peak_follows_a_shift_of_the_features(shift_x, shift_y):
    spectrum = compute_spectrum(FEATURES)
    dcf = CorrelationFilter(CellLayout(5.0, 10.0), spectrum, spectrum, (18.0, 14.0))
    response = dcf.compute_response(compute_spectrum(np.roll(FEATURES, (shift_y, shift_x), axis=(1, 2))))
    (peak,) = dcf.find_peaks(response, 0.5, 3)
    assert (peak.column, peak.row) == pytest.approx((18 + shift_x, 14 + shift_y), abs=0.2)

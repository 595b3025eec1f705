"""Rounding noise does not become a feature, and nothing else is lost."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuscale as gs
from tests.optional import da, pd, pl

every_scaler = pytest.mark.parametrize("make", [gs.StandardScaler, gs.MinMaxScaler, gs.RobustScaler])
NOISE = np.array([[0.1 + 0.2], [0.3], [0.3]])
IDS = [2**50, 2**50, 2**50 + 2, 2**50 + 2]


def stretch(scaler, X):
    """How far apart the scaler puts the ends of each feature."""
    scaled = np.asarray(scaler.fit_transform(X))
    return (np.nanmax(scaled, axis=0) - np.nanmin(scaled, axis=0)).tolist()


@every_scaler
def test_noise_is_not_stretched(backend, make):
    scaler = make().fit(backend.array(NOISE))
    assert scaler.scale_ == 1
    assert_allclose(backend.host(scaler.transform(backend.array([[0.31]]))), 0.01, rtol=1e-13)
    assert_allclose(scaler.inverse_transform([[0.01]]), 0.31, rtol=1e-15)


@every_scaler
@pytest.mark.parametrize("unit", [2.0**-900, -1.0, 1.0, 2.0**1000])
@pytest.mark.parametrize("repeats", [2, 5000])
def test_the_limit_depends_on_neither_unit_nor_rows(make, unit, repeats):
    at_the_limit, beyond_it = [1, 1 - 2.0**-46], [1, 1 - 2.0**-46 - 2.0**-53]
    X = np.repeat(np.c_[at_the_limit, beyond_it] * unit, repeats, axis=0)
    scaler = make().fit(X)
    assert scaler.scale_[0] == 1
    assert np.ptp(scaler.transform(X)[:, 1]) == pytest.approx(2 if make is gs.StandardScaler else 1)


def test_robust_judges_by_the_magnitude_at_its_quantiles():
    assert gs.RobustScaler().fit([[0.0], [1.0], [2.0], [3.0], [1e300]]).scale_ == 2
    assert gs.RobustScaler().fit([[-9.0], [0.3], [0.3], [0.1 + 0.2], [9.0]]).scale_ == 1


@every_scaler
def test_integers_and_float32_are_constant_only_when_equal(backend, make):
    for column, dtype in [(IDS, "int64"), ([2**24, 2**24, 2**24 + 2, 2**24 + 2], "float32")]:
        scaled = backend.host(make().fit_transform(backend.array(np.c_[column], dtype)))
        assert np.ptp(scaled) == (2 if make is gs.StandardScaler else 1)


@every_scaler
@pytest.mark.parametrize(
    "hold",
    [
        lambda: pd.DataFrame({"id": IDS, "x": np.float64(IDS)}),
        lambda: pd.DataFrame({"id": pd.array([*IDS, None], "Int64"), "x": np.float64([*IDS, np.nan])}),
        lambda: pl.DataFrame({"id": [[each] for each in IDS], "x": np.float64(IDS)}),
        lambda: [*([each, float(each)] for each in IDS), [None, None]],
    ],
)
def test_an_integer_column_beside_floats_is_still_integer(make, hold):
    assert stretch(make(), hold()) == [2 if make is gs.StandardScaler else 1, 2]
    assert (make().fit(hold()).scale_[1], np.nanmax(gs.minmax_scale(hold()), axis=0).tolist()) == (1, [1, 2])


@pytest.mark.parametrize("hold", [lambda X: X, lambda X: da.from_array(X, 2)])
def test_masked_integers_are_still_integers(hold):
    assert stretch(gs.MinMaxScaler(), hold(np.ma.masked_equal(np.c_[[*IDS, 0]], 0))) == [1]


@pytest.mark.parametrize("make", [gs.StandardScaler, gs.MinMaxScaler])
@pytest.mark.parametrize("column", [NOISE, np.c_[IDS]])
def test_parts_and_files_agree_with_the_whole(make, column, tmp_path):
    gs.save(make().fit([[np.nan]]).partial_fit(column[:1]), tmp_path / "first")
    first, rest = gs.load(tmp_path / "first"), column[1:]
    for scaler in (first.merge(make().fit(rest)), first.partial_fit(rest)):
        gs.save(scaler, tmp_path / "whole")
        assert_array_equal(gs.load(tmp_path / "whole").scale_, make().fit(column).scale_)


def test_given_constants_are_taken_at_their_word():
    assert gs.MinMaxScaler.from_range(0.3, 0.1 + 0.2).transform(NOISE).tolist() == [[1], [0], [0]]
    scaler = gs.MinMaxScaler().fit(NOISE)
    scaler.data_max_ = [0.8]
    assert scaler.transform([[0.8]]) == 1


def test_a_scaler_saved_by_the_first_release_keeps_its_results():
    """Release 0.1.0 wrote it from a MinMaxScaler fitted on NOISE."""
    scaler = gs.load(Path(__file__).parent / "saved/0.1.0/near-constant.safetensors")
    assert scaler.transform(NOISE).tolist() == [[1], [0], [0]]


def test_describe_agrees():
    assert gs.describe(np.c_[NOISE, [1, 2, 3]])["constant"].tolist() == [True, False]

"""Long columns are read once for their quantiles, and a sample that misleads costs only time."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from benchmarks.gpu import floors
from gpuscale._kernels.cuda import launcher, radix, selection
from gpuscale._kernels.cuda.selfcheck import numbers
from tests.cuda.helpers import on_host

N_ROWS = 2**14


@pytest.fixture
def passes(cupy, monkeypatch):
    """Fits and checks a RobustScaler. Gives the kernels that read the data, and how many values they list."""
    monkeypatch.setattr(selection, "LONG_COLUMN", N_ROWS)
    monkeypatch.setattr(selection, "MANY_VALUES", 0)
    launch = launcher.launch

    def fit(values, **options):
        X, kernels, listed = cupy.asarray(values), [], []

        def watched(kernel, programs, *arguments, **constants):
            launch(kernel, programs, *arguments, **constants)
            if arguments[0].data.mem is X.data.mem:
                kernels.append(kernel.fn.__name__)
                listed.extend([int(arguments[4].sum())] if kernel is selection._sift else [])

        monkeypatch.setattr(launcher, "launch", watched)
        found, known = gs.RobustScaler(**options).fit(X), on_host(gs.RobustScaler(**options).fit, values)
        assert_array_equal([found.center_, found.scale_], [known.center_, known.scale_])
        return kernels, sum(listed)

    return fit


def awkward_columns():
    X = numbers((N_ROWS, 8), np.dtype("float32"))
    X[:, 1] = np.sort(X[:, 1])
    X[:, 2] = np.arange(N_ROWS) % 2  # the median lies between two runs of ties
    X[:, 3] = np.round(X[:, 3] / 3)
    X[np.arange(N_ROWS) % 4 > 0, 4] = np.nan
    X[:, 5] = np.nan
    X[:, 6] *= 1e-42
    X[3:, 7] = np.nan
    return X


@pytest.mark.parametrize("quantiles", [(25, 75), (0, 100), (49, 50)])
def test_two_passes_and_an_atomic_for_few_values(passes, quantiles):
    X = awkward_columns()
    kernels, listed = passes(X, quantile_range=quantiles)
    assert kernels == ["_column_sums", "_sample", "_sift"] and 0 < listed < X.size / 3


def test_the_floor_counts_the_launches(cupy, emulator, passes, monkeypatch):
    monkeypatch.setattr(radix, "_LONG_COLUMN", 0)
    passes(X := awkward_columns())
    X = cupy.asarray(X)
    with emulator.counting() as counted:
        gs.RobustScaler().fit(X)
    assert len(counted.waits) == 3
    assert len(counted.launches) == sum(step.launches for step in floors.robust(*X.shape))


def test_images_of_integers(passes):
    assert passes(numbers((16, 2, 32, 32), np.dtype("int64")), feature_axis=1)[0][-1] == "_sift"


@pytest.mark.parametrize("sampled", [-1e3, 1e3, (-1e3, 1e3)], ids=["too low", "too high", "too wide"])
def test_a_sample_that_misleads_costs_only_time(passes, sampled):
    X = numbers((N_ROWS, 8), np.dtype("float32"))
    rows = (np.arange(N_ROWS // 16) * 0x9E3779B9 % 2**32) * N_ROWS // 2**32
    X[rows, 0] = np.resize(sampled, len(rows))
    assert "_count_digits" in passes(X)[0]


@pytest.mark.parametrize("zeros", [-1, 0, 1])
def test_a_rank_just_outside_its_bracket_is_noticed(passes, monkeypatch, cupy, zeros):
    """Every bracket holds only the ones, which begin or end within a place of the median."""

    passes(X := np.zeros((N_ROWS, 8), "float32"))  # so that the first-use check is past
    monkeypatch.setattr(
        selection, "_bracket_ends", lambda X, layout, tile, wanted, _: cupy.ones(wanted.shape)
    )
    for ends in ((0, 1), (1, 2)):
        X[: N_ROWS // 2 + zeros], X[N_ROWS // 2 + zeros :] = ends
        inside = zeros < 0 if ends == (0, 1) else zeros > 0
        assert ("_count_digits" in passes(X, quantile_range=(50, 50))[0]) != inside

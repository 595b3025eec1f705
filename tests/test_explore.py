"""`describe` and the plots."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine

import gpuscale as gs
from tests.optional import pd

X, Y = load_wine(return_X_y=True)
quick = pytest.mark.backends(keep=lambda backend: not backend.slow)


@quick
def test_describe_matches_pandas(backend):
    values = np.c_[X, np.ones(len(X))]
    values[:9, 0], values[0, 1] = np.nan, 500
    table = gs.describe(backend.array(values), "minmax", new=backend.array(values[9:] * 1.1))
    frame, names = pd.DataFrame(values), {"q25": "25%", "median": "50%", "q75": "75%"}
    scaled = (frame - frame.min()) / (frame.max() - frame.min()).replace(0, 1)
    for name in ("mean", "std", "min", "q25", "median", "q75", "max"):
        for prefix, source in (("", frame), ("scaled_", scaled)):
            wanted = source.std(ddof=0) if name == "std" else source.describe().loc[names.get(name, name)]
            assert_allclose(table[prefix + name], wanted, rtol=1e-13)
    assert table["missing"].tolist() == [9] + [0] * 13
    assert np.flatnonzero(table["constant"]).tolist() == [13] and np.flatnonzero(
        table["squeezed"]
    ).tolist() == [1]
    assert_array_equal(table["new_outside"], (frame[9:] * 1.1 > frame.max()).mean())


def test_distance_share_is_that_of_the_pairwise_distances():
    squares = ((X[:, None] - X) ** 2).sum(axis=(0, 1))
    assert_allclose(gs.describe(X)["distance_share"], squares / squares.sum(), rtol=1e-12)


def test_only_a_curve_takes_the_skew_away():
    skewed = np.c_[2.0 ** np.arange(9), -(2.0 ** np.arange(9)), np.ones(9)]  # quartiles 4, 16 and 64
    tables = {name: gs.describe(skewed, name) for name in ("robust", "quantile", "power")}
    assert_allclose(tables["robust"]["quartile_skew"], [0.6, -0.6, 0])
    assert_allclose(tables["robust"]["scaled_quartile_skew"], [0.6, -0.6, 0])
    assert_allclose(tables["quantile"]["scaled_quartile_skew"], 0, atol=1e-15)
    assert_allclose(tables["power"]["scaled_quartile_skew"], 0, atol=0.05)
    assert " -0.60 " in repr(tables["power"])


def test_plots_of_skewed_data():
    pytest.importorskip("matplotlib").use("agg")
    import matplotlib.pyplot as plt

    from gpuscale import plot

    skewed = np.exp(X[:, :2] * 2)
    quantile, power = plot.features(skewed, ["quantile", "power"])
    assert (quantile.dataLim.x0, quantile.dataLim.x1) == (
        0,
        1,
    ) and -4 < power.dataLim.x0 < power.dataLim.x1 < 4
    (panel,) = plot.decision_regions(skewed, Y, scalers=[gs.PowerTransformer("box-cox")])
    assert len(np.unique(panel.collections[0].get_array())) > 1
    plt.close("all")


def test_names_stay_text_and_the_input_stays_whole():
    pytest.importorskip("polars")
    frame = pd.DataFrame({"<script>alert(1)</script>": [1.0, 2.0], "a\x1b[2J&b": [3.0, 5.0]})
    table = gs.describe(frame, "standard")
    assert "<script>" not in table._repr_html_() and "&lt;script&gt;" in table._repr_html_()
    assert "\x1b" not in repr(table)
    assert list(table.to_pandas().index) == list(frame) == table.to_polars()["feature"].to_list()
    values = X.copy()
    gs.describe(values, gs.StandardScaler(copy=False).fit(X))
    assert_array_equal(values, X)


def test_a_wide_table_is_shortened():
    lines = repr(gs.describe(np.eye(100))).splitlines()
    assert len(lines) == 63 and lines[32].startswith("(40 more)")


@pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "strict-device") or backend.gpu)
def test_plots(backend):
    pytest.importorskip("matplotlib").use("agg")
    import matplotlib.pyplot as plt

    from gpuscale import plot

    rows = backend.array(X)
    unscaled, minmax = plot.features(rows, [None, "minmax"], ax=plt.subplots(1, 2)[1])
    assert (unscaled.dataLim.x1, minmax.dataLim.x0, minmax.dataLim.x1) == (1680, 0, 1)
    stripes, regions = plot.decision_regions(rows, backend.array(Y), (12, 10), max_rows=100)
    assert sum(len(dots.get_offsets()) for dots in regions.collections[1:]) == 100
    changes_with_hue = [
        (np.ptp(panel.collections[0].get_array(), axis=0) > 0).mean() for panel in (stripes, regions)
    ]
    assert changes_with_hue[0] < 0.1 < 0.5 < changes_with_hue[1]
    model = gs.KNeighborsClassifierCV(n_neighbors=[1, 3, 5], cv=2).fit(rows, Y)
    assert max(line.get_ydata().max() for line in plot.scores(model).lines) == model.best_score_
    plt.close("all")

"""Vectors, names and masks come through every container."""

import re
import tracemalloc
from collections import deque

import narwhals as nw
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import ColumnTransformer

import gpuscale as gs
from gpuscale._inputs import read
from tests.optional import da, dd, pa, pd, pl, torch, xr

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:The PyTorch API of MaskedTensors")

VECTORS = np.array([[0, 8], [1, 2], [4, 4], [7, 6]], np.float32)
AGES = np.array([30, 50, 20, 90])


def as_read(X):
    """The values that gpuscale sees."""
    return gs.StandardScaler(with_mean=False, with_std=False).fit_transform(X)


def arrow(rows, size=-1):
    return pa.array(rows, pa.list_(pa.float32(), size))


# Each makes a frame from a column of vectors, given as lists, and any other columns.
FRAMES = {
    "polars Array": lambda e, **more: pl.DataFrame(
        {"e": pl.Series(e, dtype=pl.Array(pl.Float32, 2)), **more}
    ),
    "polars List": lambda e, **more: pl.DataFrame({"e": pl.Series(e, dtype=pl.List(pl.Float32)), **more}),
    "arrow list": lambda e, **more: pa.table({"e": arrow(e), **more}),
    "arrow fixed list": lambda e, **more: pa.table({"e": arrow(e, 2), **more}),
    "arrow batch": lambda e, **more: pa.record_batch({"e": arrow(e), **more}),
    "pandas arrays": lambda e, **more: pa.table({"e": arrow(e), **more}).to_pandas(),
    "pandas lists": lambda e, **more: pd.DataFrame({"e": e, **more}),
    "pandas arrow": lambda e, **more: pa.table({"e": arrow(e), **more}).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_column_of_vectors_is_unpacked(kind):
    alone, beside = FRAMES[kind](VECTORS.tolist()), FRAMES[kind](VECTORS.tolist(), age=AGES)
    assert_array_equal(as_read(alone), VECTORS, strict=kind != "pandas lists")
    assert_array_equal(as_read(beside), np.c_[VECTORS, AGES])
    scaler = gs.StandardScaler().fit(beside)
    assert scaler.mean_.tolist() == [3, 5, 47.5]
    assert scaler.get_feature_names_out().tolist() == ["e_0", "e_1", "age"]
    assert gs.NearestNeighbors(n_neighbors=1).fit(alone).kneighbors(alone)[1].ravel().tolist() == [0, 1, 2, 3]
    assert "e_1" in repr(gs.describe(beside))


@pytest.mark.parametrize("kind", FRAMES)
def test_missing_vectors_and_entries_are_nan(kind):
    frame = FRAMES[kind]([None, [1, None], [3, 4]])
    assert_array_equal(as_read(frame), [[np.nan, np.nan], [1, np.nan], [3, 4]])


@pytest.mark.parametrize("kind", [kind for kind in FRAMES if "Array" not in kind and "fixed" not in kind])
def test_ragged_vectors_are_named(kind):
    with pytest.raises(
        ValueError, match="column 'e' of X are ragged: row 2 has length 1, but row 0 has length 2"
    ):
        as_read(FRAMES[kind]([[1, 2], [3, 4], [5]], age=[1, 2, 3]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: pd.Series(list(VECTORS)),
        lambda: pd.Series(list(VECTORS)).to_numpy(),
        lambda: pd.DataFrame({"e": list(VECTORS)}).to_numpy(),
        lambda: pd.Series(list(torch.tensor(VECTORS))),
        lambda: pl.Series(VECTORS),
        lambda: arrow(VECTORS.tolist()),
        lambda: pa.chunked_array([arrow(VECTORS.tolist(), 2)]).slice(0, 4),
        lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS),
    ],
)
def test_a_series_of_vectors_is_a_matrix(make):
    assert_array_equal(as_read(make()), VECTORS, strict=True)


def test_vectors_in_a_numbered_column():
    frame = pd.DataFrame({0: list(VECTORS), 1: AGES})
    assert_array_equal(as_read(frame), np.c_[VECTORS, AGES])
    with pytest.raises(ValueError, match="order"):
        gs.StandardScaler().fit(frame).transform(frame[[1, 0]])


@pytest.mark.parametrize("wrap", [nw.from_native, lambda frame: dd.from_pandas(frame, 2)])
def test_set_output_keeps_the_index_and_the_names(wrap):
    frame = pd.DataFrame(VECTORS, index=[5, 6, 7, 9], columns=["a", "b"])
    scaler = gs.MinMaxScaler.from_range(0, 8).set_output(transform="pandas")
    with pytest.warns(UserWarning, match="fitted without feature names"):
        pd.testing.assert_frame_equal(scaler.transform(wrap(frame)), frame / 8)


def test_vectors_in_a_column_transformer():
    frame = pd.DataFrame({"e": list(VECTORS), "age": AGES})
    columns = ColumnTransformer([("unit", gs.MaxAbsScaler(), ["e"])]).set_output(transform="pandas")
    assert columns.fit_transform(frame)["unit__e_1"].tolist() == [1, 0.25, 0.5, 0.75]
    assert columns.get_feature_names_out().tolist() == ["unit__e_0", "unit__e_1"]
    with pytest.raises(ValueError, match="input_features"):
        columns.named_transformers_["unit"].get_feature_names_out(["age"])


STRUCTS = [{"x": 1, "in": {"e": [2.0, 3.0]}}, None, {"x": 5, "in": {"e": [6.0, 7.0]}}]


@pytest.mark.parametrize(
    "make",
    [
        lambda columns: pl.DataFrame(columns),
        lambda columns: pa.table(columns),
        lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_a_struct_gives_its_fields(make):
    frame = make({"s": STRUCTS, "n": [0, 1, 2]})
    assert_array_equal(as_read(frame), [[1, 2, 3, 0], [np.nan, np.nan, np.nan, 1], [5, 6, 7, 2]])
    assert gs.MinMaxScaler().fit(frame).feature_names_in_.tolist() == ["s.x", "s.in.e_0", "s.in.e_1", "n"]
    assert gs.MinMaxScaler().fit(frame["s"]).feature_names_in_.tolist() == ["x", "in.e_0", "in.e_1"]
    with pytest.raises(ValueError, match="order"):
        gs.MinMaxScaler().fit(make({"s": [{"a": 1, "b": 2}]})).transform(make({"s": [{"b": 2, "a": 1}]}))
    with pytest.raises(ValueError, match=re.escape("column 's.city' of X holds the string")):
        as_read(make({"s": [{"a": 1, "city": "Oslo"}]}))


def test_a_column_of_dicts_is_named():
    with pytest.raises(TypeError, match=r"column 's' of X.*'dict'"):
        as_read(pd.DataFrame({"s": [{"a": 1}]}))


def _labelled(columns):
    return xr.DataArray(np.c_[*columns.values()], {"feature": list(columns)}, ("sample", "feature"))


NAMED = {
    "dask": lambda columns: dd.from_pandas(pd.DataFrame(columns), 2),
    "arrow batch": lambda columns: pa.record_batch(columns),
    "arrow table": lambda columns: pa.table(columns),
    "polars": lambda columns: pl.DataFrame(columns),
    "narwhals": lambda columns: nw.from_native(pd.DataFrame(columns)),
    "xarray": _labelled,
}


@pytest.mark.parametrize("kind", NAMED)
@pytest.mark.parametrize("method", ["transform", "inverse_transform", "partial_fit", "inliers", "kneighbors"])
def test_names_are_checked_in_every_container(kind, method):
    a, b = np.arange(6.0), np.arange(6.0) ** 2
    given = NAMED[kind]({"a": a, "b": b})
    model = (gs.NearestNeighbors if method == "kneighbors" else gs.StandardScaler)().fit(given)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert_array_equal(as_read(given), np.c_[a, b])
    getattr(model, method)(given)
    with pytest.raises(ValueError, match=r"same order.*\nPosition 0 has column b, and had a"):
        getattr(model, method)(NAMED[kind]({"b": b, "a": a}))
    with pytest.raises(ValueError, match="unseen at fit time:\n- c"):
        getattr(model, method)(NAMED[kind]({"a": a, "c": b}))


def test_xarray_names_lie_along_the_feature_axis():
    images = xr.DataArray(
        np.ones((2, 3, 4)), {"band": ["r", "g", "b"], "x": range(4)}, ("image", "band", "x")
    )
    scaler = gs.StandardScaler(feature_axis=1).fit(images)
    assert scaler.transform(images.isel(x=[1, 0])).shape == (2, 3, 2)
    with pytest.raises(ValueError, match="order"):
        scaler.transform(images.sel(band=["b", "g", "r"]))


def test_numbered_columns_do_not_pass_for_named_ones():
    named, numbered = pd.DataFrame(VECTORS, columns=["a", "b"]), pd.DataFrame(VECTORS)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        gs.StandardScaler().fit(named).transform(numbered)
    with pytest.raises(ValueError, match="should match"):
        gs.StandardScaler().fit(numbered).transform(named)
    with pytest.raises(TypeError, match=r"mixes \['int', 'str'\]"):
        gs.StandardScaler().fit(pd.DataFrame(VECTORS, columns=["a", 1]))


def test_a_dask_series_is_a_vector():
    assert gs.scale(dd.from_pandas(pd.Series([1.0, 3.0]), 2)).compute().tolist() == [-1, 1]


def test_a_dask_frame_stays_in_its_partitions():
    frame = pd.DataFrame({"n": pd.array([1, 2, None, 5], "Int64"), "flag": [True, False, True, True]})
    lazy = dd.from_pandas(frame, 2)
    scaled = gs.MaxAbsScaler().fit_transform(lazy)
    assert scaled.chunks == ((2, 2), (2,))
    assert_array_equal(scaled.compute(), gs.maxabs_scale(frame))
    assert_array_equal(gs.minmax_scale(lazy[lazy.flag]).compute(), gs.minmax_scale(frame[frame.flag]))
    with pytest.raises(ValueError, match="column 'city' of X holds the string"):
        gs.scale(lazy.assign(city="Oslo"))


MASKED = np.ma.masked_equal([[1], [-9999], [3]], -9999)


@pytest.fixture
def netcdf():
    with pytest.importorskip("netCDF4").Dataset("in memory", "w", diskless=True) as file:
        file.createDimension("row", None), file.createDimension("column", 1)

        def make(values, dtype, **attributes):
            name = f"v{len(file.variables)}"
            variable = file.createVariable(name, dtype, ("row", "column"), fill_value=-9999)
            variable.setncatts(attributes)
            variable[:] = values
            return variable

        yield make


def assert_the_mask_is_honoured(X):
    scaler = gs.StandardScaler().fit(X)
    assert scaler.mean_ == 2 and gs.RobustScaler().fit(X).center_ == 2
    scaled = scaler.transform(X)
    assert_array_equal(np.asarray(scaled).ravel(), [-1, np.nan, 1])
    assert np.asarray(scaler.inliers(X, 1)).all()
    with pytest.raises(ValueError, match="NaN"):
        gs.NearestNeighbors(n_neighbors=1).fit(X)
    with pytest.raises(ValueError, match="NaN"):
        np.asarray(gs.NearestNeighbors(n_neighbors=1).fit([[0]]).kneighbors(X)[0])


@pytest.mark.parametrize(("dtype", "attributes"), [("f4", {}), ("i2", {}), ("i2", {"scale_factor": 0.5})])
@pytest.mark.parametrize("budget", [None, 1e-5])
def test_a_netcdf_mask_is_honoured(netcdf, dtype, attributes, budget):
    variable = netcdf(MASKED, dtype, **attributes)
    variable.set_always_mask(budget is None)
    with gs.config_context(working_memory=budget):
        assert_the_mask_is_honoured(variable)


def test_packed_netcdf_values_are_not_cut_to_integers(netcdf):
    variable = netcdf([[0.5], [1.0], [2.5]], "i2", scale_factor=0.5)
    assert gs.RobustScaler().fit(variable).scale_ == 1
    assert gs.NearestNeighbors(n_neighbors=1).fit(variable).kneighbors()[0].ravel().tolist() == [
        0.5,
        0.5,
        1.5,
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda: list(MASKED),
        lambda: deque(MASKED),
        lambda: list(da.from_array(MASKED, 1)),
        lambda: (np.array([1]), MASKED[1], [3]),
        lambda: da.from_array(MASKED, 1),
        lambda: pd.Series(list(MASKED)),
        lambda: xr.DataArray(MASKED),
        lambda: torch.masked.masked_tensor(torch.tensor(MASKED.data), torch.tensor(~MASKED.mask)),
    ],
)
def test_a_mask_is_honoured_in_any_container(make):
    assert_the_mask_is_honoured(make())


def test_masks_in_nested_lists_and_in_batches():
    assert gs.StandardScaler().fit([list(MASKED), list(MASKED)]).mean_ == 2
    assert gs.StandardScaler().fit_batches([list(MASKED), (MASKED, "labels")]).mean_ == 2


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_list_of_rows_of_any_backend(backend, dtype):
    X = backend.array(VECTORS, dtype)
    rows = [X[row, :] for row in range(4)]
    assert gs.StandardScaler().fit(rows).mean_.tolist() == [3, 5]
    assert gs.StandardScaler().fit([[row[0], row[1]] for row in rows]).mean_.tolist() == [3, 5]
    assert gs.StandardScaler().fit_batches([rows, (X, None)]).mean_.tolist() == [3, 5]
    assert as_read(rows).dtype.name == dtype


def test_a_list_of_tensors_that_need_gradients():
    assert_array_equal(as_read(list(torch.tensor(VECTORS, requires_grad=True))), VECTORS)


def test_ragged_lists_are_named():
    with pytest.raises(ValueError, match="ragged: row 1 has length 1"):
        as_read([[1, 2], [3]])


WITH_FLAGS = {
    "pandas": lambda columns: pd.DataFrame(columns),
    "nullable pandas": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas over arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda columns: pl.DataFrame(columns),
    "arrow": lambda columns: pa.table(columns),
}


@pytest.mark.parametrize("kind", WITH_FLAGS)
def test_flags_beside_numbers_never_become_python_objects(kind):
    for flags in (np.tile([True, False], 25_000).tolist(), [True, None] * 25_000)[: 1 + (kind != "pandas")]:
        columns = {f"x{number}": np.arange(50_000.0) + 0.5 for number in range(7)} | {"flag": flags}
        frame = WITH_FLAGS[kind](columns)
        read(frame)  # imports what it needs
        tracemalloc.start()
        values = read(frame)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2.5 * values.nbytes  # an object and its pointer take four times a float64
        assert_array_equal(values, np.array(list(columns.values()), float).T)

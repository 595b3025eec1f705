"""Labels and targets, in whatever holds them."""

import datetime
from decimal import Decimal
from enum import Enum

import narwhals as nw
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs

ROWS = np.arange(3.0)[:, None]
nan = float("nan")


def pd():
    return pytest.importorskip("pandas")


def pl():
    return pytest.importorskip("polars")


def pa():
    return pytest.importorskip("pyarrow")


class MaskedStore:
    """Gives masked slices and an unmasked whole, as a netCDF4 variable does."""

    values = np.ma.masked_equal([1, -9999, 3], -9999)
    shape, dtype = values.shape, values.dtype

    def __getitem__(self, where):
        return self.values[where]

    def __array__(self, dtype=None, copy=None):
        return self.values.data


MISSING = {
    "list": lambda: ["a", nan, "b"],
    "tuple": lambda: ("a", np.float32("nan"), "b"),
    "bytes": lambda: [b"a", nan, b"b"],
    "nested list": lambda: [["a", "x"], ["b", nan], ["b", "y"]],
    "None": lambda: ["a", None, "b"],
    "objects": lambda: np.array(["a", nan, "b"], object),
    "StringDType": lambda: np.array(["a", nan, "b"], np.dtypes.StringDType(na_object=nan)),
    "NaT": lambda: np.array(["2020-01-01", "NaT", "2021-01-01"], "M8[D]"),
    "masked": lambda: np.ma.masked_equal([1, 2, 3], 2),
    "masked items": lambda: list(np.ma.masked_equal(["a", "x", "b"], "x")),
    "masked rows": lambda: list(np.ma.masked_equal([[1, 1], [2, 9], [3, 3]], 9)),
    "masked store": MaskedStore,
    "pandas NA in a list": lambda: ["a", pd().NA, "b"],
    "pandas text": lambda: pd().Series(["a", None, "b"], dtype="string"),
    "pandas Int64": lambda: pd().Series([1, None, 2], dtype="Int64"),
    "outside the bins": lambda: pd().cut([1, 99, 3], [0, 2, 4]),
    "polars categories": lambda: pl().Series(["a", None, "b"], dtype=pl().Categorical),
    "Arrow dictionary": lambda: pa().array(["a", None, "b"]).dictionary_encode(),
    "chunked dictionary": lambda: pa().chunked_array([["a", None], ["b"]]).dictionary_encode(),
    "Arrow table": lambda: pa().table({"u": [1, 2, 3], "v": [1, None, 3]}),
}


@pytest.mark.parametrize("name", MISSING)
def test_a_missing_label_is_an_error(name):
    with pytest.raises(ValueError, match="y contains NaN"):
        gs.KNeighborsClassifier(1).fit(ROWS, MISSING[name]())
    with pytest.raises(ValueError, match="y contains NaN"):
        gs.KNeighborsClassifier(1).fit(ROWS, ["a", "b", "b"]).score(ROWS, MISSING[name]())


DAYS = [datetime.date(2020, 1, day) for day in (3, 1, 2)]
PAIRS = [[1, 4], [2, 5], [3, 4]]
HELD = {
    "the text nan": (lambda: ["a", "nan", "b"], ["a", "nan", "b"]),
    "StringDType": (lambda: np.array(["b", "a", "b"], np.dtypes.StringDType()), ["b", "a", "b"]),
    "dates": (lambda: DAYS, DAYS),
    "decimals": (lambda: list(map(Decimal, "312")), [3, 1, 2]),
    "list of tensors": (lambda: list(pytest.importorskip("torch").tensor([3, 1, 2]).bfloat16()), [3, 1, 2]),
    "pandas categories": (lambda: pd().Series([7, 5, 7], dtype="category"), [7, 5, 7]),
    "pandas Int64": (lambda: pd().Series([7, 5, 2**60 + 1], dtype="Int64"), [7, 5, 2**60 + 1]),
    "pandas column of lists": (lambda: pd().Series(PAIRS), PAIRS),
    "named bins": (
        lambda: pd().cut(pd().Series([1, 3, 1]), 2, labels=["low", "high"]),
        ["low", "high", "low"],
    ),
    "polars enum": (lambda: pl().Series(["b", "a", "b"], dtype=pl().Enum(["b", "a"])), ["b", "a", "b"]),
    "polars column of lists": (lambda: pl().Series(PAIRS), PAIRS),
    "polars frame": (lambda: pl().DataFrame(PAIRS, orient="row"), PAIRS),
    "Arrow array": (lambda: pa().array(["b", "a", "b"]).dictionary_encode(), ["b", "a", "b"]),
    "Arrow table": (lambda: pa().table({"u": [1, 2, 3], "v": [4, 5, 4]}), PAIRS),
    "narwhals frame": (lambda: nw.from_native(pa().table({"u": [1, 2, 3], "v": [4, 5, 4]})), PAIRS),
    "Arrow batch": (lambda: pa().record_batch({"u": [1, 2, 3], "v": [4, 5, 4]}), PAIRS),
    "Arrow table of text": (
        lambda: pa().table({"u": list("aba"), "v": list("xxy")}),
        [*map(list, ["ax", "bx", "ay"])],
    ),
}


@pytest.mark.parametrize("name", HELD)
def test_labels_come_back_as_given(name):
    make, labels = HELD[name]
    model = gs.KNeighborsClassifier(1).fit(ROWS, make())
    assert model.predict(ROWS).tolist() == labels and model.score(ROWS, make()) == 1
    if np.array(labels).dtype.kind == "i" and np.max(labels) < 2**53:
        assert gs.KNeighborsRegressor(1).fit(ROWS, make()).predict(ROWS).tolist() == labels


def test_an_arrow_table_of_one_column():
    y = pa().table({"kind": ["b", "a", "b"]})
    with pytest.warns(UserWarning, match="column-vector"):
        model = gs.KNeighborsClassifier(1).fit(ROWS, y)
    assert model.predict(ROWS).tolist() == ["b", "a", "b"] and model.score(ROWS, y) == 1


@pytest.mark.parametrize("scoring", [None, "f1_macro", "neg_log_loss"])
def test_intervals_are_classes_in_their_own_order(scoring):
    X = np.random.default_rng(0).uniform(0, 30, (60, 2))
    bins = pd().cut(X[:, 0], [0, 5, 10, 30])
    for y in (bins, pd().Series(bins)):
        model = gs.KNeighborsClassifier(2).fit(X, y)
        assert model.classes_.tolist() == list(bins.categories)
        plain = gs.KNeighborsClassifier(2).fit(X, bins.codes)
        assert_array_equal(model.predict(X + 1), model.classes_[plain.predict(X + 1)])
        assert model.score(X + 1, y) == plain.score(X + 1, bins.codes) < 1
    model, plain = (
        gs.KNeighborsClassifierCV(scalers=[None], n_neighbors=[1, 4], cv=2, scoring=scoring).fit(X, y)
        for y in (bins, bins.codes)
    )
    assert_array_equal(model.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"])
    assert model.score(X + 1, bins) == plain.score(X + 1, bins.codes)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.array(["a", 1, "b"], object), r"mixes \['int', 'str'\]"),
        ([{1}, {2}, {1, 2}], "must be one value"),
        (list(Enum("Colour", "red green blue")), "cannot be sorted"),
    ],
)
def test_what_is_no_label_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        gs.KNeighborsClassifier(1).fit(ROWS, y)

"""Whatever happens to X or the model after fit, the answer is right or an error: no mixture, no crash."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuscale as gs
from gpuscale._search import small
from tests import oracle

X, QUERIES = oracle.make("normal", 600, 7, 5, "float32")
LABELS = np.arange(600) % 3
NEAREST = oracle.nearest(QUERIES, X, 5)[1]
VOTES = np.array([np.bincount(LABELS[rows]).argmax() for rows in NEAREST])
quick = pytest.mark.backends(keep=lambda backend: not backend.slow)
on_numpy = pytest.mark.backends(keep=lambda backend: backend.name in ("numpy", "numpy-cpu"))


@pytest.mark.backends(keep=lambda backend: not backend.name.startswith("jax"))
def test_changing_the_arrays_after_fit_changes_nothing(backend):
    rows, y, votes = backend.array([[0.0], [10.0]]), backend.array([1.0, 3.0]), backend.array([3.0, 1.0])
    model = gs.KNeighborsRegressor(2).fit(rows, y, votes)
    rows[0, 0], y[0], votes[0] = 100.0, 7.0, 0.0
    query = backend.array([[1.0]])
    assert backend.host(model.predict(query)).tolist() == [1.5]
    assert backend.host(model.kneighbors(query)[0]).tolist() == [[1, 9]]


def read_only(array):
    array.setflags(write=False)
    return array


def as_view(rows, folder):
    return read_only(rows.view()), rows


def as_frozen_owner(rows, folder):
    earlier = rows.view()
    return read_only(rows), earlier


def as_buffer(rows, folder):
    memory = bytearray(rows.tobytes())
    return (
        np.frombuffer(each, rows.dtype).reshape(rows.shape)
        for each in (memoryview(memory).toreadonly(), memory)
    )


def as_frame(rows, folder):
    return pytest.importorskip("pandas").DataFrame(rows, copy=False), rows


def as_writable_map(rows, folder):
    np.save(folder / "rows.npy", rows)
    return [np.load(folder / "rows.npy", mmap_mode="r+")] * 2


def as_read_only_map(rows, folder):
    writable = as_writable_map(rows, folder)[0]
    return np.load(folder / "rows.npy", mmap_mode="r"), writable


def as_view_of_a_map(rows, folder):
    given, writable = as_read_only_map(rows, folder)
    return np.asarray(given), writable


@on_numpy
@pytest.mark.parametrize(
    "hold",
    [as_view, as_frozen_owner, as_buffer, as_frame, as_writable_map, as_read_only_map, as_view_of_a_map],
)
def test_rows_that_anyone_can_write_to_are_copied(backend, hold, tmp_path):
    rows, queries = oracle.make("normal", 40_000, 7, 8)  # 2.5 MB
    wanted = gs.knn(rows, queries, 5)
    given, writable = hold(rows, tmp_path)
    model, borrower = (gs.NearestNeighbors(copy=copy).fit(given) for copy in (True, False))
    writable[:] = 3 * writable[::-1]
    assert_array_equal(model.kneighbors(queries), wanted)
    assert np.shares_memory(borrower._corpus.rows.held, given)


def test_bytes_need_no_copy():
    given = np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape)
    assert np.shares_memory(gs.NearestNeighbors().fit(given)._corpus.rows.held, given)


@on_numpy
@pytest.mark.parametrize("copy", [True, False])
def test_a_map_in_the_other_byte_order(backend, copy, tmp_path):
    both = np.r_[X, QUERIES].astype(X.dtype.newbyteorder())
    rows, queries = np.split(as_writable_map(both, tmp_path)[0], [len(X)])
    assert_array_equal(gs.NearestNeighbors(copy=copy).fit(rows).kneighbors(queries)[1], NEAREST)


@on_numpy
def test_a_model_unpickled_onto_maps_keeps_its_index(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(small, "_MOST_VALUES", 0)  # so few rows would need no index
    model = gs.KNeighborsClassifier().fit(X, LABELS)
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    for builds in (1, 0):
        with gs.record_kernels() as ran:
            assert_array_equal(loaded.predict(QUERIES), VOTES, strict=True)
        assert [primitive for primitive, _ in ran].count("screen") == builds
    assert not loaded._corpus.rows.held.flags.writeable  # still the file's pages
    assert_array_equal(pickle.loads(pickle.dumps(loaded)).predict(QUERIES), VOTES)


def test_a_mapped_model_whose_file_is_overwritten(tmp_path):
    path, other = tmp_path / "model", gs.KNeighborsClassifier().fit(X[:50], LABELS[:50])
    joblib.dump(gs.KNeighborsClassifier().fit(X, LABELS), path)
    replaced = joblib.load(path, mmap_mode="r")
    path.unlink()
    joblib.dump(gs.KNeighborsClassifier().fit(X, LABELS), path)
    overwritten = joblib.load(path, mmap_mode="r")
    joblib.dump(other, path)
    assert_array_equal(replaced.predict(QUERIES), VOTES)
    with pytest.raises(ValueError, match="overwritten while this model mapped it"):
        overwritten.predict(QUERIES)


@pytest.mark.backends(keep=lambda backend: backend.name in ("torch", "torch-cpu"))
def test_a_borrowed_tensor_may_move_to_shared_memory(backend):
    rows, queries = oracle.make("normal", 300_000, 3, 32, "float32")  # so large that freeing it unmaps it
    tensor = backend.array(rows).clone()
    model = gs.NearestNeighbors(copy=False).fit(tensor)
    second = gs.NearestNeighbors(copy=False).fit(model)
    wanted = model.kneighbors(queries)
    tensor.share_memory_()
    for each in (second, pickle.loads(pickle.dumps(model)), model):
        assert_array_equal(each.kneighbors(queries), wanted)
    tensor.set_(backend.array(X))
    assert_array_equal(backend.host(model.kneighbors(backend.array(queries))[1]), wanted[1])


@pytest.mark.backends(keep=lambda backend: backend.name in ("torch", "torch-cuda"))
def test_a_borrowed_tensor_whose_storage_is_freed(backend):
    tensor = backend.array(X).clone()
    model = gs.NearestNeighbors(copy=False).fit(tensor)
    tensor.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="lost its memory"):
        model.kneighbors(backend.array(QUERIES))


@pytest.mark.backends(keep=lambda backend: backend.name == "jax-cpu")
def test_a_borrowed_jax_array_may_be_deleted(backend):
    rows, queries = oracle.make("normal", 300_000, 3, 32, "float32")
    array = backend.array(rows) * 1
    model = gs.NearestNeighbors(copy=False).fit(array)
    array.delete()
    assert_array_equal(model.kneighbors(queries), gs.knn(rows, queries, 5))


@on_numpy
def test_a_borrowed_array_may_be_reshaped_in_place(backend):
    rows = X.copy()
    model = gs.NearestNeighbors(copy=False).fit(rows)
    rows.resize((5, 600))
    assert_array_equal(model.kneighbors(QUERIES)[1], NEAREST)


@quick
@pytest.mark.parametrize(
    ("name", "value", "width"),
    [
        ("n_features_in_", 5000, 5000),
        ("n_features_in_", 2, 2),
        ("n_features_in_", None, 5000),
        ("n_samples_fit_", 10**6, 5),
        ("classes_", np.arange(2), 5),
        ("outputs_2d_", True, 5),
        ("outlier_label_", [], 5),
    ],
)
def test_edited_attributes_are_refused(backend, name, value, width):
    models = [gs.RadiusNeighborsClassifier(9.0), gs.KNeighborsClassifier()][: 1 + (name != "outlier_label_")]
    for model in models:
        setattr(model.fit(backend.array(X), LABELS), name, value)
        for method in (model.predict, model.predict_proba):
            with pytest.raises(ValueError, match="classes_" if name == "outputs_2d_" else name):
                method(backend.array(np.ones((3, width))))


def test_classes_may_be_renamed():
    model = gs.KNeighborsClassifier().fit(X, LABELS)
    model.classes_ = ["a", "b", "c"]
    assert model.predict(QUERIES).tolist() == ["abc"[label] for label in VOTES]


@on_numpy
def test_dask_chunks_that_are_wider_than_they_claim(backend):
    claimed = pytest.importorskip("dask.array").from_array(QUERIES).map_blocks(np.tile, 900, meta=QUERIES)
    with pytest.raises(ValueError, match="4500 features, and the fitted rows 5"):
        gs.NearestNeighbors().fit(X).kneighbors(claimed)[1].compute(scheduler="sync")


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        *((gs.KNeighborsRegressor, "temperature", each) for each in (0, -1.0, np.nan, np.inf, "1", None)),
        *((gs.KNeighborsClassifier, "n_neighbors", each) for each in (0, 2.5, None, 601)),
        *((gs.RadiusNeighborsRegressor, "radius", each) for each in (-1, np.nan, None)),
        *((gs.KNeighborsClassifier, "n_jobs", each) for each in (0, 1.5, "all")),
        (gs.RadiusNeighborsClassifier, "temperature", 0),
        (gs.KNeighborsClassifier, "weights", "heavy"),
        (gs.KNeighborsTransformer, "n_neighbors", 0),
        (gs.KNeighborsTransformer, "mode", "near"),
    ],
)
def test_parameters_set_after_fit_are_checked_when_used(kind, name, value):
    model = kind().fit(X, LABELS)
    use = model.transform if kind is gs.KNeighborsTransformer else model.set_params(weights="softmax").predict
    model.set_params(**{name: value})
    with pytest.raises((ValueError, TypeError), match=name):
        use(QUERIES)


def test_the_fitted_metric_rules_until_the_next_fit():
    model = gs.RadiusNeighborsRegressor(metric="inner_product").fit(X, LABELS)
    wanted = model.set_params(radius=-1.0).predict(QUERIES)
    assert_array_equal(model.set_params(metric="euclidean").predict(QUERIES), wanted)
    with pytest.raises(ValueError, match="inner_product"):
        model.set_params(weights="distance").predict(QUERIES)


def test_a_refused_refit_leaves_the_model_as_it_was():
    model = gs.KNeighborsClassifier().fit(X, LABELS)
    before = dict(vars(model))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((2, 9), np.nan), ["a", "b"])
    assert vars(model).keys() == before.keys() and all(vars(model)[name] is before[name] for name in before)


CALLS = {
    "predict": (gs.KNeighborsClassifier, lambda model: model.predict(QUERIES)),
    "predict_proba": (gs.KNeighborsClassifier, lambda model: model.predict_proba(QUERIES)),
    "score_by_k": (gs.KNeighborsRegressor, lambda model: model.score_by_k(QUERIES, LABELS[:7], [1, 4])),
    "radius predict": (lambda: gs.RadiusNeighborsRegressor(9.0), lambda model: model.predict(QUERIES)),
    "kneighbors": (gs.NearestNeighbors, lambda model: model.kneighbors(QUERIES)),
    "graph": (gs.KNeighborsTransformer, lambda model: model.transform(QUERIES).toarray()),
    "radius graph": (gs.NearestNeighbors, lambda model: model.radius_neighbors_graph(QUERIES, 2).toarray()),
    "cross-validated": (
        lambda: gs.KNeighborsClassifierCV(
            scalers=["minmax"], n_neighbors=[3], metrics=["l2"], weights=[None], cv=2
        ),
        lambda model: model.predict(QUERIES),
    ),
}
OLD, NEW = (X[:40], LABELS[:40]), (X[40:100], 7 + np.arange(60) % 5)


def at_each_call(action, during):
    """Runs `during`, and `action` whenever gpuscale calls a function: as another thread might, but surely."""

    def on_event(frame, event, _):
        caller = frame.f_back.f_globals["__name__"] if event == "call" and frame.f_back else ""
        if caller.startswith(("gpuscale._neighbors", "gpuscale._selection")):
            action()

    sys.setprofile(on_event)
    try:
        return during()
    finally:
        sys.setprofile(None)


def is_either(found, answers):
    return any(np.array_equal(found, each) for each in answers)


@pytest.mark.parametrize("name", CALLS)
def test_a_query_in_the_middle_of_a_refit(name):
    make, ask = CALLS[name]
    answers, model, found = [ask(make().fit(*data)) for data in (OLD, NEW)], make().fit(*OLD), []
    at_each_call(lambda: found.append(ask(model)), lambda: model.fit(*NEW))
    assert len(found) > 5 and all(is_either(each, answers) for each in found)
    assert is_either(ask(model), answers[1:])


@pytest.mark.parametrize("name", CALLS)
def test_a_refit_in_the_middle_of_a_query(name):
    make, ask = CALLS[name]
    answers = [ask(make().fit(*data)) for data in (OLD, NEW)]
    for moment in range(0, 40, 2):
        model, calls = make().fit(*OLD), iter(range(10**6))

        def refit_once(model=model, calls=calls, moment=moment):
            if next(calls) == moment:
                model.fit(*NEW)

        assert is_either(at_each_call(refit_once, lambda model=model: ask(model)), answers)


def test_refits_while_threads_predict():
    model = gs.KNeighborsClassifier()
    answers = [model.fit(*data).predict(QUERIES) for data in (OLD, NEW)]

    def work(turn):
        return (model.fit(*(OLD, NEW)[turn % 2]) if turn % 3 == 0 else model).predict(QUERIES)

    with ThreadPoolExecutor(4) as pool:
        assert all(is_either(each, answers) for each in pool.map(work, range(300)))

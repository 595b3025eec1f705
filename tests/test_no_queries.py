"""A model answers an empty batch of queries with empty results."""

import numpy as np
import pytest
import scipy.sparse

import gpuscale as gs
from tests.optional import da, pd

X, Y = np.random.default_rng(0).standard_normal((30, 3)).astype(np.float32), np.arange(30) % 3


def arrays_of(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def check(call, some, none):
    for full, empty in zip(arrays_of(call(some)), arrays_of(call(none)), strict=True):
        assert (type(empty), empty.dtype, tuple(empty.shape)) == (
            type(full),
            full.dtype,
            (0, *full.shape[1:]),
        )


@pytest.mark.backends(keep=lambda backend: backend.name not in ("jax", "numpy-auto", "cupy"))
@pytest.mark.parametrize("kind", [gs.KNeighborsClassifier, gs.RadiusNeighborsClassifier])
def test_on_every_backend(backend, kind):
    model = kind(2, weights="distance").fit(backend.array(X), backend.array(Y))
    for name in ("predict", "predict_proba", "kneighbors"):
        if hasattr(model, name):
            check(getattr(model, name), backend.array(X[:2]), backend.array(X[:0]))


@pytest.mark.parametrize(
    "convert", [np.asarray, scipy.sparse.csr_array, lambda X: pd.DataFrame(X), lambda X: da.from_array(X)]
)
def test_every_method(convert):
    two, nearest = np.stack([Y, Y], axis=1), gs.NearestNeighbors().fit(convert(X))
    for call in [
        *(
            nearest.kneighbors,
            nearest.kneighbors_graph,
            nearest.radius_neighbors,
            nearest.radius_neighbors_graph,
        ),
        gs.KNeighborsClassifier().fit(convert(X), Y.astype(str)).predict,
        gs.KNeighborsClassifier(weights="softmax").fit(convert(X), two).predict_proba,
        gs.KNeighborsRegressor().fit(convert(X), two, Y + 1).predict,
        gs.RadiusNeighborsRegressor().fit(convert(X), Y).predict,
        gs.KNeighborsTransformer().fit(convert(X)).transform,
        gs.LocalOutlierFactor(novelty=True).fit(convert(X)).predict,
    ]:
        check(call, convert(X[:2]), convert(X[:0]))
    offsets, rows, distances = nearest.radius_neighbors_flat(convert(X[:0]))
    assert offsets.tolist() == [0] and rows.shape == distances.shape == (0,)


def test_what_needs_a_row_is_still_refused():
    model = gs.KNeighborsClassifier().fit(X, Y)
    for call in (model.score, gs.KNeighborsClassifier().fit):
        with pytest.raises(ValueError, match="0 sample"):
            call(X[:0], Y[:0])
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(X[:0, :2])
    assert model.add(X[:0], Y[:0]).n_samples_fit_ == 30
    assert model.kneighbors(X[:0], groups=Y, query_groups=[], match="same")[0].shape == (0, 5)

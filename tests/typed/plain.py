"""A user's script, for mypy and never run. Each line that it must refuse has a comment that says so."""

from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import make_pipeline  # type: ignore[import-untyped]

import gpuscale as gs

Host = NDArray[Any]
X: np.ndarray[tuple[int, int], np.dtype[np.uint8]] = np.ones((9, 2), np.uint8)
y = [0, 1, 2] * 3
maybe = bool(X.any())

scaler = gs.StandardScaler().set_params(ddof=1).set_fit_request(sample_weight=True).fit(X)
assert_type(scaler, gs.StandardScaler)
assert_type(scaler.transform(X), Host)  # not uint8
assert_type(scaler.transform(np.ma.masked_array(X)), Host)
assert_type(scaler.inverse_transform([[1, 2]]), Host)
assert_type(scaler.transform(X, out=np.empty(X.shape, np.float32)).dtype, np.dtype[np.float32])
assert_type(gs.MinMaxScaler().fit_transform(X), Host)
assert_type(scaler.get_params(), dict[str, Any])
print(
    scaler.mean_ + scaler.scale_[0],
    scaler.feature_names_in_,
    scaler.set_output(transform="pandas").transform(X).iloc,
)
assert_type(gs.scale(X, with_mean=False), Host)
assert_type(gs.minmax_scale(X=X, feature_range=(-1, 1)), Host)
assert_type(gs.normalize(X, "l1", axis=0), Host)
assert_type(gs.normalize(X, return_norm=True), tuple[Host, Host])

model = gs.KNeighborsClassifier(weights="distance", metric=lambda a, b: np.abs(a - b).sum()).fit(X, y)
assert_type(model.predict(X), Host)
assert_type(model.predict_proba(X), Host)
assert_type(model.kneighbors(X), tuple[Host, Host])
assert_type(model.kneighbors(X, 3, False), Host)
assert_type(model.kneighbors(X, return_distance=False), Host)
assert_type(model.kneighbors(), tuple[Any, Any])  # in the array type of the fitted rows
model.kneighbors(X, return_distance=maybe)
model.score_by_k(X, y, np.arange(1, 4))
assert_type(gs.NearestNeighbors().fit(X).radius_neighbors(X, 2.0), tuple[Host, Host])
assert_type(gs.knn(X, None, 2, metric="cosine"), tuple[Host, Host])
assert_type(gs.pairwise_distances(X, X, "l1"), Host)
gs.KNeighborsTransformer().fit_transform(X).toarray()
search = gs.KNeighborsRegressorCV(scalers=[None, "robust", gs.Normalizer()], n_neighbors=range(1, 3)).fit(
    X, y
)
assert_type(search.predict(X), Host)
assert_type(search.score(X, y), float)
gs.describe(X, "standard")

gs.save(make_pipeline(scaler, model), "model")
assert_type(gs.load("model").predict(X), Host)
assert_type(gs.load("model").transform(X), Host)
loaded: gs.RobustScaler = gs.load("model")
print(gs.load("model")[-1], gs.load("model").best_params_)

with gs.config_context(kernels="portable", threads=2):
    gs.set_config(**gs.get_config())


class Doubled(gs.StandardScaler):
    def transform(self, X: Any, copy: bool | None = None, *, out: Any = None) -> Any:
        return 2 * super().transform(X, copy)


scaler.tranform(X)  # type: ignore[attr-defined]
print(scaler.means_)  # type: ignore[attr-defined]
scaler.transform(X).to_numpy()  # type: ignore[attr-defined]
scaler.set_output(transform="panda")  # type: ignore[call-overload]
model.predcit(X)  # type: ignore[attr-defined]
print(search.best_param_)  # type: ignore[attr-defined]
gs.Normalizer().inverse_transform(X)  # type: ignore[attr-defined]
gs.KNeighborsRegressor().predict_proba(X)  # type: ignore[attr-defined]
gs.load("model").predcit(X)  # type: ignore[attr-defined]
gs.Normalizer("l3")  # type: ignore[arg-type]
gs.KNeighborsClassifier(weights="distnace")  # type: ignore[arg-type]
model.kneighbors_graph(X, mode="distances")  # type: ignore[arg-type]
gs.scale(X, with_means=False)  # type: ignore[call-overload]
gs.describe(X, "standrad")  # type: ignore[arg-type]
gs.set_config(thread=2)  # type: ignore[call-arg]
gs.config_context(kernels="fast")  # type: ignore[arg-type]
gs.preprocessing.OneHotEncoder()  # type: ignore[attr-defined]

"""As plain.py, for the optional libraries that ship types."""

from typing import Any, assert_type

import jax
import polars
import torch
from numpy.typing import NDArray

import gpuscale as gs

tensor, array = torch.nn.Parameter(torch.ones(9, 2)), jax.numpy.ones((9, 2))
scaler, model = gs.StandardScaler(), gs.KNeighborsRegressor()

assert_type(scaler.fit_transform(tensor), torch.Tensor)
assert_type(scaler.transform(tensor), torch.Tensor)
assert_type(scaler.inverse_transform(array), jax.Array)
assert_type(scaler.transform(polars.DataFrame()), NDArray[Any])
assert_type(gs.robust_scale(array), jax.Array)
assert_type(gs.normalize(tensor, return_norm=True), tuple[torch.Tensor, torch.Tensor])
assert_type(model.predict(tensor), torch.Tensor)
assert_type(model.kneighbors(array), tuple[jax.Array, jax.Array])
assert_type(model.kneighbors(tensor, return_distance=False), torch.Tensor)
assert_type(gs.knn(tensor, None, 1), tuple[torch.Tensor, torch.Tensor])
assert_type(gs.knn(tensor, array, 1), tuple[jax.Array, jax.Array])
assert_type(gs.knn(tensor, [[0, 1]], 1), tuple[NDArray[Any], NDArray[Any]])
assert_type(gs.pairwise_distances(tensor, array), torch.Tensor)

scaler.transform(tensor).astype(float)  # type: ignore[attr-defined]

"""Scalers on sparse matrices give what they give on the dense form, and hand back the caller's class."""

import pickle
import tracemalloc
from importlib import import_module

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils import get_tags

import gpuscale as gs
from gpuscale._arrays.transfer import to_host
from tests.optional import pd, torch

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS|invariant)")
SCALERS = [
    gs.StandardScaler(with_mean=False),
    gs.MaxAbsScaler(),
    gs.RobustScaler(with_centering=False, quantile_range=(2, 90)),
    gs.Normalizer(),
]
each_scaler = pytest.mark.parametrize("scaler", SCALERS, ids=lambda scaler: type(scaler).__name__)
each_layout = pytest.mark.parametrize("layout", ["csr", "csc"])


def table(n_rows=120, width=70, seed=0):
    """Its columns run from empty to full, and a row is empty but for the last of them."""
    rng = np.random.default_rng(seed)
    kept = rng.random((n_rows, width)) < np.linspace(0, 1.1, width) ** 4
    kept[3, :-1] = False
    return np.where(kept, rng.standard_normal((n_rows, width)), 0.0)


def shuffled(X):
    """With each line's entries in reverse order."""
    order = np.concat([np.arange(a, b)[::-1] for a, b in zip(X.indptr, X.indptr[1:], strict=False)])
    return type(X)((X.data[order], X.indices[order], X.indptr), shape=X.shape)


def split_in_two(X):
    """With each entry stored as two that add up to it exactly."""
    halves = np.stack([2 * X.data, -X.data], axis=1).ravel()
    return type(X)((halves, X.indices.repeat(2), 2 * X.indptr), shape=X.shape)


def with_wide_indices(X):
    X = X.copy()
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def with_stored_zeros(X):
    padded = type(X)(X.toarray() + 7 * (table(*X.shape, seed=1) != 0) * (X.toarray() == 0))
    padded.data[padded.data == 7] = 0
    return padded


def with_spare_room(X):
    X = X.copy()
    X.data, X.indices = np.append(X.data, 9.0), np.append(X.indices, X.indices[:1])
    return X


def read_only(X):
    X = X.copy()
    X.data.flags.writeable = X.indices.flags.writeable = X.indptr.flags.writeable = False
    return X


def with_a_stale_flag(X):
    X = split_in_two(X)
    X.has_canonical_format = True
    return X


@pytest.fixture(params=["portable", "tuned"])
def kernels(request):
    with gs.config_context(kernels=request.param):
        yield


@pytest.fixture
def sparse(backend):
    """Makes a sparse matrix of the backend's library."""
    library = backend.name.partition("-")[0]
    if library not in ("numpy", "torch", "cupy"):
        pytest.skip("it has no sparse matrices")

    def make(X, layout="csr"):
        X = X if sp.issparse(X) else sp.csr_array(X).asformat(layout)
        values, indices, starts = map(backend.array, (X.data, X.indices, X.indptr))
        if library == "torch":
            kind = getattr(torch, f"sparse_{X.format}")
            return torch.sparse_compressed_tensor(starts, indices, values, X.shape, layout=kind)
        kind = (
            type(X)
            if library == "numpy"
            else getattr(import_module("cupyx.scipy.sparse"), f"{X.format}_matrix")
        )
        return kind((values, indices, starts), shape=X.shape)

    return make


def dense(X):
    if hasattr(X, "to_dense"):
        return to_host(X.to_dense())
    return (X.get() if hasattr(X, "indptr") and not sp.issparse(X) else X).toarray()


def assert_same_fit(ours, theirs):
    names = [name for name in vars(theirs) if name.endswith("_") and getattr(theirs, name) is not None]
    assert names
    for name in names:
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        size = np.nan_to_num(theirs.scale_) * 1e-14 if name == "mean_" else 0
        found, wanted = getattr(ours, name), getattr(theirs, name)
        assert np.isclose(found, wanted, rtol=1e-13, atol=size, equal_nan=True).all(), name


@each_scaler
@each_layout
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_results_are_those_of_the_dense_form(backend, sparse, scaler, layout, dtype):
    A = table().astype(dtype)
    A[5, -1] = A[6:9, 40] = np.nan
    X, reference = sparse(A, layout), clone(scaler).fit(A)
    assert_same_fit(clone(scaler).fit(X), reference)
    scaled = reference.transform(X)
    like = sparse(A, "csr") if isinstance(scaler, gs.Normalizer) else X
    assert type(scaled) is type(like) and scaled.dtype == X.dtype
    assert getattr(scaled, "layout", None) == getattr(like, "layout", None)
    # A GPU adds up a row's squares in any order.
    tolerance = 4 * np.finfo(dtype).eps * (backend.gpu and isinstance(scaler, gs.Normalizer))
    assert_allclose(dense(scaled), reference.transform(A), rtol=tolerance)
    if hasattr(scaler, "inverse_transform"):
        assert_array_equal(dense(reference.inverse_transform(X)), reference.inverse_transform(A))
    assert_array_equal(dense(X), A)


@each_scaler
@pytest.mark.parametrize("disorder", [shuffled, split_in_two])
def test_entries_in_any_order_on_any_device(sparse, scaler, disorder):
    A = table(40, 40)
    X = sparse(disorder(sp.csr_array(A)))
    assert_allclose(dense(clone(scaler).fit_transform(X)), clone(scaler).fit_transform(A), rtol=1e-13)


@each_scaler
@each_layout
@pytest.mark.parametrize(
    "make",
    [
        shuffled,
        split_in_two,
        with_wide_indices,
        with_stored_zeros,
        with_spare_room,
        read_only,
        with_a_stale_flag,
    ],
)
def test_untidy_matrices_are_read_and_left_alone(kernels, scaler, layout, make):
    A = table()
    X, reference = make(sp.csr_array(A).asformat(layout)), clone(scaler).fit(A)
    before = [part.copy() for part in (X.data, X.indices, X.indptr)]
    assert_same_fit(clone(scaler).fit(X), reference)
    scaled = reference.transform(X)
    assert_array_equal(scaled.toarray(), reference.transform(A))
    scaled.sort_indices(), scaled.eliminate_zeros()  # these work in place
    for part, copy in zip((X.data, X.indices, X.indptr), before, strict=True):
        assert_array_equal(part, copy)
    assert_array_equal(reference.transform(X, copy=False).toarray(), reference.transform(A))


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_formats(family, layout):
    scaled = gs.maxabs_scale(getattr(sp, f"{layout}_{family}")(table(9, 9)))
    assert type(scaled) is getattr(sp, f"{'csc' if layout == 'csc' else 'csr'}_{family}")
    assert_array_equal(scaled.toarray(), gs.maxabs_scale(table(9, 9)))


@each_scaler
@pytest.mark.parametrize("dtype", ["int64", "bool"])
def test_integers_become_floats(kernels, scaler, dtype):
    A = (table() * 3).astype(dtype)
    scaled = clone(scaler).fit_transform(sp.csr_array(A))
    assert scaled.dtype == np.float64
    assert_allclose(scaled.toarray(), clone(scaler).fit_transform(A), rtol=1e-14)


HARD = {
    "far from zero": lambda A: A + 1e12 * (A != 0),
    "huge": lambda A: A * 1e300,
    "tiny": lambda A: A * 1e-300,
    "constant": lambda A: 0.1 * (A != 0),
    "mostly missing": lambda A: np.where(np.roll(A, 1, axis=0) != 0, np.nan, A + 1e9 * (A != 0)),
    "nothing stored": np.zeros_like,
}


@each_scaler
@each_layout
@pytest.mark.parametrize("kind", HARD)
def test_hard_values(kernels, scaler, layout, kind):
    A = HARD[kind](table())
    X, reference = sp.csr_array(A).asformat(layout), clone(scaler).fit(A)
    assert_same_fit(clone(scaler).fit(X), reference)
    assert_array_equal(reference.transform(X).toarray()[A != 0], reference.transform(A)[A != 0])


@each_layout
@pytest.mark.parametrize("skew", [1, 40])
def test_weights_and_batches(sparse, layout, skew):
    A, rng = table() + 1e6 * (table() != 0), np.random.default_rng(0)
    weights = rng.random(len(A)) ** skew * (rng.random(len(A)) < 0.8)
    A[np.argmin(weights), 50] = np.inf  # it has no weight
    reference = gs.StandardScaler(with_mean=False).fit(A, sample_weight=weights)
    scaler = gs.StandardScaler(with_mean=False).partial_fit(sparse(A[:50], layout), None, weights[:50])
    assert np.ndim(scaler.n_samples_seen_) == 0
    scaler.partial_fit(sparse(A[50:], layout), None, weights[50:])
    assert_allclose([scaler.mean_, scaler.scale_], [reference.mean_, reference.scale_], rtol=1e-9)


def test_fit_batches_takes_sparse_batches():
    X = sp.csr_array(table())
    scaler = gs.MaxAbsScaler().fit_batches([X[:50], (X[50:], np.zeros(70)), X[:0]])
    assert_same_fit(scaler, gs.MaxAbsScaler().fit(table()))


@each_layout
@pytest.mark.parametrize("axis", [0, 1])
def test_functions(kernels, layout, axis):
    A = table()
    X = shuffled(sp.csr_array(A).asformat(layout))
    for function, settings in (
        (gs.scale, {"with_mean": False}),
        (gs.maxabs_scale, {}),
        (gs.robust_scale, {"with_centering": False}),
    ):
        assert_allclose(
            function(X, axis=axis, **settings).toarray(), function(A, axis=axis, **settings), 1e-13
        )
    for norm in ("l1", "l2", "max"):
        found, wanted = (gs.normalize(each, norm, axis=axis, return_norm=True) for each in (X, A))
        assert_array_equal(found[0].toarray(), wanted[0])
        assert_array_equal(found[1], wanted[1])


@pytest.mark.parametrize("width", [3000, 40_000])
def test_long_rows_out_of_order_round_as_dense_ones(kernels, width):
    A = table(5, width)
    A[4] = 1.1 + A[0]
    assert_array_equal(gs.normalize(shuffled(sp.csr_array(A))).toarray(), gs.normalize(A))


def test_a_repeat_is_found_wherever_the_check_is_cut():
    for place in range(1, 40):
        columns = np.arange(40) - (np.arange(40) == place)
        X = sp.csr_array((np.ones(40), columns, [0, 0, 40, 40]), shape=(3, 40))
        with gs.config_context(working_memory=1e-4):
            assert gs.MaxAbsScaler().fit(X).max_abs_.max() == 2


@each_layout
def test_copy_false_overwrites_the_values(sparse, layout):
    X = sparse(table(), layout)
    assert gs.MaxAbsScaler(copy=False).fit_transform(X) is X
    assert_array_equal(dense(X), gs.maxabs_scale(table()))


def test_clip_and_dtype(kernels):
    scaler = gs.MaxAbsScaler(clip=True, dtype="float32").fit(table())
    scaled = scaler.transform(sp.csr_array(3 * table()))
    assert scaled.dtype == np.float32
    assert_array_equal(scaled.toarray(), scaler.transform(3 * table()))


@each_layout
def test_inliers(backend, sparse, layout):
    A = table()
    A[0, -1], A[1, -1] = np.nan, np.inf
    scaler = gs.StandardScaler(with_mean=False).fit(table())
    assert 0 < scaler.inliers(A, 6).sum() < len(A)
    assert_array_equal(backend.host(scaler.inliers(sparse(A, layout), 6)), scaler.inliers(A, 6))


def test_describe():
    A, new = table(), table(seed=1)
    A[:, -1] += 9  # so that the zeros of `new` lie outside
    new[::2, -1], new[1, -1] = 0, np.nan
    found, wanted = gs.describe(sp.csr_array(A), "maxabs", sp.csc_array(new)), gs.describe(A, "maxabs", new)
    for name in ("count", "mean", "std", "q25", "median", "scaled_max", "constant", "new_outside"):
        assert_allclose(found[name], wanted[name], atol=1e-14)


@pytest.mark.parametrize(
    ("scaler", "error", "advice"),
    [
        (gs.StandardScaler(), ValueError, "Cannot center sparse matrices: pass `with_mean=False`"),
        (gs.RobustScaler(), ValueError, "Cannot center sparse matrices: use `with_centering=False`"),
        (gs.MinMaxScaler(), TypeError, "does not support sparse input. Consider using MaxAbsScaler"),
    ],
)
def test_a_scaler_that_moves_zeros_refuses(scaler, error, advice):
    X, fitted = sp.csr_array(table()), clone(scaler).fit(table())
    assert not get_tags(scaler).input_tags.sparse
    for method in ("fit", "partial_fit", "transform", "inverse_transform", "inliers"):
        if hasattr(scaler, method):
            with pytest.raises(error, match=advice):
                getattr(fitted, method)(X)
    with pytest.raises(error, match=advice):
        {"S": gs.scale, "R": gs.robust_scale, "M": gs.minmax_scale}[type(scaler).__name__[0]](X)


def damaged(part, place, value):
    X = sp.csr_array(np.eye(3))
    getattr(X, part)[place] = value
    return X


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gs.maxabs_scale(damaged("indices", 1, 3)), "outside its shape"),
        (lambda: gs.maxabs_scale(damaged("indices", 1, -1)), "outside its shape"),
        (lambda: gs.maxabs_scale(damaged("indptr", 1, 9)), "index pointers"),
        (lambda: gs.maxabs_scale(damaged("data", 1, np.inf)), "infinity .* in column 1"),
        (lambda: gs.Normalizer().fit(damaged("data", 1, -np.inf)), "infinity .* in column 1"),
        (lambda: gs.maxabs_scale(sp.coo_array(np.ones(3))), "Expected 2D"),
        (lambda: gs.maxabs_scale(sp.csr_array((0, 3))), "0 sample"),
        (lambda: gs.maxabs_scale(sp.eye_array(2, dtype=complex)), "Complex"),
        (lambda: gs.maxabs_scale(sp.eye_array(2), dtype="float16"), "cannot hold float16"),
        (lambda: gs.Normalizer().transform(sp.eye_array(2), out=np.empty((2, 2))), "out="),
        (lambda: gs.MaxAbsScaler().fit(np.eye(3)).transform(sp.eye_array(2)), "expecting 3"),
        (lambda: gs.normalize(torch.eye(2).to_sparse_csr().requires_grad_()), "gradients"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torchs_coordinate_tensors(kernels, dtype):
    places, values = [[1, 0, 1, 1], [2, 0, 2, 0]], torch.tensor([1, 2, 3, 3], dtype=getattr(torch, dtype))
    X = torch.sparse_coo_tensor(places, values, (2, 3))
    for axis in (0, 1):
        scaled = gs.normalize(X, axis=axis)
        assert scaled.layout == X.layout and torch.equal(
            scaled.to_dense(), gs.normalize(X.to_dense(), axis=axis)
        )


def test_the_entries_of_tf_idf_stay_in_their_order(kernels):
    X = TfidfVectorizer().fit_transform(["zebra yak ant", "yak bee", "ant zebra bee"])
    assert not sp.csr_array(X.copy()).has_sorted_indices
    assert_array_equal(gs.maxabs_scale(X).indices, X.indices)


@each_scaler
def test_memory_follows_the_stored_entries(kernels, scaler):
    X = sp.random_array((200_000, 100_000), density=1e-5, format="csr", rng=0)
    clone(scaler).fit_transform(X[:9])  # loads the kernels
    tracemalloc.start()
    scaled = pickle.loads(pickle.dumps(clone(scaler).fit(X))).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scaled.nnz == X.nnz and peak < 50 * 2**20


def test_frames_of_sparse_columns():
    A = table(9, 3)
    frame = pd.DataFrame(A, columns=["a", "b", "c"]).astype(pd.SparseDtype(float, 0.0))
    scaler = gs.MaxAbsScaler().fit(frame)
    assert scaler.feature_names_in_.tolist() == ["a", "b", "c"]
    assert_array_equal(scaler.transform(frame).toarray(), gs.maxabs_scale(A))
    assert_array_equal(scaler.set_output(transform="pandas").transform(frame), gs.maxabs_scale(A))
    # These are read as dense: the zeros would move, a column is dense, or what is left out is not 0.
    assert_array_equal(gs.StandardScaler().fit_transform(frame), gs.scale(A))
    assert_array_equal(gs.minmax_scale(frame), gs.minmax_scale(A))
    assert_array_equal(gs.maxabs_scale(frame.assign(c=A[:, 2])), gs.maxabs_scale(A))
    gaps = np.where(A == 0, np.nan, A)
    assert_array_equal(gs.maxabs_scale(pd.DataFrame(gaps).astype("Sparse[float]")), gs.maxabs_scale(gaps))


def test_set_output_does_not_fill_in_a_sparse_matrix():
    pytest.importorskip("pandas")
    with pytest.raises(ValueError, match="sparse"):
        gs.MaxAbsScaler().set_output(transform="pandas").fit_transform(sp.csr_array(table()))

"""Before a variant is used, it answers small questions that the portable path answers too.

The questions call every kernel of the variant, so no later call finds one of them still to be compiled.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ..._arrays.compressed import Compressed
from ..._arrays.core import FLOATS, Array
from ..._arrays.sparse import Csr
from ..._config import config_context
from ..contracts import Affine, Eligible, Terms
from ..metrics import Metric
from ..portable import affine as portable_affine
from ..portable import distances as portable_distances
from ..portable import norms as portable_norms
from ..portable import running as portable_running
from ..portable import segments as portable_segments
from ..portable import selection as portable_selection
from ..portable import sparse as portable_sparse
from ..segments import Segments, Wanted
from . import affine, distances, elements, norms, running, screen, segments, selection, sparse, statistics
from .curve_checks import QUESTIONS as CURVE_QUESTIONS
from .layout import LONG_RUN
from .rows import FORMULAS, as_matrix
from .search import projection
from .simd import padded
from .sparse import scaling as sparse_scaling
from .sparse import screen as sparse_screen
from .sparse import statistics as sparse_statistics
from .sweep import selfcheck as sweep_selfcheck

Answers: TypeAlias = Iterator[bool]
# Whole vectors and a remainder, along either axis.
_SHAPE = (LONG_RUN + 11, 43)


def passes(primitive: str, details: tuple[Any, ...]) -> bool:
    if not elements.supported(*map(str, details)):  # the kernel will decline every job
        return True
    with config_context(threads=1, working_memory=None), np.errstate(all="ignore"):
        return all(_QUESTIONS[primitive](*details))


def _numbers(shape: tuple[int, ...], dtype: Any = np.float64, seed: int = 0) -> Array:
    """Fixed values that fill the dtype's mantissa, so that a change in rounding shows."""
    values, dtype = np.random.default_rng(seed).standard_normal(shape) * 20, np.dtype(dtype)
    if dtype.kind == "b":
        return values > 0
    return (values if dtype.name in FLOATS or dtype.kind == "i" else abs(values)).astype(dtype)


def _both_layouts(dtype: np.dtype[Any]) -> list[Array]:
    X = _numbers(_SHAPE, dtype)
    return [X, np.asfortranarray(X)]


def _close(found: Array, expected: Array, tolerance: float = 0.0) -> bool:
    return found.shape == expected.shape and np.allclose(
        found.astype(np.float64), expected.astype(np.float64), tolerance, 0.0
    )


def _column_sums(dtype: np.dtype[Any], weighted: bool) -> Answers:
    weights = abs(_numbers(_SHAPE[:1])) if weighted else None
    for X in _both_layouts(dtype):
        total, anchor, first, second, low, high = statistics.column_sums(X, 1, weights)[:, 0]
        values = X.astype(np.float64)
        each = np.ones(len(X)) if weights is None else weights
        yield _close(total, np.full(X.shape[1], each.sum()), 1e-12)
        yield bool((abs(first - each @ (values - anchor)) <= 1e-12 * (each @ abs(values - anchor))).all())
        yield _close(second, each @ (values - anchor) ** 2, 1e-12)
        yield _close(low, values.min(axis=0)) and _close(high, values.max(axis=0))


def _affine(dtype: np.dtype[Any], result: str) -> Answers:
    shift, divisor, gain, offset = _numbers((4, _SHAPE[1]), seed=1)
    mapping = Affine(Terms(shift, divisor, gain, offset, clip=(-90.0, 90.0)))
    for X in _both_layouts(dtype):
        question = (X, mapping, 1, result, None)
        yield _close(affine.affine(*question), portable_affine.affine(*question))


def _normalize(dtype: np.dtype[Any], result: str) -> Answers:
    for X in _both_layouts(dtype):
        for norm in ("l1", "l2", "max"):
            question = (X, norm, 1, result, None)
            yield _close(norms.normalize(*question), portable_norms.normalize(*question))


def _absorb() -> Answers:
    rule = portable_running.Rule(portable_running.AT_MEAN, portable_running.BY_DEVIATION)
    (sums, found), (_, expected) = portable_running.example(), portable_running.example()
    running.absorb(sums, 9, 1.0, rule, found)
    portable_running.absorb(sums, 9, 1.0, rule, expected)
    yield all(np.allclose(*pair, 1e-12, 1e-15) for pair in zip(found, expected, strict=True))


def _order_statistics(dtype: np.dtype[Any]) -> Answers:
    question = (_numbers(_SHAPE, dtype), 1, np.tile([0, 30, 74], (_SHAPE[1], 1)))
    yield _close(selection.order_statistics(*question), portable_selection.order_statistics(*question))


def _distances() -> Answers:
    for name in FORMULAS:
        X = _numbers((11, 2 if name == "haversine" else _SHAPE[1]), np.float32) / 32
        for result in ("float64", "float32"):
            question = (X, X[:6] * 0.75, Metric.named(name, 3.0), None, result)
            # Libraries round powers and angles differently.
            tolerance = 64 * float(np.finfo(result).eps) if name in ("minkowski", "haversine") else 0.0
            yield _close(distances.distances(*question), portable_distances.distances(*question), tolerance)


def _screen() -> Answers:
    k = 3
    # Enough rows to split the tree and, in the last case, to be rounded to 8 bits.
    cases = [(name, 600, 5) for name in ("euclidean", "inner_product", "manhattan", "chebyshev", "hamming")]
    for name, n_rows, n_features in (*cases, ("euclidean", 5000, 70)):
        X, metric = _numbers((n_rows, n_features), np.float32), Metric.named(name)
        queries = _numbers((9, n_features), np.float32, seed=1)  # a full tile of queries, and a narrow one
        table = portable_distances.distances(X, queries, metric)
        order = np.argsort(table, axis=1, kind="stable")
        built = screen.CpuScreen(X, metric)
        found = built.nearest(queries, k, 0)
        yield _close(found.rows, order[:, :k]) and _close(found.distances, np.sort(table)[:, :k])
        radius = float(np.sort(table[0])[k])
        inside = order[np.sort(table) <= radius]
        yield _close(built.within(queries, radius, True).rows, inside)
        labels = np.arange(n_rows, dtype=np.int32) % 2
        found = built.nearest(queries, k, 0, Eligible(labels, np.zeros(len(queries), np.int32), same=False))
        yield _close(found.rows, order[order % 2 == 1].reshape(len(queries), -1)[:, :k])
    points = projection.Space(np.ones(padded(n_features)), 0.5).read(as_matrix(X, metric), np.arange(9))[0]
    yield _close(points[:, :n_features], ((X[:9] - np.float64(1)) / 2).astype(np.float32))


def _nearest_in_segments() -> Answers:
    cut = Segments(*np.array([[0, 2], [2, 73], [0, 2], [2, 35]]))  # too few rows, and more than one tile
    labels = np.arange(_SHAPE[0], dtype=np.int32) % 4
    for name in ("euclidean", "cosine", "inner_product", "manhattan", "chebyshev", "hamming"):
        for width, wanted in (
            (3, Wanted(3, "float32", without_self=True)),
            (_SHAPE[1], Wanted(3, eligible=Eligible(labels - 1, labels, same=False))),
        ):
            X = _numbers((_SHAPE[0], width), np.float32)
            question = (X, X, Metric.named(name), cut, wanted)
            found = segments.nearest_in_segments(*question)
            yield all(map(_close, found, portable_segments.nearest_in_segments(*question)))


def _thinned(shape: tuple[int, int], dtype: Any = np.float64, seed: int = 0) -> Array:
    """Its columns run from empty to full."""
    kept = np.random.default_rng(seed).random(shape) < np.linspace(0, 1, shape[1]) ** 3
    return np.where(kept, _numbers(shape, dtype, seed), np.zeros((), dtype))


def _sparse_distances() -> Answers:
    X, queries = _thinned(_SHAPE), _thinned((6, _SHAPE[1]), seed=1)
    for metric in map(Metric.named, sparse.FORMULAS):
        found = sparse_screen.distances(Csr.of_dense(X), Csr.of_dense(queries), metric, "float64")
        yield _close(found, portable_distances.distances(X, queries, metric))


def _sparse_screen() -> Answers:
    k, X, queries = 3, _thinned(_SHAPE), _thinned((6, _SHAPE[1]), seed=1)
    for metric in map(Metric.named, sparse.FORMULAS):
        table = portable_distances.distances(X, queries, metric)
        order, ranked = np.argsort(table, axis=1, kind="stable"), np.sort(table)
        built = sparse_screen.SparseScreen(Csr.of_dense(X), metric)
        found = built.nearest(Csr.of_dense(queries), k, 0)
        yield _close(found.rows, order[:, :k]) and _close(found.distances, ranked[:, :k])
        radii = ranked[:, k].copy()
        rows = built.within(Csr.of_dense(queries), radii, False).rows
        yield _close(rows, np.nonzero(table <= radii[:, None])[1])


def _sparse_scaling(dtype: np.dtype[Any], index: np.dtype[Any]) -> Answers:
    lines = Csr.of_dense(_thinned(_SHAPE, dtype))
    X = Compressed(replace(lines, columns=lines.columns.astype(index)))
    repeating = Compressed(replace(lines, columns=X.lines.columns // 2))
    yield sparse_scaling.sparse_repeats(repeating) and not sparse_scaling.sparse_repeats(X)
    falling = replace(lines, columns=8 * (_SHAPE[1] - X.lines.columns), shape=(_SHAPE[0], 9 * _SHAPE[1]))
    for asked in ((X, "l1"), (X, "max"), (Compressed(falling, ascends=False), "l2")):
        yield _close(sparse_scaling.sparse_lengths(*asked)[1], portable_sparse.sparse_lengths(*asked)[1])
    for axis in (0, 1):
        weights, factors = abs(_numbers((_SHAPE[1 - axis],))), _numbers((_SHAPE[axis],))
        for each in (weights, None):
            sums = portable_sparse.sparse_sums(X, axis, each)
            yield bool((abs(sparse_statistics.sparse_sums(X, axis, each) - sums) <= 1e-12 * sums.max()).all())
        gathered = np.zeros((_SHAPE[axis] + 1, _SHAPE[1 - axis]))
        sparse_scaling.sparse_gather(X, axis, np.arange(_SHAPE[axis]) + 1, gathered)
        yield _close(gathered[1:], np.moveaxis(lines.dense(), axis, 0))
        for result, step in (("float32", "gain"), ("float64", "divisor")):
            question = (X, Terms(np.zeros(1), **{step: factors}, clip=(-1.0, 1.0)), axis, result, None)
            yield _close(sparse_scaling.sparse_scale(*question), portable_sparse.sparse_scale(*question))


_QUESTIONS: dict[str, Callable[..., Answers]] = {
    "column_sums": _column_sums,
    "affine": _affine,
    "normalize": _normalize,
    "absorb": _absorb,
    "order_statistics": _order_statistics,
    **CURVE_QUESTIONS,
    "distances": _distances,
    "screen": _screen,
    "sweep": sweep_selfcheck.answers,
    "nearest_in_segments": _nearest_in_segments,
    "sparse_scaling": _sparse_scaling,
    "sparse_distances": _sparse_distances,
    "sparse_screen": _sparse_screen,
}

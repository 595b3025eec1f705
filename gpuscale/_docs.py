"""Completes the public docstrings, so that what many of them share is written once.

A parameter that a docstring leaves out is taken from the glossary of its package, or else from the common
one. So is a bare name under "Returns".
"""

import inspect
import re
from typing import Any, Self

_COMMON = """
X : array, frame or list of rows
    The data. It may be an array of any library, a sparse matrix, a Dask array or a store on disk.
y : ignored
    Accepted so that a pipeline can pass it.
sample_weight : array of shape (n_samples,) or None
    How much each row counts. None counts all alike.
n_jobs : int or None
    CPU threads. None and -1 use every core.
p : float
    The power of the minkowski metric.
temperature : float
    The distance over which a "softmax" weight falls by a factor of e.
predictions : array of shape (n_queries,) or (n_queries, n_outputs)
    Classes or amounts, in the array type of X. Labels that it cannot hold, such as text, come as NumPy.
probabilities : array of shape (n_queries, n_classes), or a list of them for several outputs
    In the order of `classes_`, and in the array type of X.
"""
_SCALERS = """
copy : bool
    False scales in place where the input allows it.
feature_axis : int
    The axis of the features. All the others hold samples.
dtype : float dtype or None
    The dtype of the scaled data. None keeps a float input's own.
out : array, store or None
    Where to write the result. It has the shape of X.
axis : 0 or 1
    For a matrix, 0 scales each column and 1 each row. A `feature_axis` other than None takes its place.
with_mean, with_std : bool
    Whether to subtract the mean, and whether to divide by the standard deviation.
ddof : float
    The variance divides by n - ddof. 1 matches pandas.
feature_range : (low, high)
    Where each feature's minimum and maximum go.
with_centering, with_scaling : bool
    Whether to subtract the median, and whether to divide by the range.
quantile_range : (low, high)
    The quantiles that the range lies between, in percent.
unit_variance : bool
    Whether to size the range so that normal data gets variance 1.
n_quantiles : int
    How many quantiles describe each feature. No more are kept than there are samples.
output_distribution : "uniform" or "normal"
    Ranks from 0 to 1, or their standard normal quantiles, which end at -5.2 and 5.2.
ignore_implicit_zeros : bool
    Whether the quantiles of a sparse matrix are those of its stored values alone.
subsample : int or None
    The most samples that the quantiles are taken from. None takes all.
random_state : int, RandomState or None
    Chooses those samples. With a seed they are the ones that scikit-learn takes.
method : "yeo-johnson" or "box-cox"
    Box-Cox takes only positive values, and Yeo-Johnson any.
standardize : bool
    Whether to give the result mean 0 and variance 1.
norm : "l1", "l2" or "max"
    The sum of magnitudes, the Euclidean length, or the largest magnitude.
**parameters
    Passed to the constructor.
result : array of the shape of X
    In the array type and on the device of X. Lists, stores and dense frames in memory give NumPy.
    A sparse matrix gives CSR, or CSC for CSC.
"""
_NEIGHBORS = """
X : matrix of shape (n_queries, n_features), or None
    The queries. With None they are the fitted rows, and none is its own neighbour.
n_neighbors : int
    How many neighbours each query gets. In a query, None stands for the model's own.
radius : float
    The boundary is included. For inner_product, it is the smallest product that counts. In a query, it
    may be one number for each query, or None for the model's own.
algorithm, leaf_size
    Accepted for scikit-learn's sake. They change nothing.
metric : str or callable
    A name, such as euclidean, manhattan, cosine, inner_product (largest first) or precomputed, or a
    function of two NumPy vectors. docs/neighbors.md has every name, and so has the error for a wrong one.
metric_params : dict or None
    The metric's own parameters, such as `V`, `VI`, `w` or `p`, or the keywords of a metric function.
copy : bool
    False keeps a reference to X, which must then stay unchanged.
weights : "uniform", "distance", "softmax" or callable
    "distance" is 1 / distance, and "softmax" is exp(-distance / temperature). A callable maps an array
    of distances to weights.
y : array of shape (n_samples,) or (n_samples, n_outputs)
    The label or amount of each row of X.
mask : array of shape (n_samples,) of bool, or None
    Only rows that are True can be neighbours.
groups, query_groups : arrays of labels, or None
    A group for each row, and for each query. Without queries, `query_groups` defaults to `groups`.
match : "same", "different" or None
    With groups, whether a neighbour's group must be the query's, or must not be.
return_distance : bool
    False returns the indices alone.
sort_results : bool
    True orders each query's neighbours by distance and then by index, and False by index.
mode : "connectivity" or "distance"
    Whether the graph holds ones or distances.
include_self : bool or "auto"
    Whether a row counts as its own neighbour. With "auto" it does for "connectivity" alone.
distances, indices : arrays of shape (n_queries, k)
    In the array type of the queries, ordered by distance and then by index.
graph : SciPy CSR matrix of shape (n_queries, n_samples_fit_)
    Row i has an entry for each neighbour of query i. It lies on the host.
"""
_SELECTION = """
scalers : sequence of None, "standard", "minmax", "maxabs", "robust", "normalizer", or instances
    The scalers to try. None leaves the data as it is. An instance may be any library's transformer.
    For skewed data there are also "quantile" and "power".
n_neighbors : sequence of int, or None
    The values of k to try. None is 1 to 30, as far as the folds allow.
metrics, weights : sequences
    The metrics and weightings to try, as `KNeighborsClassifier` takes them.
metric_params : dict or None
    `V`, `VI`, `w` or the keywords of a function, for the scaled rows. Each metric gets those that it takes.
cv, scoring
    As in GridSearchCV, with one scorer.
y : array of shape (n_samples,) or (n_samples, n_outputs)
    The label or amount of each row of X.
"""
_PLOT = """
scalers : sequence of names, instances or None
    One for each panel. None stands for the data as given.
max_rows : int
    The size of the sample that is drawn.
ax : Axes, one for each panel, or None
    Where to draw. None makes a new figure.
axes : array of Axes
    One for each panel.
"""
_TORCH = """
X : Tensor
    It may be on any device, and may need gradients.
num_features : int
    The length of the axis of the features.
feature_axis : int
    The axis of the features. All the others hold samples.
dtype : float dtype or None
    The dtype of the scaled data. None keeps a float input's own.
result : Tensor of the shape of X
    On the device of X.
"""
_GLOSSARIES = {
    "torch": _TORCH,
    "_scalers": _SCALERS,
    "_neighbors": _NEIGHBORS,
    "_selection": _SELECTION,
    "plot": _PLOT,
}


def _entries(section: str) -> dict[str, str]:
    """Each name's entry: its line, and the indented ones after it."""
    found = re.finditer(r"^(\S.*?)(?: : .*)?$(?:\n .*)*", section, re.MULTILINE)
    return {name.lstrip("*"): entry[0] for entry in found for name in (entry[1], *entry[1].split(", "))}


def _complete(target: Any) -> None:
    function = target.__init__ if inspect.isclass(target) else target
    package = target.__module__.split(".")[1]
    shared = _entries(_COMMON + _GLOSSARIES.get(package, ""))
    summary, *parts = re.split(r"\n\n(\w+)\n-+\n", inspect.cleandoc(target.__doc__))
    sections = {"Parameters": ""} | dict(zip(parts[::2], parts[1::2], strict=True))
    own, signature = _entries(sections["Parameters"]), inspect.signature(function)
    known = shared | own
    entries = [known[name] for name in signature.parameters if name in known]
    sections["Parameters"] = "\n".join(dict.fromkeys([*entries, *own.values()]))
    returned = sections.get("Returns", "self" if signature.return_annotation is Self else "")
    sections["Returns"] = shared.get(returned, returned)
    headed = (f"{title}\n{'-' * len(title)}\n{text}" for title, text in sections.items() if text)
    target.__doc__ = "\n\n".join([summary, *headed])


def complete_docstrings(module: dict[str, Any]) -> None:
    """For all that a module exports, given its globals, and for the public methods of its classes."""
    targets = {module[name] for name in module["__all__"]}
    for kind in {base for each in targets if inspect.isclass(each) for base in each.__mro__}:
        members = (each for name, each in vars(kind).items() if name[0] != "_")
        # `classmethod` and `available_if` show the docstring of the function that they wrap.
        functions = (each if inspect.isfunction(each) else inspect.unwrap(each) for each in members)
        targets.update(filter(inspect.isfunction, functions))
    for target in targets:
        if target.__module__.startswith("gpuscale.") and target.__doc__:  # python -OO keeps no docstrings
            _complete(target)

"""From what users hold to arrays of real numbers, or to an error that names the cause."""

from .checks import check_not_empty, read_host, read_weights, wrong_dimensions
from .columns import column_labels, feature_labels, integer_features
from .frames import as_table, is_frame
from .labels import as_labels
from .reading import is_sparse, read
from .stores import is_store

__all__ = [
    "as_labels",
    "as_table",
    "check_not_empty",
    "column_labels",
    "feature_labels",
    "integer_features",
    "is_frame",
    "is_sparse",
    "is_store",
    "read",
    "read_host",
    "read_weights",
    "wrong_dimensions",
]

"""The metrics. Defining a subclass of `Metric` with a name offers it everywhere that a metric is taken."""

from . import gaps, ratios, sets, weighted
from .base import KINDS, Metric, MetricFunction, Parameters, ratio
from .plain import LARGEST_SUM, LARGEST_WHOLE_POWER, SMALLEST_SUM, Minkowski, is_whole_power

__all__ = [
    "KINDS",
    "LARGEST_SUM",
    "LARGEST_WHOLE_POWER",
    "SMALLEST_SUM",
    "Metric",
    "MetricFunction",
    "Minkowski",
    "Parameters",
    "gaps",
    "is_whole_power",
    "ratio",
    "ratios",
    "sets",
    "weighted",
]

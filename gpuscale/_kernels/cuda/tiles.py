"""Tile sizes. `ci/gpu` sweeps alternatives to them."""

from typing import NamedTuple

MAP_AREA = 2048  # elements in a tile of the affine map and of the quantile histograms
SUM_AREA = 1024  # the same where each element has float64 accumulators
WAVES = 8  # programs for each multiprocessor, where a program loops over its share of the work


class ProductTile(NamedTuple):
    """How many queries meet 128 rows at a time."""

    queries: int
    warps: int
    stages: int
    registers: int | None = None  # the most for each thread


FEW_QUERIES = ProductTile(16, 4, 3)  # bound by memory on every chip
_SMALL_SHARED = ProductTile(64, 4, 2)  # sm_86, sm_89 and sm_120 have only 99 KiB of shared memory
# With three stages, the next rows are on their way while these multiply. On sm_90 two programs share a
# multiprocessor's 65,536 registers, so one's minima hide behind the other's product. sm_80 and sm_100 need
# about 200 for each thread, and fit one.
PRODUCT = {80: ProductTile(128, 8, 3), 90: ProductTile(128, 8, 3, 128), 100: ProductTile(128, 8, 3)}
# Three stages of whole rows of 128 features leave room for one program, which then takes twice the queries.
# So do the registers that a filter needs on wider rows.
ALONE = {90: ProductTile(256, 8, 3)}


def product_tile(architecture: int, n_queries: int, width: int, filtered: bool) -> ProductTile:
    if n_queries <= 2 * FEW_QUERIES.queries:
        return FEW_QUERIES
    if (width == 128 or (filtered and width > 128)) and architecture in ALONE:
        return ALONE[architecture]
    return PRODUCT.get(architecture, _SMALL_SHARED)


def lanes(n_features: int) -> int:
    """Lanes of an ordered sum. Those left out would hold only zeros."""
    return 4 if n_features <= 4 else 16 if n_features <= 16 else 32

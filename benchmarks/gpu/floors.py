"""Estimates of the least time that each target's work allows on an H100: python -m benchmarks.gpu.floors

It needs no GPU. A kernel takes the longer of its bytes and its operations, kernels do not overlap, and
no byte comes from a cache but those of the product's own tiles.
"""

from functools import partial
from typing import NamedTuple

from gpuscale._kernels.cuda import ranking, selection
from gpuscale._kernels.cuda.packing import padded_width
from gpuscale._kernels.cuda.product import slack_for
from gpuscale._kernels.cuda.screen import candidates, group_size

BANDWIDTH, TENSOR_RATE, LAUNCH = 3.0e12, 800e12, 5e-6
FLOAT32_RATE = 33e12  # additions a second: 132 multiprocessors, of 128 lanes, at 1.98 GHz
FOUR_GB = (15_625_000, 64)


class Step(NamedTuple):
    bytes: float
    operations: float = 0
    rate: float = TENSOR_RATE
    launches: int = 1


def floor(steps):
    return sum(
        max(each.bytes / BANDWIDTH, each.operations / each.rate) + each.launches * LAUNCH for each in steps
    )


def fit(n_rows, n_features):
    return [Step(4 * n_rows * n_features, launches=2)]


def transform(n_rows, n_features):
    return [Step(8 * n_rows * n_features)]


def robust(n_rows, n_features):
    """A radix selection reads its values three times, in six launches. CuPy's small steps are the rest."""
    n_taken = selection.sample_size(n_rows)
    sample, lists = 4 * n_features * n_taken, 6 * n_features * selection.listed_values(n_rows, n_taken)
    return [
        *fit(n_rows, n_features),
        Step(5 * sample, launches=9),
        Step(4 * n_rows * n_features + 5 * lists / 3, launches=2),
        Step(3 * lists, launches=25),
    ]


def screened_bytes(n_rows, n_features):
    """What a search reads of the rows: their float16 copy and a float32 each, not the rows themselves."""
    return n_rows * (2 * padded_width(n_features) + 4)


def search(n_rows, n_features, n_queries, p=2, k=10):
    count = candidates(k, slack_for(n_features) if p == 2 else 1.0)
    size = group_size(n_rows, n_features, count)
    n_groups, opened, pairs = -(-n_rows // size), n_queries * count * size, n_queries * n_rows
    bounds, run = 4 * n_queries * n_groups, ranking.run_for(n_groups, count)
    if p == 2:
        screen = Step(screened_bytes(n_rows, n_features) + bounds, 2 * pairs * padded_width(n_features))
        rows = screened_bytes(opened, n_features), 4 * n_features * n_queries * count
    else:  # a subtraction and an addition for each feature
        screen = Step(4 * n_rows * n_features + bounds, 2 * pairs * n_features, FLOAT32_RATE)
        rows = 4 * n_features * opened, 8 * opened
    choosing = (
        [Step(bounds), Step(2 * bounds / run + 4 * n_queries * count * run)] if run > 1 else [Step(bounds)]
    )
    return [Step(6 * n_queries * n_features), screen, *choosing, *map(Step, rows), Step(12 * n_queries * k)]


class Target(NamedTuple):
    work: str
    goal: str
    steps: list
    seconds: float | None = None  # that the goal allows, unless it is relative to a peer
    speedup: float | None = None


def targets():
    def of_copy(work, steps, n_bytes, share):
        return Target(work, f"{share:.0%} of copy", steps, n_bytes / BANDWIDTH / share)

    def at_rate(work, n_rows, rate):
        return Target(work, f"{rate} TFLOP/s", search(n_rows, 128, 10**4), 256e4 * n_rows / (rate * 1e12))

    on_4_gb = partial(of_copy, share=0.85)
    return [
        at_rate("Euclidean, 1M x 128, 10,000 queries", 10**6, 250),
        at_rate("Euclidean, 10M x 128, 10,000 queries", 10**7, 450),
        Target("Euclidean, 100,000 x 128, 16,384 queries", "1.5 ms", search(10**5, 128, 16_384), 1.5e-3),
        Target("transform, 256 x 64", "30 microseconds", transform(256, 64), 30e-6),
        on_4_gb("Standard and MinMax fit, 4 GB", fit(*FOUR_GB), 4e9),
        on_4_gb("transform and Normalizer, 4 GB", transform(*FOUR_GB), 8e9),
        of_copy("Euclidean, 10M x 128, one query", search(10**7, 128, 1), screened_bytes(10**7, 128), 0.8),
        Target("Euclidean, 1M x 128, 10,000 queries", "8x torch", search(10**6, 128, 10**4), speedup=8),
        Target("Manhattan, 1M x 64, 1,000 queries", "10x torch", search(10**6, 64, 1000, p=1), speedup=10),
        Target("RobustScaler.fit, 10M x 64", "10x cupy.quantile", robust(10**7, 64), speedup=10),
    ]


def main():
    print("| work | target | launches | GB | G operations | estimated floor | target over floor |")
    print("| --- " * 7 + "|")
    for work, goal, steps, seconds, speedup in targets():
        least = floor(steps)
        n_bytes, operations, _, launches = map(sum, zip(*steps, strict=True))
        room = (
            f"{seconds / least:.2f}" if seconds else f"1.25 if the peer takes {1250 * speedup * least:.0f} ms"
        )
        counts = f"{launches} | {n_bytes / 1e9:.2f} | {operations / 1e9:,.0f}"
        print(f"| {work} | {goal} | {counts} | {least * 1e3:.3g} ms | {room} |")


if __name__ == "__main__":
    main()

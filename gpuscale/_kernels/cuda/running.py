"""Merging a batch's sums into running statistics in one launch, where array operations would take 100."""

import numpy as np
import triton
import triton.language as tl

from ..._arrays.core import Array
from ..._arrays.transfer import to_host
from ..portable import running as portable
from ..portable.running import Rule, Running
from . import launcher, selfcheck

_BLOCK = 256
_MOST_PROGRAMS = 32  # each one looks through the whole batch's extremes
_AT_MEAN, _AT_LOW = map(tl.constexpr, (portable.AT_MEAN, portable.AT_LOW))
_BY_DEVIATION, _BY_RANGE, _BY_MAGNITUDE = map(
    tl.constexpr, (portable.BY_DEVIATION, portable.BY_RANGE, portable.BY_MAGNITUDE)
)


@triton.jit
def _merge_into(
    at: tl.tensor, pitch: tl.tensor, mask: tl.tensor, sums: tl.tensor, plane: tl.tensor,
    samples: tl.tensor, rounded: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Merges one part's sums, `plane` apart, into the rows of a table, `pitch` apart."""
    added, anchor = tl.load(sums, mask, 0.0), tl.load(sums + plane, mask, 0.0)
    first, second = tl.load(sums + 2 * plane, mask, 0.0), tl.load(sums + 3 * plane, mask, 0.0)
    count = tl.where(added > 0, added, 1.0)
    offset = first / count
    added_variance = tl.maximum(second - first * offset, 0.0) / count

    old_weight, old_rest = tl.load(at + pitch, mask, 0.0), tl.load(at + 3 * pitch, mask, 0.0)
    weight = old_weight + added
    divisor = tl.where(weight > 0, weight, 1.0)
    kept, share = old_weight / divisor, added / divisor
    base = tl.where(old_weight > 0, tl.load(at + 2 * pitch, mask, 0.0), anchor)
    gap = (anchor - base) + (offset - old_rest)
    rest = old_rest + share * gap
    mean = base + rest
    variance = (
        kept * tl.load(at + 4 * pitch, mask, 0.0) + share * added_variance + (share * gap) * (kept * gap)
    )
    low = tl.minimum(tl.load(at + 5 * pitch, mask, 0.0), tl.load(sums + 4 * plane, mask, 0.0))
    high = tl.maximum(tl.load(at + 6 * pitch, mask, 0.0), tl.load(sums + 5 * plane, mask, 0.0))
    noisy = tl.maximum(tl.load(at + 7 * pitch, mask, 0.0), tl.where(added > 0, rounded, 0.0))

    tl.store(at, tl.load(at, mask, 0.0) + samples, mask)
    tl.store(at + pitch, weight, mask)
    tl.store(at + 2 * pitch, mean, mask)
    tl.store(at + 3 * pitch, rest - (mean - base), mask)
    tl.store(at + 4 * pitch, variance, mask)
    tl.store(at + 5 * pitch, low, mask)
    tl.store(at + 6 * pitch, high, mask)
    tl.store(at + 7 * pitch, noisy, mask)
    return weight, mean, variance, low, high, noisy


@triton.jit
def _absorb(
    sums: tl.tensor, moments: tl.tensor, own: tl.tensor, centre: tl.tensor, spread: tl.tensor,
    refused: tl.tensor, n_parts: tl.tensor, n_features: tl.tensor, n_programs: tl.tensor,
    samples: tl.tensor, rounded: tl.tensor, centre_kind: tl.tensor, spread_kind: tl.tensor, ddof: tl.tensor,
    largest: tl.tensor, noise: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    lanes, plane, program = tl.arange(0, BLOCK), n_parts * n_features, tl.program_id(0).to(tl.int64)
    reach = tl.zeros((BLOCK,), tl.float64)
    for start in range(0, plane, BLOCK):
        at, inside = sums + start + lanes, start + lanes < plane
        lowest, highest = tl.load(at + 4 * plane, inside, 0.0), tl.load(at + 5 * plane, inside, 0.0)
        reach = tl.maximum(reach, tl.maximum(-lowest, highest))
    accepted = tl.max(reach, 0) <= largest
    counts = (lanes == 0) & (program == 0) & ~accepted
    tl.store(refused + lanes, tl.load(refused + lanes, counts, 0.0) + 1.0, counts)

    for start in range(program * BLOCK, n_features, n_programs * BLOCK):
        feature = start + lanes
        mask = (feature < n_features) & accepted
        for part in range(n_parts):
            found, count = sums + part * n_features + feature, tl.where(part == 0, samples, 0.0)
            _merge_into(own + feature, n_features, mask, found, plane, count, rounded)
            weight, mean, variance, low, high, noisy = _merge_into(
                moments + feature, n_features, mask, found, plane, count, rounded
            )
            middle = tl.where(centre_kind == _AT_MEAN, mean, tl.where(centre_kind == _AT_LOW, low, 0.0))
            tl.store(centre + feature, tl.where(weight > 0, middle, 0.0), mask)
            magnitude = tl.maximum(-low, high)
            deviation = tl.where(weight > ddof, tl.sqrt(variance * (weight / (weight - ddof))), 0.0)
            width = tl.where(spread_kind == _BY_DEVIATION, deviation, 0.0)
            width = tl.where(spread_kind == _BY_RANGE, high - low, width)
            width = tl.where(high - low > noise * noisy * magnitude, width, 0.0)
            width = tl.where(spread_kind == _BY_MAGNITUDE, magnitude, width)
            tl.store(spread + feature, tl.where(width > 0, width, 1.0), mask)


def absorb(sums: Array, samples: int, rounded: float, rule: Rule, state: Running) -> None:
    selfcheck.require(_question, sums)
    _launch(launcher.device_of(sums).xp.ascontiguousarray(sums), samples, rounded, rule, state)


def _launch(sums: Array, samples: int, rounded: float, rule: Rule, state: Running) -> None:
    _, n_parts, n_features = sums.shape
    programs = min(launcher.blocks(n_features, _BLOCK), _MOST_PROGRAMS)
    # With one thread for each feature, none reads a value that another overwrites.
    launcher.launch(
        _absorb, programs,
        sums, *state, n_parts, n_features, programs, float(samples), rounded, *rule[:2], float(rule.ddof),
        portable.LARGEST, portable.NOISE, BLOCK=_BLOCK, warps=_BLOCK // 32,
    )  # fmt: skip


def _question(upload: selfcheck.Upload) -> bool:
    sums, expected = portable.example()
    found, rule = Running._make(map(upload, expected)), Rule(portable.AT_MEAN, portable.BY_DEVIATION)
    _launch(upload(sums), 9, 1.0, rule, found)
    portable.absorb(sums, 9, 1.0, rule, expected)
    return all(np.allclose(to_host(a), b, 1e-12, 1e-15) for a, b in zip(found, expected, strict=True))

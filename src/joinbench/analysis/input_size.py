"""Judge nights whose input changes in size, as a user's own tables do."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from joinbench.analysis.regression import Verdict, judge_nights

SAME_SIZE = 1.02
"""Sizes within this factor are one size: partitions carry bytes, and arrays hold whole days."""


@dataclass(frozen=True)
class ScaledVerdict(Verdict):
    """Its baseline is the usual time for each byte, times the night's bytes."""


def differ_in_size(sizes_bytes: Collection[int]) -> bool:
    return bool(sizes_bytes) and max(sizes_bytes) > SAME_SIZE * min(sizes_bytes)


def judge_with_sizes(
    seconds: Sequence[float], sizes_bytes: Sequence[int | None], accepted: Collection[int]
) -> list[Verdict]:
    """As `judge_nights`. A time may follow its input's size wholly, in part or not at all, so a
    change counts only if it shows both in the seconds and in the seconds for each byte.
    """
    plain, sizes = judge_nights(seconds, accepted), [size for size in sizes_bytes if size]
    if len(sizes) < len(seconds) or not differ_in_size(sizes):
        return plain
    per_byte = judge_nights([s / size for s, size in zip(seconds, sizes, strict=True)], accepted)
    return list(map(_agreed, plain, per_byte, sizes))


def _agreed(plain: Verdict, per_byte: Verdict, size_bytes: int) -> Verdict:
    if plain.change is None or plain.began is None:
        return plain
    baseline_s = per_byte.baseline_s and per_byte.baseline_s * size_bytes
    if per_byte.status != plain.status:
        return ScaledVerdict("ok", baseline_s) if baseline_s else per_byte
    scaled = ScaledVerdict(per_byte.status, baseline_s, per_byte.change, per_byte.began)
    smaller = min(plain, scaled, key=lambda verdict: abs(verdict.change or 0))
    return replace(smaller, began=max(plain.began, scaled.began or 0))

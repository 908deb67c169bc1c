"""Make the sketches that `floats` describes."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from joinbench.workloads.floats import (
    DROPPED_BITS,
    HUGE,
    HUGE_SCALE,
    WEIGHTS,
    ColumnSketch,
    Sketch,
    added,
)
from joinbench.workloads.hashing import U64, mix, salt

Floats = NDArray[np.float64]
Words = NDArray[np.uint64]
_BATCH_ROWS = 4096
_HUGE = 1e19
"""Past this are fill values, such as netCDF's 1e36. In one sum they would drown the others."""
_SLACK = {4: 10.0, 2: 5000.0}


def slack_of(dtype: object) -> float:
    """The tolerance's factor for floats of this type. A narrow one is rounded more."""
    return _SLACK.get(getattr(dtype, "itemsize", 8), 1.0)


def sketches_of(
    name: str, keys: Words, columns: Sequence[Floats], slacks: Sequence[float]
) -> Iterator[tuple[str, Sketch]]:
    """Of finite values, given a hash of the rest of each row. Those of one name are added up."""
    ordinary: Sketch = ()
    huge: Sketch = ()
    for start in range(0, len(keys) if columns else 0, _BATCH_ROWS):
        rows = slice(start, start + _BATCH_ROWS)
        values = np.stack([column[rows] for column in columns])
        if (has_huge := (np.abs(values) > _HUGE).any(axis=0)).any():
            # By degrees, so that rounding moves no whole value from one sketch to the other.
            rest = values * np.clip(2 - np.abs(values) / _HUGE, 0, 1)
            scaled = (values - rest)[:, has_huge] * HUGE_SCALE
            huge, values = added(huge, _sketch(keys[rows][has_huge], scaled, slacks)), rest
        ordinary = added(ordinary, _sketch(keys[rows], values, slacks))
    yield from (each for each in ((name, ordinary), (name + HUGE, huge)) if each[1])


def _sketch(keys: Words, values: Floats, slacks: Sequence[float]) -> Sketch:
    values, rows = _shortened(values), keys
    for column in values:
        rows = mix(rows + column.view(U64))
    values = np.vstack([np.ones(len(keys)), values])
    magnitudes, by_key = np.abs(values), _weights(keys)
    counts = np.count_nonzero(values, axis=1)
    logarithms = np.log(np.where(values == 0, 1, magnitudes))
    totals = [counts, magnitudes.sum(axis=1), (values**2).sum(axis=1), logarithms.sum(axis=1)]
    weighted = values * (1 + (keys >> U64(56)) / 256)
    products = [
        (values[max(at + 1 - WEIGHTS, 0) : at + 1] @ column)[::-1]
        for at, column in enumerate(weighted)
    ]
    parts = (
        np.transpose(totals),
        (counts * [1, *slacks])[:, None],
        magnitudes @ _weights(rows),
        values @ by_key,
        magnitudes @ by_key,
        products,
    )
    return tuple(
        ColumnSketch(*(tuple(part[at].tolist()) for part in parts)) for at in range(len(values))
    )


def _shortened(values: Floats) -> Floats:
    """Where a step rounds up is random, or evenly spaced values could all cross steps at once."""
    # Adding zero turns -0.0 into 0.0.
    bits, dropped = (values + 0.0).view(U64), U64(2**DROPPED_BITS - 1)
    kept = bits & ~dropped
    kept += ((bits & dropped) > (mix(kept + salt("step")) & dropped)) * (dropped + U64(1))
    shortened: Floats = kept.view(np.float64)
    return shortened


def _weights(hashes: Words) -> Floats:
    """For each row, from its hash's bytes: none is zero, and their mean is."""
    words = mix(hashes[:, None] + np.array([salt("weights", at) for at in range(WEIGHTS // 8)]))
    weights: Floats = words.astype("<u8", copy=False).view(np.int8) + 0.5
    # A power of two keeps most sums exact. It is near enough to the bytes' spread, 73.9.
    weights /= 64
    return weights

"""The sizes that suit each kind of device."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The sizes that suit a device's caches and memory."""

    slot_bytes: int
    broadcast_bytes: int
    bucket_rows: int
    most_bucket_rows: int
    """A slot whose buckets would build from more rows than this sorts them into smaller ones."""
    most_buckets: int
    """That one scatter fills, besides the two for hot keys."""
    most_slots: int
    """That one scatter can fill, however slowly."""
    gather_rows: int
    """Ids are made and used this many at a time."""
    shared_rows: int
    """A column of fewer rows is copied sooner than its library can be asked to share it."""
    exact_text_bytes: int
    """A single key of text that is shorter than this is its own word."""
    filtered_rows: range
    """How many rows a small side has if a Bloom filter of it is worth making."""


TUNING = {
    # With more buckets, each write misses the cache.
    "cpu": Tuning(
        slot_bytes=2**29,
        broadcast_bytes=2**26,
        bucket_rows=2**13,
        most_bucket_rows=2**62,
        most_buckets=1024,
        most_slots=2**14,
        gather_rows=2**16,
        shared_rows=2**17,
        exact_text_bytes=8,
        filtered_rows=range(2**15, 2**23),
    ),
    # A bucket's number fits a byte. Its words and its part of the hash table take 20 bytes a row,
    # and should stay in the half of an A100's or H100's L2 cache that is near a multiprocessor.
    "gpu": Tuning(
        slot_bytes=2**32,
        broadcast_bytes=2**28,
        bucket_rows=2**18,
        most_bucket_rows=2**20,
        most_buckets=254,
        most_slots=254,
        gather_rows=2**62,
        shared_rows=0,
        exact_text_bytes=0,
        filtered_rows=range(0),
    ),
}

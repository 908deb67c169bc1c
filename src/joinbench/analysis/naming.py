"""Name a worker so that someone can go and look at its hardware."""

from collections.abc import Mapping
from typing import Any

from joinbench.measure.records import Worker


def named(address: str, workers: Mapping[str, Worker]) -> str:
    worker = workers.get(address)
    if worker is None:
        return address
    return f"{worker.node} ({', '.join(filter(None, (address, worker.gpu_uuid)))})"


def gpu_state(health: Mapping[str, Any] | None) -> str:
    """A sentence that starts with a space, or nothing if there is no GPU."""
    if not health:
        return ""
    known = {name: "unknown" if value is None else value for name, value in health.items()}
    throttling = health.get("throttling")
    reasons = "unknown" if throttling is None else ", ".join(map(str, throttling)) or "none"
    return (
        f" Its GPU ran at {known.get('clock_mhz')} of {known.get('max_clock_mhz')} MHz; "
        f"throttling: {reasons}; ECC: {known.get('ecc')}, with {known.get('corrected_errors')} "
        f"corrected and {known.get('uncorrected_errors')} uncorrected errors."
    )

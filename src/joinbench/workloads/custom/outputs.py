"""A job's answer: what it returns, what it writes, and whether that leaves anything unchecked."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask.base import is_dask_collection
from dask.delayed import Delayed
from distributed import Client, Scheduler, futures_of
from toolz import concat, groupby

from joinbench.common.secrets import without_secrets
from joinbench.workloads.base import Answer
from joinbench.workloads.custom.recorder import Opening, appending
from joinbench.workloads.custom.unseen import Unseen
from joinbench.workloads.custom.written import Written
from joinbench.workloads.values import (
    Tabular,
    answer_of_collection,
    answer_of_outputs,
    answer_of_value,
    on_host,
)

MOST_MARKER_BYTES = 4096
"""A file that gains no more, beside an output that is checked, is taken for a log or a marker."""
_MOST_WORDS = 4
"""More texts or truth values than this, in one result of a function, are data."""


class _Receipt(NamedTuple):
    """A result with only what a writer might return: None, text, truth values and counts."""

    total: int | None
    """The sum of its counts, if it has any."""
    has_data: bool
    """Whether it has text that is no path, or a truth value."""
    is_empty: bool


def outputs_of(returned: Any, label: str = "") -> Iterator[tuple[str, Any]]:
    """The collections in tuples, lists and dicts, and the plain values beside them."""
    if is_dask_collection(returned) or not _has_collection(returned):
        yield label, returned
    elif isinstance(returned, Mapping):
        for key in sorted(returned, key=repr):
            yield from outputs_of(returned[key], f"{label}[{key!r}]")
    else:
        for at, part in enumerate(returned):
            yield from outputs_of(part, f"{label}[{at}]")


def collections_in(outputs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """By label, each kind together: `persist` mixes up the results of kinds that alternate."""

    def kind(pair: tuple[str, Any]) -> Any:
        return None if hasattr(type(pair[1]), "expr") else pair[1].__dask_optimize__

    kinds = groupby(kind, (pair for pair in outputs if is_dask_collection(pair[1])))
    return dict(concat(kinds.values()))


def _has_collection(value: Any) -> bool:
    if is_dask_collection(value):
        return True
    parts = value.values() if isinstance(value, Mapping) else value
    return isinstance(value, Mapping | list | tuple) and any(map(_has_collection, parts))


def answer_of_job(
    client: Client, outputs: Sequence[tuple[str, Any]], written: Written, unseen: Unseen
) -> Answer:
    """`outputs` are computed. Raises `BadInput` if the job has appended by unknown means."""
    tasks = {*written.rows_by_task, *(file.task for file in written.unread)} - {None}
    keys = [[part.key for part in _parts(output)] for _, output in outputs]
    sources = client.run_on_scheduler(_sources, keys, tasks)
    unread = [file for file in written.unread if (file.added_bytes or 0) > MOST_MARKER_BYTES]
    eager = set(written.rows_by_task).difference(*sources)
    returned, opaque, counted, doubtful = [], [], [], []
    for (label, output), receipt, upstream in zip(
        outputs, _receipts(client, outputs), sources, strict=True
    ):
        is_lazy = is_dask_collection(output)
        writers = written.rows_by_task.keys() & upstream if is_lazy else eager
        rows = sum(written.rows_by_task[task] for task in writers)
        if receipt and writers and receipt.total in (None, rows):
            continue
        answer = answer_of_collection(client, output) if is_lazy else answer_of_value(output)
        returned.append((label, answer))
        files = [file for file in written.unread if file.task in upstream or not is_lazy]
        if receipt and _tells_nothing(output, receipt, is_alone=not outputs[1:]):
            opaque.append(label)
            unread += files if written.outputs else written.unread
        elif receipt:
            doubtful += files
            # Beside other outputs, a plain value or one of Dask's reductions is only a summary.
            counted += [label] * (not outputs[1:] or (is_lazy and not _is_scalar(output)))
    _refuse_appends(unread, written.unread)
    # The source may have a writer for each choice of a parameter. One that was seen is the choice.
    write = unseen.write if counted or not written.outputs else None
    suspect = unseen.suspect if counted and not written.outputs else None
    unchecked = _unchecked(unread + doubtful, write, opaque, suspect)
    if unchecked and unseen.append and (write or not written.outputs):
        raise appending(unseen.append, "appends in")
    labelled = [*returned, *((f"written {at}", each) for at, each in enumerate(written.outputs))]
    return replace(
        answer_of_outputs(labelled), is_written=bool(written.outputs), unchecked=unchecked
    )


def _tells_nothing(output: Any, receipt: _Receipt, is_alone: bool) -> bool:
    if receipt.is_empty or not is_dask_collection(output):
        return is_alone
    return receipt.total is None and (isinstance(output, Delayed) or not receipt.has_data)


def _is_scalar(collection: Any) -> bool:
    return not isinstance(collection, Delayed) and getattr(collection, "ndim", None) == 0


def _refuse_appends(outputs: Sequence[Opening], every: Sequence[Opening]) -> None:
    begun = {file.place for file in every if not file.appends}
    if file := next((file for file in outputs if file.place not in begun), None):
        raise appending(file.place)


def _unchecked(
    files: Sequence[Opening], write: str | None, opaque: Sequence[str], suspect: str | None
) -> str | None:
    if files or write:
        sign = without_secrets(min(file.place for file in files)) if files else f"see {write}"
    elif opaque:
        sign = f"its result{opaque[0]} holds no data"
    elif suspect:
        sign = f"it returns only counts, and uses {suspect}"
    else:
        return None
    return (
        "The job's output was not checked, since it passed through no writer that joinbench "
        f"knows: {sign}. Write it with Dask or pandas, or have the job return it instead."
    )


def _parts(output: Any) -> list[Any]:
    return futures_of(output) if is_dask_collection(output) else []


def _sources(
    outputs: Sequence[Sequence[Any]], tasks: Collection[Any], dask_scheduler: Scheduler
) -> list[set[Any]]:
    """For each output, given its keys: those of the `tasks` that it is made from."""
    found: list[set[Any]] = [set() for _ in outputs]
    places = groupby(0, ((key, at) for at, keys in enumerate(outputs) for key in keys))
    # Those that the entry point computed itself are gone.
    for source in filter(None, map(dask_scheduler.tasks.get, tasks)):
        seen, waiting = {source}, [source]
        while waiting:
            task = waiting.pop()
            for _, at in places.get(task.key, ()):
                found[at].add(source.key)
            waiting += task.dependents - seen
            seen |= task.dependents
    return found


def _receipts(client: Client, outputs: Sequence[tuple[str, Any]]) -> Iterator[_Receipt | None]:
    """None for an output that is data."""
    parts = [part for _, output in outputs for part in _parts(output)]
    of_parts = iter(client.gather(client.map(_receipt, parts, key="receipt", pure=False)))
    for _, output in outputs:
        found = [next(of_parts) for _ in _parts(output)] or [_receipt(output)]
        counts = [each.total for each in found if each and each.total is not None]
        yield (
            _Receipt(
                sum(counts) if counts else None,
                any(each.has_data for each in found),
                all(each.is_empty for each in found),
            )
            if all(found)
            else None
        )


def _receipt(value: Any) -> _Receipt | None:
    counts, words, is_empty = [], 0, True
    for leaf in _leaves(value):
        is_empty = False
        if isinstance(leaf, bool | bytes):
            words += 1
        elif isinstance(leaf, str | os.PathLike):
            words += not ("://" in str(leaf) or os.path.exists(leaf))  # noqa: PTH110
        elif isinstance(leaf, int):
            # A database that does not count the rows gives -1.
            counts += [leaf] * (leaf >= 0)
        elif leaf is not None:
            return None
        if words > _MOST_WORDS:
            return None
    return _Receipt(sum(counts) if counts else None, words > 0, is_empty)


def _leaves(value: Any) -> Iterator[Any]:
    """A table or an array is a leaf itself, unless it is as small as one result of a function."""
    if isinstance(value := on_host(value), pd.Series) and value.empty and value.dtype == object:
        # What `map_partitions` makes of None.
        value = None
    elif isinstance(value, Tabular) and len(value) <= 1:
        cells = np.asarray(value, object).ravel()
        value = [None if pd.isna(cell) is True else cell for cell in cells]
    elif isinstance(value, np.ndarray | np.generic) and value.size <= 1:
        value = value.tolist()
    if isinstance(value, Mapping | list | tuple | set):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(part)
    else:
        yield value

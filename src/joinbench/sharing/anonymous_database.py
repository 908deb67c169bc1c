"""The store as an anonymous report reads it."""

from collections.abc import Collection
from typing import Any

from toolz import partition_all

from joinbench.measure.records import RunRecord, Trace
from joinbench.sharing.anonymous import Anonymiser
from joinbench.store.database import Database


class AnonymousDatabase(Database):
    """Every run that it gives is without the names of hosts and users. Only for reading."""

    def __init__(self, url: str | None) -> None:
        super().__init__(url, create=False)
        self.anonymise = Anonymiser(self.hosts())
        self.rename = self.anonymise.name
        # One run may name a user that only another's paths show to be one.
        for ids in partition_all(500, self.ended_ids()):
            self.records_of(ids, lists=())

    def traces_of(self, run_id: str, streams: Collection[int]) -> list[Trace]:
        return list(map(self.anonymise.trace, super().traces_of(run_id, streams)))

    def code_of(self, run_id: str) -> dict[str, str]:
        return {}

    def _read(self, *arguments: Any, **options: Any) -> list[RunRecord]:
        # No page shows an answer's sums, and they decide whether two jobs did the same work.
        return [self.anonymise(run, with_sums=True) for run in super()._read(*arguments, **options)]

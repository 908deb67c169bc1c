"""The join as a workload."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

from joinbench.common.words import count, size
from joinbench.workloads.base import (
    Advice,
    Answer,
    Footprint,
    Inputs,
    Partitions,
    Threads,
    Workload,
)
from joinbench.workloads.join import DEFAULT_ROWS, generated, options_of

if TYPE_CHECKING:
    from distributed import Client

    from joinbench.devices import Device
    from joinbench.workloads.join.dataset import Join

_OF_DATA = ("match_fraction", "skew", "key_type", "payload_columns")
_SIZES = ("rows", "rows_per_worker")


@dataclass(frozen=True)
class JoinWorkload(Workload):
    dataset: Any = None
    """A `Dataset`: the user's files once they are `prepared`, or a generated one once `sized`."""

    shared_keys = ("engines", "dataset", "files", "how", "partitions", "seed", *_SIZES, *_OF_DATA)
    # `limits.min_throughput` is judged on the first.
    default_engines = ("dask-tasks", "radix", "dask")
    verb = "join"
    has_even_tasks = True
    advice = Advice(
        more_data="more rows",
        larger_tasks="more rows, or fewer partitions",
        against_skew="Look for a hot key, which radix spreads; else use more partitions.",
        setting="workload.partitions",
    )

    @property
    def _is_files(self) -> bool:
        return bool(self.settings["dataset"] == "files")

    def describe(self, made: Inputs) -> str:
        dataset, how = self.settings["dataset"], self.settings["how"]
        line = f"{dataset or 'unknown data'}, {how or 'unknown'} join"
        if made.left_rows is None or made.right_rows is None:
            return line
        return f"{line} of {made.left_rows:,} with {made.right_rows:,} rows"

    def comparable_by(self) -> Mapping[str, Any]:
        return {key: self.settings.get(key) for key in ("dataset", "how", *_OF_DATA)}

    def faults(self, stated: Collection[str]) -> Iterator[str]:
        name, sizes = self.settings["dataset"], [key for key in _SIZES if self.settings[key]]
        if self._is_files:
            for key, flag in (("left", "--left"), ("right", "--right")):
                if not self.settings["files"][key]:
                    yield _missing(key, flag)
            yield from self._key_faults(stated)
            yield from (f"workload.{key}: files are joined whole. Leave this out." for key in sizes)
        else:
            if "files" in stated:
                yield (
                    f"workload.files: the dataset {name} is generated. "
                    "Set workload.dataset to files."
                )
            if len(sizes) > 1:
                yield "workload.rows_per_worker: give either this or workload.rows."
        for key in ("seed", *_OF_DATA):
            if key in stated and (self._is_files or key not in options_of(name)):
                yield f"workload.{key}: the dataset {name} has no such option."

    def _key_faults(self, stated: Collection[str] = ()) -> Iterator[str]:
        keys, left, right = (self.settings["files"][k] for k in ("keys", "left_keys", "right_keys"))
        if not (left or right or {"files.left_keys", "files.right_keys"} & {*stated}):
            if not keys:
                yield f"{_missing('keys', '--on')} For two names, use --left-on and --right-on."
        elif keys:
            yield (
                "workload.files.keys: give either this (--on), or left_keys and right_keys "
                "(--left-on and --right-on)."
            )
        elif not (left and right):
            for side, given in (("left", left), ("right", right)):
                if not given:
                    yield _missing(f"{side}_keys", f"--{side}-on")
        elif len(left) != len(right):
            yield (
                f"workload.files.right_keys: it names {count(len(right), 'column')}, and left_keys "
                f"{len(left)}. Give one for each left key, in the same order."
            )

    def prepared(self, earlier: Workload | None) -> Self:
        files = self.settings["files"]
        if not (self._is_files and files["left"] and files["right"]) or any(self._key_faults()):
            return self
        if earlier:
            return replace(self, dataset=cast(JoinWorkload, earlier).dataset)
        from joinbench.workloads.join.files.survey import survey

        keys = files["keys"] or files["left_keys"]
        dataset = survey(files["left"], files["right"], keys, files, files["right_keys"])
        return replace(self, dataset=dataset)

    def sized(self, workers: int | None) -> Self:
        name, per_worker = self.settings["dataset"], self.settings["rows_per_worker"]
        if self._is_files or (per_worker and not workers):
            return self
        rows = per_worker * workers if per_worker else self.settings["rows"] or DEFAULT_ROWS
        options = {key: self.settings[key] for key in options_of(name) & self.settings.keys()}
        return replace(self, dataset=generated(name, **options | {"rows": rows}))

    def refusal(self, engine: str, threads: Threads | None) -> str | None:
        if not self.dataset or not (nested := self.dataset.nested_columns()):
            return None
        cannot = "cannot move lists, structs or maps, such as"
        if engine == "dask-p2p":
            return f"{cannot} {', '.join(nested)}"
        if engine == "dask" and (counts := self._partition_counts(threads)):
            from joinbench.workloads.join.dask_merge import sides_through_p2p

            sides = sides_through_p2p(counts, self.settings["how"])
            if nested := self.dataset.nested_columns(sides):
                return f"would take Dask's P2P shuffle, which {cannot} {', '.join(nested)}"
        return None

    def _partition_counts(self, threads: Threads | None) -> list[int] | None:
        from joinbench.devices import get_device
        from joinbench.workloads.answer import SIDES
        from joinbench.workloads.join.tables import choose_partitions

        if partitions := self.settings["partitions"]:
            return [partitions, partitions]
        if not threads:
            return None
        device = get_device(threads.device)
        return [
            choose_partitions(self.dataset, side, threads.number, device, threads.memory_bytes)
            for side in SIDES
        ]

    def footprint(self) -> Footprint | None:
        if not (dataset := self.dataset):
            return None
        tables = [
            (dataset.table_bytes(side), dataset.table_rows(side)) for side in ("left", "right")
        ]
        input_bytes = sum(size_bytes for size_bytes, _ in tables)
        rows_out = dataset.result_rows(self.settings["how"])
        # The key is counted twice, which leaves a little room.
        result_bytes = int(rows_out * sum(size_bytes / rows for size_bytes, rows in tables if rows))
        repeated = dataset.heaviest_keys if result_bytes > 2 * input_bytes else ()
        blame = f"The most repeated keys are {'; '.join(repeated)}. " if repeated else ""
        return Footprint(
            input_bytes + result_bytes,
            f"The data takes about {size(input_bytes + result_bytes)} (inputs {size(input_bytes)}, "
            f"and {size(result_bytes)} for a result of {rows_out:,} rows)",
            f"{blame}Use fewer rows or more workers.",
        )

    def locations(self) -> Sequence[str]:
        return [self.dataset.left.location, self.dataset.right.location] if self._is_files else []

    def warnings(self) -> Sequence[str]:
        return list(self.dataset.notes)

    def generate(
        self, client: "Client", device: "Device", thread_bytes: int | None
    ) -> tuple[Partitions, Inputs]:
        from joinbench.workloads.join.tables import generate

        return generate(client, self.dataset, self.settings["partitions"], device, thread_bytes)

    def known_answer(self, client: "Client", device: "Device", operation: str | None) -> Answer:
        from joinbench.workloads.answer import answer_in_shares

        return answer_in_shares(client, self.dataset.known_answer, self.settings["how"], device)

    def problem(self, device: "Device", operation: str | None, partitions: Partitions) -> "Join":
        from joinbench.workloads.join.dataset import Join

        return Join(self.dataset, self.settings["how"], device, partitions)

    @property
    def answers_locally(self) -> bool:
        """Workers need not have DuckDB."""
        return self._is_files

    def local_answer(self, operation: str | None) -> Answer:
        from joinbench.workloads.join.files.oracle import known_answer, second_opinion

        is_on_trial = list(self.settings["engines"] or ()) == ["duckdb"]
        return (second_opinion if is_on_trial else known_answer)(self.dataset, self.settings["how"])


def _missing(key: str, flag: str) -> str:
    return f"workload.files.{key}: missing. Give it in the spec, or as {flag}."

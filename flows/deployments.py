"""The flows that are deployed. Their parameters and docstrings are the forms in Prefect's UI.

Workers unpickle these functions under `runner: cluster`, so each imports its work as it runs.
"""

from typing import Annotated, Any

from prefect import Flow, State, flow
from prefect.client.schemas.objects import FlowRun
from pydantic import Field, WithJsonSchema

from joinbench.engines import engines_for

# No parameter is optional by None, since the form would hide it behind a tab of that name.
# ruff: noqa: B006 (the empty defaults are only read)
Count = Annotated[int, Field(ge=0)]
Engine = Annotated[str, WithJsonSchema({"type": "string", "enum": engines_for("join")})]
_ALL: dict[str, Any] = {"name": "joinbench", "persist_result": False}


def _report_crash(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    from joinbench.flows import deployed

    deployed.report_crash(flow_run)


@flow(description="The tracked benchmark, judged against its history.", **_ALL)
def nightly(spec: dict[str, Any] = {}) -> State[Any]:
    """One night of a series.

    Args:
        spec: The benchmark, with the keys of a spec file.
    """
    from joinbench.flows import deployed

    return deployed.nightly(spec)


nightly.on_crashed(_report_crash)


@flow(description="One run with changes. What you leave alone stays as in the spec.", **_ALL)
def ad_hoc(
    rows: Count = 0,
    workers: Count = 0,
    engines: list[Engine] = [],
    repeats: Count = 0,
    settings: list[str] = [],
    spec: dict[str, Any] = {},
) -> State[Any]:
    """One run, which belongs to no series.

    Args:
        rows: Of the larger table, over the whole cluster. 0: as in the spec.
        workers: How many to start, or to wait for. 0: as in the spec.
        engines: The ways to join. None chosen: as in the spec.
        repeats: Samples of each engine. 0: as in the spec.
        settings: Any other keys of the spec, each written as cluster.allocator=keep-heap.
        spec: The benchmark that the fields above change.
    """
    from joinbench.flows import deployed

    return deployed.ad_hoc(deployed.Form(spec, rows, workers, engines, repeats, settings))


@flow(description="The spec at several settings, in turns, and how they compare.", **_ALL)
def sweep(
    vary: list[str] = [],
    rounds: Annotated[int, Field(ge=1, le=100)] = 3,
    rows: Count = 0,
    workers: Count = 0,
    engines: list[Engine] = [],
    repeats: Count = 0,
    settings: list[str] = [],
    restart: bool = False,
    spec: dict[str, Any] = {},
) -> State[Any]:
    """A scaling study or an A/B test.

    Args:
        vary: Keys of the spec with their values, each written as cluster.workers=1,2,4.
        rounds: Runs of each setting.
        rows: Of the larger table, over the whole cluster. 0: as in the spec.
        workers: How many to start, or to wait for. 0: as in the spec.
        engines: The ways to join. None chosen: as in the spec.
        repeats: Samples of each engine. 0: as in the spec.
        settings: Any other keys of the spec, each written as cluster.allocator=keep-heap.
        restart: Begin again, though the same sweep was interrupted.
        spec: The benchmark that the fields above change.
    """
    from joinbench.flows import deployed

    form = deployed.Form(spec, rows, workers, engines, repeats, settings)
    return deployed.sweep(form, vary, rounds, restart)

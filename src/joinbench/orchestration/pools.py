"""Have Prefect's server watch the runs of a work pool.

Prefect calls a crash hook beside the flow, so nothing there can tell of a pod that never starts,
or of one that is killed whole. The runs to watch are known by the tags in prefect.yaml.
"""

from datetime import timedelta
from typing import Any
from uuid import uuid4

from prefect import get_client
from prefect.automations import AutomationCore

from joinbench.orchestration.receivers import PREFIX, Receivers, link_to

TAG, NIGHTLY_TAG = "joinbench-pool", "joinbench-nightly"
_SIGNS_OF_LIFE = ("Pending", "Submitting", "InfrastructurePending", "Running", "heartbeat")
# A pod that is evicted puts its run back in the queue.
_ENDS = ("Completed", "Failed", "Crashed", "Cancelled", "Scheduled", "AwaitingRetry")
_PAUSES = ("Paused", "Suspended", "Resuming")
_ANY_RUN = uuid4()
_SUBJECT = "joinbench: {{ deployment.name }} crashed"
_BODY = "The flow run {{ flow_run.name }} was killed, or could not start."


def watch(silence_s: int = 1200) -> dict[str, Any]:
    """A step of `prefect deploy`. A run that is silent for so long is ended, to free its pool."""
    message = f"Nothing was heard from it for {silence_s} s."
    trigger = _trigger(TAG, *_SIGNS_OF_LIFE, *_ENDS, *_PAUSES) | {
        "posture": "Proactive",
        "after": _events(*_SIGNS_OF_LIFE),
        "within": timedelta(seconds=silence_s),
    }
    crash = {"type": "change-flow-run-state", "state": "CRASHED", "message": message}
    _save("joinbench: end silent runs", trigger, [crash])
    receivers = Receivers()
    alert_of_crashes(receivers)
    if not receivers.names:
        print(f"Add a notification block named {PREFIX}, and deploy again, to hear of crashes.")
    return {}


def alert_of_crashes(receivers: Receivers) -> None:
    """An automation names its blocks one by one, so each night brings it up to date."""
    actions = [
        {"block_document_id": block_id, **_message(name)}
        for name, block_id in receivers.ids.items()
    ]
    trigger = _trigger(NIGHTLY_TAG, "Crashed")
    _save("joinbench: alert of crashed nights", trigger, actions or [{"type": "do-nothing"}])


def _message(block: str) -> dict[str, str]:
    # The server itself seldom knows the address of its UI.
    link = (link_to(_ANY_RUN) or "").replace(str(_ANY_RUN), "{{ flow_run.id }}")
    if block.startswith("webhook/"):
        text = f"{_SUBJECT}\n\n{_BODY}\n\n{link}"
        payload = f'{{% set text %}}{text}{{% endset %}}{{"text": {{{{ text|tojson }}}}}}'
        return {"type": "call-webhook", "payload": payload}
    return {"type": "send-notification", "subject": _SUBJECT, "body": f"{_BODY}\n\n{link}"}


def _events(*names: str) -> list[str]:
    return [f"prefect.flow-run.{name}" for name in names]


def _trigger(tag: str, *events: str) -> dict[str, Any]:
    return {
        "type": "event",
        "posture": "Reactive",
        "match": {"prefect.resource.id": "prefect.flow-run.*"},
        "match_related": {"prefect.resource.id": f"prefect.tag.{tag}"},
        "for_each": ["prefect.resource.id"],
        "expect": _events(*events),
    }


def _save(name: str, trigger: dict[str, Any], actions: list[dict[str, Any]]) -> None:
    wanted = AutomationCore.model_validate({"name": name, "trigger": trigger, "actions": actions})
    with get_client(sync_client=True) as client:
        if found := client.read_automations_by_name(name):
            # One that a person has turned off stays off.
            wanted.enabled = found[0].enabled
            client.update_automation(found[0].id, wanted)
        else:
            client.create_automation(wanted)

"""Deliver alerts: each block hears of a trouble once, and late if it could not be reached."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING
from uuid import UUID

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.logging import get_logger, get_run_logger

from joinbench.common.secrets import without_secrets
from joinbench.common.words import count
from joinbench.orchestration.receivers import PREFIX, Receivers, link_to
from joinbench.single_run.causes import storable
from joinbench.single_run.retry import retried
from joinbench.store import outbox
from joinbench.store.outbox import Alert, PendingAlert

if TYPE_CHECKING:
    from joinbench.store.alerts import SentAlerts

LONGEST_MESSAGE = 2000
"""Discord's limit, with the subject and the links."""
_LONGEST_SUBJECT, _SHORTEST_PART = 200, 100
_MOST_LATE = 5
"""In one message. Any more wait for the next run's."""
PAUSES_S = (1, 4)
"""Before each further try."""


@task(name="notify", task_run_name="notify", cache_policy=NO_CACHE, persist_result=False)
def notify(
    alerts: Sequence[Alert],
    receivers: Receivers,
    flow_run_id: UUID | None,
    sent: "SentAlerts | None" = None,
) -> None:
    """One message to each block, of what it has not been `sent` and what earlier runs owe it."""
    logger = get_run_logger() if TaskRunContext.get() else get_logger("joinbench")
    link = link_to(flow_run_id)
    new = [PendingAlert(alert=_without_secrets(alert), link=link) for alert in alerts]
    late = outbox.waiting(but=alerts)
    if (owed := late + new) and not receivers.is_complete:
        receivers.refresh()
    for fault in receivers.faults:
        logger.warning("%s", fault)
    if owed and not receivers.names and receivers.is_complete:
        logger.warning("Nobody was told: no notification block's name starts with %s.", PREFIX)
    for each in new:
        each.told = {name for name in receivers.names if sent and sent.has(each.alert.event, name)}
    # First, since this process may not live to see the answers.
    outbox.keep(new)

    news = {name: _untold(new, name) + _untold(late, name)[:_MOST_LATE] for name in receivers.names}
    for name in (name for name, untold in news.items() if new and not untold):
        logger.info("%s has been told of this before.", name)
    faults = {name: "" for name, untold in news.items() if untold}

    def send() -> None:
        for name in list(faults):
            if why := receivers.send(name, *_message(news[name], late)):
                faults[name] = why
                continue
            del faults[name]
            logger.info("Notified %s.", name)
            for each in news[name]:
                each.told.add(name)
                # A late one's trouble may be over, and would then be news if it came back.
                if sent and each in new:
                    sent.add(each.alert.event, name)
        if faults:
            raise ConnectionError(", ".join(f"{name}: {why}" for name, why in faults.items()))

    with suppress(ConnectionError):
        retried(send, lambda cause: logger.warning("Trying again. %s.", cause), pauses_s=PAUSES_S)
    for name, fault in faults.items():
        logger.error("%s could not be notified: %s. The next run tries again.", name, fault)
    outbox.keep(owed)
    outbox.remove(e for e in owed if receivers.is_complete and e.told >= set(receivers.names))


def _untold(owed: list[PendingAlert], block: str) -> list[PendingAlert]:
    return [each for each in owed if block not in each.told]


def _without_secrets(alert: Alert) -> Alert:
    subject, body = (storable(without_secrets(text)) for text in (alert.subject, alert.body))
    return Alert(alert.topic, alert.event, subject, body)


def _message(owed: list[PendingAlert], late: list[PendingAlert]) -> tuple[str, str]:
    """The subject, which is the first alert's, and the body, which gives those of the others.

    Texts are cut to fit, and links never are.
    """
    first, *others = dict.fromkeys(each.alert.subject for each in owed)
    more = f", and {count(len(others), 'other alert')}" if others else ""
    subject, last = _cut(f"joinbench: {first}{more}", _LONGEST_SUBJECT), first
    runs = [(link, list(group)) for link, group in groupby(owed, lambda each: each.link)]
    room = LONGEST_MESSAGE - len(subject) - 2 - sum(len(link or "") + 2 for link, _ in runs)
    share = max(room // len(owed) - 2, _SHORTEST_PART)
    parts = []
    for link, group in runs:
        for each in group:
            when = f"Late, from {each.raised_at:%Y-%m-%d %H:%M} UTC: " if each in late else ""
            heading = f"{each.alert.subject}. " if each.alert.subject != last else ""
            parts.append(_cut(f"{when}{heading}{each.alert.body}", share))
            last = each.alert.subject
        parts += [link] if link else []
    return subject, "\n\n".join(parts)


def _cut(text: str, length: int) -> str:
    """From the middle, since a text ends with its remedy."""
    half = (length - 5) // 2
    return text if len(text) <= length else f"{text[:half]} ... {text[-half:]}"

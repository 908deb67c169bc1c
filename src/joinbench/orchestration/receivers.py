"""The Prefect blocks whose names start with ``joinbench``, and how each kind is given a message."""

import asyncio
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from inspect import iscoroutine
from typing import Any
from urllib.parse import quote, urlsplit
from uuid import UUID

import httpx
from prefect import get_client
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.blocks.webhook import Webhook
from prefect.utilities.templating import apply_values, find_placeholders
from prefect.utilities.urls import url_for
from pydantic import SecretStr

from joinbench.common.background import in_background

PREFIX = "joinbench"
PATIENCE_S = 30.0
"""For one message. A block's own timeout is for each read, which a trickle never reaches."""


class Receivers:
    """Held in memory, so that they can still be told once Prefect's server has gone.

    A block goes by ``type/name``. A fault never quotes an error, which may hold a secret URL.
    """

    def __init__(self) -> None:
        self.ids: dict[str, str] = {}
        """Prefect's, by name."""
        self.faults: list[str] = []
        """Why a block that has the right name will not be told."""
        self.is_complete = False
        """Whether `names` is known, and each of them is loaded."""
        self._loaded: dict[str, tuple[str, Block]] = {}
        self.refresh()

    @property
    def names(self) -> list[str]:
        return list(self.ids)

    def refresh(self) -> None:
        """If the server does not answer, those that were found before stay."""
        wanted = {"block_documents": {"name": {"like_": PREFIX}}}
        try:
            with get_client(sync_client=True) as client:
                found = client.request("POST", "/block_documents/filter", json=wanted).json()
        except Exception as error:
            self.faults = [f"Prefect's server did not list the blocks: {_kind(error)}."]
            return
        ids, faults = {}, []
        for each in (each for each in found if each["name"].startswith(PREFIX)):
            kind = each["block_type"]
            name = f"{kind['slug']}/{each['name']}"
            if kind["slug"] != "webhook" and "notify" not in each["block_schema"]["capabilities"]:
                faults.append(f"{name} gets no alerts: a {kind['name']} block cannot send one.")
                continue
            ids[name] = each["id"]
            try:
                self._load(name, each["updated"])
            except Exception as error:
                faults.append(
                    f"{name} could not be loaded: {_kind(error)}. Check its fields, "
                    "and that the package of its type is installed."
                )
        self.ids, self.faults = ids, faults
        self.is_complete = self._loaded.keys() >= ids.keys()

    def send(self, name: str, subject: str, body: str) -> str | None:
        """Gives why the message was not taken, if it was not."""
        if name not in self._loaded:
            return "it is not loaded"
        try:
            with _no_logs():
                block = self._loaded[name][1]
                in_background(lambda: _send(block, subject, body)).result(PATIENCE_S)
        except Exception as error:
            return _kind(error)
        return None

    def _load(self, name: str, updated: str) -> None:
        if name not in self._loaded or self._loaded[name][0] != updated:
            with _no_logs():
                self._loaded[name] = updated, Block.load(name)  # type: ignore[assignment]


def _kind(error: Exception) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        return f"it answered {error.response.status_code}"
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return "it did not answer in time"
    return type(error).__name__


@contextmanager
def _no_logs() -> Iterator[None]:
    """httpx, urllib3 and Apprise all log the URLs that they are given."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)


def _send(block: Block, subject: str, body: str) -> None:
    if isinstance(block, Webhook):
        _call(block, f"{subject}\n\n{body}")
        return
    if isinstance(block, CustomWebhookNotificationBlock):
        block, body = _with_text(block, subject, body)
    elif not type(block).__module__.startswith("prefect."):
        # Those of other packages may send only the body.
        body = f"{subject}\n\n{body}"
    assert isinstance(block, NotificationBlock)
    with block.raise_on_failure():
        sending = block.notify(body, subject)
        # Blocks of other packages may be async only.
        if iscoroutine(sending):
            asyncio.run(sending)


def _call(block: Webhook, text: str) -> None:
    url, is_get = block.url.get_secret_value(), block.method == "GET"
    block = block.model_copy(
        update={"url": SecretStr(_asking(url, quote(text)) if is_get else url)}
    )
    # Its client serves one call only.
    block.block_initialization()
    asyncio.run(block.call(None if is_get else {"text": text})).raise_for_status()


def _with_text(
    block: CustomWebhookNotificationBlock, subject: str, body: str
) -> tuple[CustomWebhookNotificationBlock, str]:
    """With the body to give it.

    Prefect sends only what the block's templates ask for, and escapes nothing in raw ones.
    """
    block = block.model_copy()
    if isinstance(block.form_data, str):
        with suppress(ValueError):
            if isinstance(document := json.loads(block.form_data), dict):
                block.json_data, block.form_data = document, None
    if not _asks_for("body", block):
        _add_body(block)
    if not _asks_for("subject", block):
        body = f"{subject}\n\n{body}"
    escaped = {"subject": quote(subject), "body": quote(body)}
    block.url = str(apply_values(block.url, escaped, remove_notset=False, warn_on_notset=False))
    return block, body


def _asks_for(name: str, block: CustomWebhookNotificationBlock) -> bool:
    templates: list[Any] = [block.url, block.params, block.json_data, block.form_data]
    return any(each.name == name for part in templates for each in find_placeholders(part or ""))


def _add_body(block: CustomWebhookNotificationBlock) -> None:
    """As `text`, the field that Slack, Mattermost and Google Chat show."""

    def added_to(fields: dict[str, Any] | None) -> dict[str, Any]:
        fields = fields or {}
        return fields | {"text": str(fields.get("text", "{{subject}}")) + "\n\n{{body}}"}

    if block.method == "GET" and block.params:
        block.params = added_to(block.params)
    elif block.method == "GET":
        # Any `params`, even empty, would replace the query that the URL has.
        block.url, block.params = _asking(block.url, "{{subject}}%0A%0A{{body}}"), None
    elif not block.form_data:
        block.json_data, block.form_data = added_to(block.json_data), None
    elif isinstance(block.form_data, str):
        block.form_data += "\n\n{{body}}"
    else:
        block.form_data = added_to(block.form_data)


def _asking(url: str, text: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}text={text}"


def link_to(flow_run_id: UUID | None) -> str | None:
    if not flow_run_id or not (url := url_for("flow-run", obj_id=flow_run_id)):
        return None
    parts = urlsplit(url)
    # The UI's address follows from the API's, which may hold a password.
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

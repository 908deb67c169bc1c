"""From a template to a page. Every value is escaped, and the page may load nothing from outside."""

import re
from base64 import b64encode
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from joinbench.common.words import UNKNOWN, shortened
from joinbench.report.changes import change_rows, edit_lines
from joinbench.report.tables import ALARMS, TEXT_COLUMNS


@dataclass(frozen=True)
class Page:
    template: str
    title: str
    values: dict[str, Any]


@dataclass(frozen=True)
class PageLink:
    """To the page of a run, a sweep or a series. Outside a site it shows as the id alone."""

    kind: str
    id: str
    words: str = ""
    """To show in place of the id."""

    @property
    def path(self) -> str:
        """An imported id could be anything, and only a plain one names a file."""
        is_plain = re.fullmatch(r"[0-9a-f]{1,64}", self.id)
        return f"{self.kind}/{self.id if is_plain else sha256(self.id.encode()).hexdigest()}.html"


def as_one_file(page: Page) -> str:
    """It holds its own scripts and styles."""
    script = Markup(scripts(plots=True))
    digest = b64encode(sha256(script.encode()).digest()).decode()
    return _render(page, maker="report", may_run=f"'sha256-{digest}'", script=script, root=None)


def in_site(page: Page, root: str, script_path: str) -> str:
    """`root` leads from the page to the top of its site, whose pages share their scripts."""
    return _render(page, maker="site", may_run="'self' file:", script=script_path, root=root)


@cache
def scripts(*, plots: bool) -> str:
    if not plots:
        return asset("index.js")
    from plotly.offline import get_plotlyjs

    return f"{get_plotlyjs()};\n{asset('plots.js')}"


@cache
def asset(name: str) -> str:
    return files(__package__).joinpath("templates", name).read_text(encoding="utf-8")


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["shortened"] = shortened
    environment.globals |= {"UNKNOWN": UNKNOWN, "TEXT_COLUMNS": TEXT_COLUMNS, "ALARMS": ALARMS}
    environment.globals |= {"change_rows": change_rows, "edit_lines": edit_lines}
    environment.globals["style"] = Markup(asset("style.css"))
    return environment


def moment(value: datetime) -> str:
    """In UTC, since a report is read in other places than it was made."""
    return f"{value.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _render(page: Page, **frame: Any) -> str:
    return templates().get_template(page.template).render(page.values, title=page.title, **frame)

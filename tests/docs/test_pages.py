"""The manual's links, its examples, and the pages that come from the code."""

import re
import shlex

import pytest
import yaml
from jsonschema import Draft7Validator
from typer.main import get_command

from docs.generate import spec
from docs.generate.pages import FOLDER, pages
from joinbench.cli import app
from joinbench.spec import Spec
from tests.docs.support import PAGES, ROOT, commands_of, name_of


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_relative_link_anchor_and_path_resolves(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []
    paths = re.findall(r"\b(?:deployments|infra|examples|packages)/[\w./-]*\w", page.read_text())
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_command_line_parses():
    commands = get_command(app).commands
    lines = [each.line for page in PAGES for each in commands_of(page)]
    calls = [shlex.split(line, comments=True) for line in lines if line.startswith("joinbench ")]
    for _, name, *arguments in calls:
        commands[name].make_context(name, arguments)
    assert {name for _, name, *_ in calls} >= commands.keys() - {"show", "cleanup"}


@pytest.mark.slow
def test_the_generated_pages_are_those_of_the_code():
    stale = [name for name, text in pages().items() if (FOLDER / name).read_text() != text]
    assert stale == [], "run `make docs`"


def test_every_example_of_a_spec_is_valid_for_joinbench_and_for_an_editor():
    texts = [path.read_text() for path in ROOT.glob("deployments/*.yaml") if path.stem != "prefect"]
    for page in PAGES:
        texts += re.findall(r"(?s)```yaml\n(.*?)```", page.read_text())
    examples = [each for each in map(yaml.safe_load, texts) if each and "jobqueue" not in each]
    assert len(examples) > 20
    for example in examples:
        Draft7Validator(spec.schema()).validate(example)
        Spec.model_validate(example)


@pytest.mark.parametrize(
    "wrong", [{"clustre": {}}, {"workload": {"how": "sideways"}}, {"track": "nightly"}]
)
def test_an_editor_marks_a_wrong_key_or_value(wrong):
    Draft7Validator.check_schema(spec.schema())
    assert not Draft7Validator(spec.schema()).is_valid(wrong)

"""The steps of make.py that no command offers. They run with the release's joinbench.

The tests call `interface` too, to describe today's code in the same terms.
"""

import inspect
import json
import pkgutil
import sys

import joinbench

FLOWS = [
    "benchmark.benchmark",
    "collect.collect",
    "deployments.ad_hoc",
    "deployments.nightly",
    "deployments.sweep",
    "tune.tune",
]


def source():
    import joinbench

    return joinbench.__file__


def check_source(tree):
    """An editable install of today's code must not be what runs, here or on the workers."""
    from distributed import Client

    with Client(n_workers=1, dashboard_address=None) as client:
        files = [source(), *client.run(source).values()]
    assert all(file.startswith(tree) for file in files), files


def copy(source_url, target_url, *ids):
    from joinbench.store.database import Database

    Database(target_url).save(*(Database(source_url).find(each, traces=True) for each in ids))


def alert(url):
    from joinbench.store.alerts import SentAlerts
    from joinbench.store.database import Database

    SentAlerts(Database(url), "north\nnightly-join").add("failure", "joinbench-team")


def parameters(function):
    """In order, each with its default where that is a plain value."""
    return [
        f"{name}={each.default!r}" if isinstance(each.default, int | str | None) else name
        for name, each in inspect.signature(function).parameters.items()
    ]


def spec_keys(schema, definitions, prefix=""):
    """Dotted keys, and `key=choice` for each value of a key that has a fixed set."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield from (f"{prefix[:-1]}={choice}" for choice in schema.get("enum", []))
    for option in schema.get("anyOf", []):
        yield from spec_keys(option, definitions, prefix)
    for name, inner in schema.get("properties", {}).items():
        yield prefix + name
        yield from spec_keys(inner, definitions, f"{prefix}{name}.")


def interface():
    from typer.main import get_command

    from joinbench.cli import app
    from joinbench.spec import Spec

    names = [f"joinbench.{name}" for name in joinbench.__all__]
    names += [f"joinbench.flows.{name}" for name in FLOWS]
    found = {name: pkgutil.resolve_name(name) for name in names}
    schema = Spec.model_json_schema()
    return {
        "python": {name: parameters(getattr(each, "fn", each)) for name, each in found.items()},
        "flags": [
            f"{name} {flag}"
            for name, command in get_command(app).commands.items()
            for parameter in command.params
            for flag in parameter.opts
            if flag.startswith("-")
        ],
        "spec_keys": list(spec_keys(schema, schema["$defs"])),
    }


if __name__ == "__main__":
    step, *arguments = sys.argv[1:]
    steps = {"check-source": check_source, "copy": copy, "alert": alert, "interface": interface}
    print(json.dumps(steps[step](*arguments)))

"""Programs, commands and specs that follow a release's docs still work."""

import pkgutil
import shlex
from functools import cache

import pytest
import yaml

import joinbench
from tests.releases import inside
from tests.releases.support import command, command_line, each_release, interface_of, printed

today = cache(inside.interface)

# The upgrade steps that CHANGELOG.md gives for a release's example specs.
UPGRADES = {
    ("4499b95", "tcp-vs-ucx.yaml"): ["--set", "cluster.security=false"],
    ("4499b95", "kubernetes-blog-10x.yaml"): [
        "--set",
        "cluster.kubernetes.protection=network-policy",
    ],
}
PLAN_FIELDS = {
    *("jobs", "workers", "threads_per_worker", "memory_per_worker_bytes", "findings", "settings"),
    *("scaling", "job_script", "python", "yaml", "proposal"),
}


def assert_accepted(spec, *options):
    try:
        command("run", spec, "--dry-run", *options)
    except ValueError as error:
        # UCX is an extra that the tests go without.
        assert [fault for fault in error.args if "the extra ucx-" not in fault] == [], spec


@pytest.mark.parametrize("kind", ["flags", "spec_keys"])
@each_release
def test_no_name_is_gone(release, kind):
    assert set(interface_of(release)[kind]) - set(today()[kind]) == set()


@each_release
def test_functions_and_flows_keep_their_parameters(release):
    for name, old in interface_of(release)["python"].items():
        new = today()["python"][name]
        if name == "joinbench.Run":  # Only ever read, so its fields may come in any order.
            assert set(old) <= {parameter.partition("=")[0] for parameter in new}
        else:
            # One that had to be given may have gained a default.
            pairs = zip(old, new[: len(old)], strict=True)
            assert [now if "=" in was else now.partition("=")[0] for was, now in pairs] == old, name


def test_the_example_of_judge_history():
    verdict = joinbench.judge_history([2.0] * 20 + [3.0])
    assert (verdict.status, verdict.began) == ("regression", 20)
    assert (verdict.baseline_s, verdict.change) == pytest.approx((2.0, 0.5))


@each_release
def test_the_commands_in_the_docs_parse(release):
    for line in interface_of(release)["command_lines"]:
        _, name, *arguments = shlex.split(line, comments=True)
        command_line().commands[name].make_context(name, arguments)


@each_release
def test_the_work_pools_deployments_name_flows_that_take_their_parameters(release, tmp_path):
    project = yaml.safe_load((release / "deployments/prefect.yaml").read_text())
    for deployment in project["deployments"]:
        flow = pkgutil.resolve_name(deployment["entrypoint"])
        assert flow.name == "joinbench"
        flow.validate_parameters(deployment["parameters"])
        (tmp_path / "spec.yaml").write_text(yaml.safe_dump(deployment["parameters"]["spec"]))
        assert_accepted(tmp_path / "spec.yaml")


@each_release
def test_the_example_specs_are_accepted_at_every_point(release):
    for path in sorted(release.glob("deployments/*.yaml")):
        if path.name == "prefect.yaml":
            continue
        vary = yaml.safe_load(path.read_text()).get("vary", {})
        points = [["--set", f"{key}={value}"] for key, values in vary.items() for value in values]
        for point in points or [[]]:
            assert_accepted(path, *point, *UPGRADES.get((release.name, path.name), []))


@each_release
def test_the_yaml_in_the_docs_is_accepted(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in interface_of(release).get("files", {}).items():
        (tmp_path / name).write_text(text)
    for text in interface_of(release)["yaml"]:
        (path := tmp_path / "example.yaml").write_text(text)
        if "jobqueue" in yaml.safe_load(text):
            assert set(printed("plan", path)) >= PLAN_FIELDS
        else:
            assert_accepted(path)

"""Here, since `make test-yarn` is what installs ShellCheck."""

import subprocess

import pytest

from tests.clusters.yarn.support import KINDS, scripts_of
from tests.gpu.cluster import ROOT

pytestmark = pytest.mark.clusters


def shellcheck(*arguments):
    done = subprocess.run(["shellcheck", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_dataproc_scripts_pass_shellcheck():
    scripts = sorted(ROOT.glob("infra/dataproc/*.sh"))
    assert len(scripts) == 5
    shellcheck("--external-sources", *scripts)


def test_the_containers_scripts_pass_shellcheck(tmp_path):
    for kind, cluster in KINDS.items():
        for name, script in scripts_of(**cluster).items():
            (tmp_path / f"{kind}-{name}.sh").write_text(script)
    shellcheck("--shell=bash", "--severity=warning", *tmp_path.glob("*.sh"))

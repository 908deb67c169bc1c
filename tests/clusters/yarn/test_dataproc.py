"""The Dataproc scripts, in a world whose PATH has stand-ins and a few plain tools, and no more."""

import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[3] / "infra/dataproc"
STANDIN = Path(__file__).with_name("standin.sh")
TOOLS = "bash cat cp date dirname gzip ln mkdir mktemp mv rm sed tar touch tr"
STANDINS = [
    *(f"bin/{name}" for name in ("gcloud", "joinbench", "nvidia-smi", "systemctl")),
    "node/usr/share/google/get_metadata_value",
    "node/usr/local/bin/bdconfig",
    "node/opt/conda/default/bin/python",
]
REGION = "--region=us-east1"
STAGED = "gs://b1/joinbench/demo-20260101-000000"


class World:
    def __init__(self, folder):
        self.folder = folder
        for path in STANDINS:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).symlink_to(STANDIN)
        for tool in TOOLS.split():
            (folder / "bin" / tool).symlink_to(shutil.which(tool))
        for path in ("master", "fields", "attributes", "tmp", "node/etc/hadoop/conf"):
            (folder / path).mkdir(parents=True)
        (folder / "calls").touch()
        self.set_field("labels.made-by", "joinbench")
        self.set_field("config.gceClusterConfig.zoneUri", "https://x/projects/p/zones/us-east1-c")
        self.set_field("config.gceClusterConfig.metadata.joinbench-staged", STAGED)

    def set_field(self, name, value):
        (self.folder / f"fields/value({name})").write_text(f"{value}\n")

    def run(self, script, *arguments, **variables):
        places = {"PATH": "bin", "WORLD": "", "TMPDIR": "tmp", "JOINBENCH_NODE_ROOT": "node"}
        env = {name: str(self.folder / path) for name, path in places.items()} | variables
        done = subprocess.run(
            [SCRIPTS / script, *arguments], env=env, cwd=self.folder, capture_output=True, text=True
        )
        assert list((self.folder / "tmp").iterdir()) == []
        return done

    def calls(self, start=""):
        """The rest of the arguments of each call that starts with these words."""
        words, record = start.split(), (self.folder / "calls").read_text()
        made = [call.split("\0") for call in record.split("\0\n\0")[:-1]]
        return [call[len(words) :] for call in made if call[: len(words)] == words]

    def create(self, *options):
        done = self.run("create.sh", "demo", REGION, "--bucket", "gs://b1/", *options)
        assert (done.returncode, done.stderr) == (0, "")
        (flags,) = self.calls("gcloud dataproc clusters create demo")
        return dict(flag.partition("=")[::2] for flag in flags)

    def start_node(self, flags, role, **variables):
        """With the metadata and the action that the cluster was created with."""
        for pair in [*flags["--metadata"].split(","), f"dataproc-role={role}"]:
            (self.folder / "attributes" / pair.split("=")[0]).write_text(pair.split("=")[1])
        action = self.stored(flags["--initialization-actions"].split(",")[-1])
        return self.run(action, **variables)

    def stored(self, url):
        return self.folder / "storage" / url.removeprefix("gs://")

    def properties(self):
        calls = self.calls("bdconfig set_property --configuration_file")
        return {f"{Path(call[0]).stem}:{call[2]}": call[4] for call in calls}


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def test_a_default_cluster_and_its_master(world):
    flags = world.create()
    staged = re.search(r"joinbench-staged=(gs://b1/joinbench/demo-.*)", flags["--metadata"])[1]
    assert flags == {
        "--region": "us-east1",
        "--image-version": "2.2-debian12",
        "--labels": "made-by=joinbench",
        "--num-workers": "2",
        "--master-machine-type": "n1-standard-4",
        "--worker-machine-type": "n1-standard-8",
        "--master-boot-disk-size": "200GB",
        "--worker-boot-disk-size": "200GB",
        "--worker-accelerator": "type=nvidia-tesla-t4,count=1",
        "--num-worker-local-ssds": "1",
        "--delete-max-idle": "30m",
        "--no-shielded-secure-boot": "",
        "--public-ip-address": "",
        "--initialization-actions": "gs://goog-dataproc-initialization-actions-us-east1"
        f"/gpu/install_gpu_driver.sh,{staged}/init.sh",
        "--initialization-action-timeout": "60m",
        "--metadata": "cuda-version=12.6,install-gpu-agent=false,joinbench-rapids=26.10,"
        f"joinbench-staged={staged}",
    }
    with tarfile.open(world.stored(f"{staged}/source.tar.gz")) as source:
        files = {each.name for each in source if each.isfile()}
    assert {"pyproject.toml", "constraints.txt", "src/joinbench/flows/benchmark.py"} <= files

    done = world.start_node(flags, "Master", FAIL="nvidia-smi")
    assert done.returncode == 0, done.stderr
    assert world.properties() == {
        "resource-types:yarn.resource-types": "yarn.io/gpu",
        "capacity-scheduler:yarn.scheduler.capacity.resource-calculator": (
            "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator"
        ),
    }
    assert world.calls()[-1] == ["systemctl", "try-restart", "hadoop-yarn-resourcemanager.service"]


def test_every_parameter_reaches_gcloud_or_the_workers(world):
    flags = world.create(
        *("--zone=us-east1-b", "--image=2.3-ubuntu22", "--workers", "8", "--local-ssds=0"),
        *("--master-machine-type=e2-standard-8", "--worker-machine-type=g2-standard-24"),
        *("--accelerator=nvidia-l4", "--accelerator-count=2", "--cuda=13.1", "--rapids=27.02"),
        *("--components", "Jupyter, zeppelin", "--max-idle=2h", "--public-ip=false"),
        *("--", "--subnet=my net"),
    )
    expected = {
        "--zone": "us-east1-b",
        "--image-version": "2.3-ubuntu22",
        "--num-workers": "8",
        "--num-worker-local-ssds": "0",
        "--master-machine-type": "e2-standard-8",
        "--worker-machine-type": "g2-standard-24",
        "--worker-accelerator": "type=nvidia-l4,count=2",
        "--optional-components": "JUPYTER,ZEPPELIN",
        "--enable-component-gateway": "",
        "--delete-max-idle": "2h",
        "--no-address": "",
        "--public-ip-address": None,
        "--subnet": "my net",
    }
    assert {flag: flags.get(flag) for flag in expected} == expected

    without_gpu = world.start_node(flags, "Worker", FAIL="nvidia-smi")
    assert (without_gpu.returncode, world.calls("python")) == (1, [])
    assert "This worker has no working GPU" in without_gpu.stderr

    assert world.start_node(flags, "Worker").returncode == 0
    ((*_, source, cudf, dask_cuda),) = world.calls("python -m pip install")
    assert source.endswith("[yarn,gcs,s3,gpu-cu13,ucx-cu13]")
    assert (cudf, dask_cuda) == ("cudf-cu13==27.02.*", "dask-cuda==27.02.*")
    assert world.properties()["yarn-site:yarn.nodemanager.resource-plugins"] == "yarn.io/gpu"
    assert world.calls()[-1] == ["systemctl", "try-restart", "hadoop-yarn-nodemanager.service"]


def test_a_cluster_that_failed_to_start_is_not_forgotten(world):
    options = ("--bucket=b1", "--components=JUPYTER", "--gateway=false")
    done = world.run("create.sh", "demo", REGION, *options, FAIL="gcloud dataproc clusters create")
    assert done.returncode == 1
    assert "delete.sh demo --region us-east1" in done.stderr
    assert "--enable-component-gateway" not in world.calls()[-1]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("create.sh demo --bucket=b1", "region is ''"),
        ("create.sh demo R", "bucket is ''"),
        ("create.sh Demo R --bucket=b1", "cluster is 'Demo'"),
        ("create.sh demo R --bucket=b1 --wrokers=2", "no option --wrokers"),
        ("create.sh demo R --bucket=b1 --workers", "--workers needs a value"),
        ("create.sh demo R --bucket=b1 --workers=1", "from 2 to 9999"),
        ("create.sh demo R --bucket=b1 --cuda=12.6,startup-script=x", "cuda is '12.6,"),
        ("create.sh demo R --bucket=b1 --rapids=24.08", "26.10 or later"),
        ("create.sh demo R --bucket=b1 --image=2.1-debian11", "2.2 or 2.3"),
        ("create.sh demo R --bucket=b1 --image=2.4-debian12", "2.2 or 2.3"),
        ("create.sh demo R --bucket=b1 --image=3.0", "2.2 or 2.3"),
        ("create.sh demo R --bucket=b1 --image=2.3-ubuntu22-arm", "2.2 or 2.3"),
        ("create.sh demo R --bucket=b1 --cuda=12.7", "12.6, 12.8"),
        ("create.sh demo R --bucket=b1 --cuda=13.2", "13.0 or 13.1"),
        ("create.sh demo R --bucket=b1 --cuda=12.6.9", "cuda is '12.6.9'"),
        ("create.sh demo R --bucket=b1 --accelerator=nvidia-tesla-a100", "MIG"),
        ("create.sh demo R --bucket=b1 --accelerator=nvidia-h100-80gb", "MIG"),
        ("create.sh demo R --bucket=b1 --worker-machine-type=a2-highgpu-1g", "MIG"),
        ("create.sh demo R --bucket=b1 --accelerator=nvidia-tesla-p4", "too old"),
        ("create.sh demo R --bucket=b1 --zone=us-west1-a", "a zone of us-east1"),
        ("create.sh demo R --bucket=b1 --max-idle=30", "a number and a unit"),
        ("delete.sh demo other R", "unexpected argument 'other'"),
        ("run.sh demo R", "missing: spec"),
        ("run.sh demo none.yaml R", "cannot read the spec none.yaml"),
        ("run.sh demo calls R --output=calls", "calls exists"),
        ("run.sh demo calls R --output=no/runs.json", "cannot write to no/runs.json"),
    ],
)
def test_bad_input_never_reaches_gcloud(world, arguments, expected):
    done = world.run(*arguments.replace(" R", f" {REGION}").split())
    assert (done.returncode, world.calls()) == (2, [])
    assert expected in done.stderr


def test_help_needs_no_other_argument(world):
    assert "\n  --accelerator-count " in world.run("create.sh", "--help").stdout


def test_delete_removes_the_cluster_and_its_files_only_if_they_are_ours(world):
    world.set_field("labels.made-by", "")
    assert world.run("delete.sh", "demo", REGION).returncode == 2
    assert len(world.calls()) == len(world.calls("gcloud dataproc clusters describe"))

    world.set_field("labels.made-by", "joinbench")
    assert world.run("delete.sh", "demo", REGION).returncode == 0
    assert world.calls()[-2:] == [
        ["gcloud", "dataproc", "clusters", "delete", "demo", REGION, "--quiet"],
        ["gcloud", "storage", "rm", f"{STAGED}/init.sh", f"{STAGED}/source.tar.gz"],
    ]


def run_spec(world, *arguments, **variables):
    (world.folder / "my: spec.yaml").write_text("name: mine\n")
    options = (REGION, "--output=runs.json", "--", *arguments)
    return world.run("run.sh", "demo", "my: spec.yaml", *options, **variables)


def test_a_spec_runs_on_the_master_and_its_results_come_back(world):
    text = "name=it's $HOME; `date`"
    done = run_spec(world, "--set", text)

    assert (done.returncode, done.stdout) == (0, "name: mine\n")
    ((_, *flags),) = world.calls("joinbench run")
    assert flags == ["--set", "cluster.provider=yarn", "--set", text]
    assert world.calls("gcloud compute ssh")[0][:3] == ["demo-m", "--zone=us-east1-c", "--quiet"]
    assert (world.folder / "runs.json").read_text() == "exported\n"


@pytest.mark.parametrize(
    ("failing", "status", "comes_back"),
    [("joinbench run", 3, True), ("joinbench run", 2, False), ("joinbench export", 1, False)],
)
def test_the_exit_status_is_the_runs(world, failing, status, comes_back):
    done = run_spec(world, FAIL=failing, FAIL_STATUS=str(status))
    assert (done.returncode, (world.folder / "runs.json").exists()) == (status, comes_back)

"""No secret is stored or shown, and no harmless setting is taken for one."""

import shlex

import pytest

from joinbench.clusters.cleanup import _leftovers
from joinbench.common.errors import BadInput
from joinbench.common.secrets import without_secrets
from joinbench.single_run.preflight import check
from tests.support import records

SECRET = "hunter2"
RANDOM = "9f8A7b6C5d4e3F2a1b0c9d8e7f6a5b4c"
LINES = [
    "curl -u me:{} https://example.org/a",
    "curl -fsSLu 'me:{}' https://example.org/a",
    "curl https://example.org/a --user=me:{}",
    "curl -H 'Authorization: Basic {}' https://example.org",
    'curl -H "authorization: token {}" https://example.org',
    "wget --header='Authorization:{}' https://example.org",
    "curl -H 'X-Api-Key: {}' https://example.org",
    "curl -H PRIVATE-TOKEN:{} https://example.org",
    "curl -H 'Cookie: {}' https://example.org",
    """curl -d '{{"password": "{}"}}' https://example.org""",
    "wget --http-password {} https://example.org",
    "wget 'https://example.org/a?sv=2024&sig={}'",
    "wget 'https://example.org/a?X-Amz-Signature={}&b=1'",
    "pip install -i https://me:p@{}@example.org/simple a",
    "curl \\\n  -u me:{} https://example.org/a",
    "fetch --user me:{}",
    "echo '  api_token: {}' >> ~/.config/a.yaml",
    "curl -H 'Authorization: ApiKey {}' https://example.org",
    "sshpass -p {} scp a b:",
    "docker login -u me -p {} example.org",
    "echo {} | docker login --password-stdin",
    "mysql -u me -p{} db",
    "aws configure set aws_secret_access_key {}",
    "echo 'machine a login me password {}' > ~/.netrc",
    "echo 'aws_secret_access_key = {}' >> ~/.aws/credentials",
    "export A=1 B=TOKEN={}",
    'export TOKEN="${{TOKEN:-{}}}"',
    "export DB_PASSWORD='${}'",
    "java -Dfs.s3a.secret.key={}",
]
HARMLESS_LINES = [
    "python -u a.py http://example.org:8080/a?key=id1",
    "docker run -u 1000:1000 docker://ubuntu:22.04@sha256:0123",
    'curl -u me:$PASSWORD -H "Authorization: Bearer $(cat ~/.token)" https://example.org',
    "curl -sS https://example.org/a; date -u +%H:%M",
    "git clone https://me@example.org/team/a.git",
    "sort --key 2,3 a; python a.py --join-key customer --max-tokens 100000",
    "docker login --password-stdin example.org < ~/.password",
    "export A=$(aws secretsmanager get-secret-value --secret-id prod/db1)",
    "export A=$(gcloud secrets versions access latest --secret=my-db)",
    "echo 'Fetching the token: please wait'",
    "curl -H 'Authorization: Bearer '$TOKEN https://example.org",
    "ssh login mkdir -p a1",
    "curl https://example.org/a && date -u +%H:%M",
]
VARIABLES = {
    **dict.fromkeys(("HF_TOKEN", "SSHPASS", "MYSQL_PWD", "GITHUB_PAT", "OPENAI_KEY"), SECRET),
    "WANDB_API_KEY": "onlyletters",
    "PGPASSWORD": "1234",
    "PREFECT_API_AUTH_STRING": f"me:{SECRET}",
    "AZURE_CONNECTION": f"AccountName=a;AccountKey={SECRET}",
    "AWS_SECRET_ACCESS_KEY": f"/{RANDOM}aB3dE5f",
    "PRIMARY_KEY": RANDOM,
    "INDEX": f"https://{RANDOM}@example.org/a",
    "INNOCENT": f"ghp_{RANDOM}",
    "HOOK": f"https://hooks.slack.com/services/T0/B0/{SECRET}",
}
HARMLESS_VARIABLES = {
    "JOIN_KEY": "customer",
    "SORT_KEY": "id2",
    "CUSTOMER_KEY": "c_custkey",
    "PARTITION_KEY": "year=2024",
    "CACHE_KEY": RANDOM,
    "TOKENIZER": "bert-base-2",
    "MAX_TOKENS": "100000",
    "TOKEN_FILE": "token2",
    "SECRET_NAME": "s3-reader",
    "BYPASS": "proxy1",
    "HADOOP_AUTH": "kerberos",
    "SSL_KEY": "certs/host1.pem",
    "GOOGLE_APPLICATION_CREDENTIALS": "/home/me/key.json",
    "UCX_IB_PKEY": "0x8001",
}


def with_line(line):
    words = shlex.split(line)
    container = {"name": "dask", "args": ["sh", "-c", line]}
    yield {"provider": "slurm", "jobqueue": {"job_script_prologue": ["module load a", line]}}
    yield {
        "provider": "kubernetes",
        "kubernetes": {"pod_patch": {"spec": {"containers": [container]}}},
    }
    yield {"provider": "yarn", "yarn": {"variables": {"SET_UP": line}}}
    if not set(line) & set("|>;$"):
        patch = {"spec": {"initContainers": [{"name": "a", "command": words}]}}
        yield {"provider": "kubernetes", "kubernetes": {"pod_patch": patch}}


def with_variable(name, value):
    container = {"name": "dask", "env": [{"name": name, "value": value}]}
    yield {"provider": "pbs", "jobqueue": {"job_script_prologue": [f"export {name}='{value}'"]}}
    yield {"provider": "slurm", "jobqueue": {"job_extra_directives": [f"--export={name}={value}"]}}
    yield {"provider": "mpi", "device": "cpu", "mpi": {"launcher": f"mpirun -x {name}={value}"}}
    yield {"provider": "yarn", "yarn": {"variables": {name: value}}}
    yield {
        "provider": "kubernetes",
        "kubernetes": {"pod_patch": {"spec": {"containers": [container]}}},
    }


def assert_refused(given, secret=SECRET):
    with pytest.raises(BadInput, match="looks like a secret") as refusal:
        check(given, dry_run=True)
    assert secret not in str(refusal.value)


def assert_kept(cluster):
    stored = check({"cluster": cluster}, dry_run=True).spec.cluster
    assert stored.model_dump(mode="json", exclude_unset=True) == cluster


@pytest.mark.parametrize("line", LINES)
def test_a_secret_in_a_command_is_neither_stored_nor_shown(line):
    for cluster in with_line(line.format(SECRET)):
        assert_refused({"cluster": cluster})
    assert SECRET not in without_secrets(line.format(SECRET))


@pytest.mark.parametrize(("name", "value"), VARIABLES.items())
def test_a_secret_in_a_variable_is_refused_on_every_provider(name, value):
    for cluster in with_variable(name, value):
        assert_refused({"cluster": cluster}, value)


@pytest.mark.parametrize("line", HARMLESS_LINES)
def test_a_harmless_command_is_stored_and_shown_whole(line):
    for cluster in with_line(line):
        assert_kept(cluster)
    assert without_secrets(line) == line


@pytest.mark.parametrize(("name", "value"), HARMLESS_VARIABLES.items())
def test_a_harmless_variable_is_accepted_on_every_provider(name, value):
    for cluster in with_variable(name, value):
        assert_kept(cluster)


@pytest.mark.parametrize(
    "given",
    [
        {"vary": {"cluster.jobqueue.job_script_prologue": [["ls"], [f"export TOKEN={SECRET}"]]}},
        {"vary": {"cluster.yarn.variables.HF_TOKEN": [SECRET, "$A"]}},
        {"cluster": {"provider": "yarn", "yarn": {"file_systems": [f"s3a://id:{SECRET}@a"]}}},
        {"cluster": {"provider": "slurm", "jobqueue": {"scheduler_options": {"token": SECRET}}}},
        {"site": f"https://me:{SECRET}@example.org"},
    ],
)
def test_no_other_key_stores_one(given):
    assert_refused(given)


def test_a_value_of_the_wrong_type_is_not_repeated_with_its_secret():
    with pytest.raises(BadInput, match=r"'TOKEN=\*\*\*' will not do"):
        check({"cluster": {"provider": "yarn", "yarn": {"variables": f"TOKEN={SECRET}"}}})


def test_only_the_secret_is_masked():
    assert without_secrets("a; curl -u me:pw x?token=t&b=2") == "a; curl -u me:*** x?token=***&b=2"


@pytest.mark.parametrize(
    ("given", "shown"), [("token abc123", "token ***"), ("tokenabc123", "***")]
)
def test_a_header_keeps_its_scheme_but_no_part_of_its_secret(given, shown):
    assert without_secrets(f"Authorization: {given}") == f"Authorization: {shown}"


def test_cleanup_reads_a_stored_spec_that_would_now_be_refused(tmp_path):
    run = records.run(place={"shared": str(tmp_path)})
    run.spec["cluster"] |= {"provider": "mpi", "mpi": {"launcher": "mpirun -x GITHUB_PAT=a1"}}
    (folder := tmp_path / f"joinbench-{run.id}").mkdir()
    assert [left.what for left in _leftovers(run)] == [f"the folder {folder}"]

"""Ask the Hadoop testbed what it knows, and open clusters on it without the pipeline."""

import sys
from pathlib import Path

import httpx

from tests.testbeds.slurm.support import GPU_LIBRARIES

SKEIN = str(Path(sys.prefix, "yarn"))
WITH_GPU_LIBRARIES = f"{SKEIN}:{GPU_LIBRARIES}"
_MANAGER = "http://master:8088/ws/v1/cluster"


def manager(path, **query):
    """The ResourceManager's own records, not by way of skein."""
    return httpx.get(f"{_MANAGER}/{path}", params=query, timeout=60).raise_for_status().json()


def applications(**query):
    return (manager("apps", **query)["apps"] or {}).get("app", [])


def live_applications():
    return [each["id"] for each in applications(states="NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING")]


def application_of(run_id):
    (found,) = applications(applicationTags=f"joinbench-{run_id}")
    return found


def staged_applications():
    """Those that have files, and so credentials, in HDFS."""
    url = "http://master:9870/webhdfs/v1/user/root/.skein?op=LISTSTATUS&user.name=root"
    listed = httpx.get(url, timeout=60).raise_for_status().json()
    return [each["pathSuffix"] for each in listed["FileStatuses"]["FileStatus"]]


def set_labels(host, *labels):
    (node,) = [each for each in manager("nodes")["nodes"]["node"] if each["nodeHostName"] == host]
    url = f"{_MANAGER}/nodes/{node['id']}/replace-labels"
    httpx.post(url, params={"labels": labels, "user.name": "root"}, timeout=60).raise_for_status()

import yaml

from joinbench.clusters.base import Owner
from joinbench.clusters.yarn.provider import Yarn
from joinbench.spec import ClusterSpec

RUN = "7f3a" * 8
KINDS = {
    "cpu": {},
    "gpu": {"device": "gpu", "interface": "ib0", "yarn": {"environment": "hdfs:///a.tar.gz"}},
    "ucx": {"protocol": "ucx", "workers": 4, "ucx": {"nvlink": True}, "yarn": {"gpus": 2}},
}


def provider(**cluster):
    return Yarn(ClusterSpec(provider="yarn", **cluster), Owner(RUN))


def application(**cluster):
    """As a dry run shows it."""
    made = provider(**cluster)
    assert made.faults() == []
    return yaml.safe_load(made.render())


def scripts_of(**cluster):
    shown = application(**cluster)
    parts = {"master": shown["master"], **shown["services"]}
    return {name: part["script"] for name, part in parts.items()}

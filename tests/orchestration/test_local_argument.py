"""What a command hands a flow holds the database's password, and stays in its process."""

import pickle
from types import SimpleNamespace

import cloudpickle

from joinbench.orchestration.local import Local

HELD = Local(SimpleNamespace(url="postgresql://me:hunter2@host/runs"))


def test_prefect_stores_only_the_name_of_its_type():
    from joinbench.flows.benchmark import benchmark

    assert benchmark.serialize_parameters({"journal": HELD}) == {"journal": "<Local>"}


def test_workers_are_sent_none_of_it():
    sent = cloudpickle.dumps({"journal": HELD})
    assert b"hunter2" not in sent
    assert pickle.loads(sent) == {"journal": None}

"""A cluster whose accelerator is not the client's."""

import shutil
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pytest

import joinbench_accelerator
from joinbench_accelerator import JoinbenchError, accelerate, join
from tests.support.clusters import dask_cluster


@pytest.mark.slow
def test_merges_stay_with_dask_until_the_cluster_has_the_clients_source(tmp_path):
    ours = Path(joinbench_accelerator.__file__).parent
    theirs = shutil.copytree(ours, tmp_path / "packages" / ours.name)
    source = (ours / "errors.py").read_text()
    (theirs / "errors.py").write_text(source + "ANOTHER_COMMIT = True\n")
    side = dd.from_pandas(pd.DataFrame({"k": range(8)}), 2)
    lacks = "the scheduler lacks the client's version of .* 1 worker lacks the client's version"
    env = {"PYTHONPATH": str(theirs.parent)}
    with dask_cluster(tmp_path, env, workers=1) as client, client.as_current():
        with pytest.raises(JoinbenchError, match=lacks):
            join(side, side)
        with accelerate() as acceleration:
            with pytest.warns(UserWarning, match=lacks):
                side.merge(side)
            # As git checks it out on Windows, beside what an editor leaves.
            (theirs / "errors.py").write_text(source, newline="\r\n")
            (theirs / ".#errors.py").symlink_to("nowhere")
            side.merge(side, how="left")
    assert "client's version" in acceleration.merges[0].reason
    assert "client's version" not in (acceleration.merges[1].reason or "")

"""Dask's optimiser can change how many partitions a table has, as it does after `set_index`."""

import pandas as pd
import pytest
from dask.dataframe.dask_expr import new_collection

from joinbench_accelerator import join
from tests.accelerator.support import partitioned, rows_of


@pytest.mark.parametrize("partitions", [3, 5])
@pytest.mark.parametrize("fixtures", [["local"], ["client", "p2p"]], ids=["tasks", "p2p"])
def test_a_join_reads_every_partition_that_its_table_turns_out_to_have(
    request, fixtures, partitions
):
    for name in fixtures:
        request.getfixturevalue(name)
    left, right = (pd.DataFrame({"k": range(60), name: range(60)}) for name in "ab")
    planned = partitioned(left, 4)
    joined = join(planned, partitioned(right, 4), "k")
    changed = joined.expr.substitute(planned.expr, partitioned(left, partitions).expr)
    assert rows_of(new_collection(changed).compute()) == rows_of(left.merge(right))

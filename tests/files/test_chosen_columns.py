"""`workload.files.columns`."""

import pandas as pd
import pytest

from joinbench.common.errors import BadInput
from joinbench.pipeline.preflight import check
from tests.support.engines import CPU


@pytest.fixture
def chosen(tmp_path):
    (left := tmp_path / "left.csv").write_text(
        "day,id,name,note\n01/02/2026,1,a,x\n03/04/2026,2,b,y\n"
    )
    right = tmp_path / "right.parquet"
    pd.DataFrame({"id": [1, 1], "note": ["p", "q"], "price": [0.5, 2]}).to_parquet(right)

    def chosen(columns):
        files = {"left": str(left), "right": str(right), "keys": "id", "columns": columns}
        return check({"workload": {"files": files}}).workload

    return chosen


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ("note, price", ["id", "note_x", "note_y", "price"]),
        (["id", "name"], ["id", "name"]),
        ([], ["id"]),
    ],
)
def test_only_those_and_the_keys_are_read(chosen, columns, names):
    workload = chosen(columns)
    left, right = (workload.dataset.partition(side, 0, 1, CPU) for side in ("left", "right"))
    joined = left.merge(right, on="id")
    assert list(joined) == names
    assert workload.problem(CPU, None, []).answer_of(joined) == workload.local_answer(None)


def test_a_doubt_about_a_column_counts_only_if_it_is_read(chosen):
    with pytest.raises(BadInput, match="01/02/2026"):
        chosen(None)


def test_a_name_that_neither_table_has_is_refused_with_the_nearest(chosen):
    with pytest.raises(BadInput, match=r"column 'Prise'\. The nearest is 'price'"):
        chosen("Prise")

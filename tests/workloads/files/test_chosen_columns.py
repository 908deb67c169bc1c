"""`workload.files.columns`."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from joinbench.common.errors import BadInput
from joinbench.single_run.preflight import check
from joinbench.workloads.join.files import scanner
from joinbench.workloads.join.files.survey import survey
from tests.support.engines import CPU
from tests.workloads.files.support import cells, faults_of, write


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


FAULTY_X = {
    "two types": [{"k": [1], "v": [3], "x": [1]}, {"k": [2], "v": [4], "x": ["a"]}],
    "renamed": [{"k": [1], "v": [3], "x": [1]}, {"k": [2], "v": [4], "y": [1]}],
    "named twice in Parquet": [pa.table([[1, 2], [3, 4], [0, 0], [0, 0]], list("kvxx"))],
    "named twice in CSV": ["k,x,v,x\n1,0,3,0\n2,0,4,0\n"],
    "too many": ["k,v,x,y,z\n1,3,0,0,0\n2,4,0,0,0\n"],
    "two quotings": ['k,v,x\n1,3,"a,\\\\b"\n2,4,c\n'],
    "needless quotes": ['k\tv\tx\n1\t3\t"Heroes"\n2\t4\tLow\n'],
    "a firm called Total": ["x,k,v\nShell,1,3\nTotal,2,4\n"],
}


@pytest.mark.parametrize("parts", FAULTY_X.values(), ids=FAULTY_X)
def test_a_fault_counts_only_in_a_column_that_is_read(tmp_path, monkeypatch, parts):
    monkeypatch.setattr(scanner, "MAX_COLUMNS", 4)
    for number, part in enumerate(parts):
        if isinstance(part, str):
            write(tmp_path / str(number), part)
        else:
            pq.write_table(pa.table(part), tmp_path / str(number))
    assert faults_of(tmp_path, tmp_path)
    files = survey(str(tmp_path), str(tmp_path), ["k"], {"columns": ["v"]})
    assert cells(files) == {"k": [1, 2], "v": [3, 4]}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('k\tv\tx\n1\t3\t"a\n2\t4\t12"\n', "two ways"),
        ("x,k,v\na,1,3\nTotal,,3\n", "row of totals"),
    ],
)
def test_a_doubt_about_the_rows_counts_whichever_columns_are_read(tmp_path, text, said):
    path = write(tmp_path / "a.csv", text)
    assert said in faults_of(path, path, ["k"], {"columns": ["v"]})[0]

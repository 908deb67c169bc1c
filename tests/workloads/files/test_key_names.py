"""Keys that each table names in its own way."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from joinbench.cli import app
from joinbench.common.errors import BadInput
from joinbench.single_run.preflight import check
from joinbench.workloads.join.files.oracle import known_answer
from tests.workloads.files.support import HOWS, cells, pair, pandas_answer, write

ORDERS = "id,buyer,v\n1,7,a\n2,8,b\n3,,c\n4,7,d\n"
CUSTOMERS = "id,buyer,v\n7,yes,x\n9,no,y\n"


def dataset(left, right, left_keys="buyer", right_keys="id", **more):
    files = {"left": left, "right": right, "left_keys": left_keys, "right_keys": right_keys}
    return check({"workload": {"files": files | more}}).workload.dataset


def faults_of(*arguments, **keys):
    with pytest.raises(BadInput) as caught:
        dataset(*arguments, **keys)
    return [fault.removeprefix("workload.files.") for fault in caught.value.args]


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize(
    "customers", [CUSTOMERS, {"id": [7, 9], "buyer": ["yes", "no"], "v": ["x", "y"]}]
)
def test_the_result_has_one_key_under_the_left_name(tmp_path, how, customers):
    files = dataset(*pair(tmp_path, ORDERS, customers))
    assert [column.name for column in files.columns()] == ["buyer", "id", "v_x", "buyer_y", "v_y"]
    left = pd.read_csv(tmp_path / "left.csv", dtype={"buyer": "Int64"})
    right = pd.DataFrame({"buyer": [7, 9], "buyer_y": ["yes", "no"], "v": ["x", "y"]})
    wanted = pandas_answer(files, how, left, right)
    assert (known_answer(files, how), files.result_rows(how)) == (wanted, wanted.rows)


def test_keys_are_paired_in_order_even_if_they_swap_names(tmp_path):
    files = dataset(*pair(tmp_path, "a,b\n1,x\n", "a,b\nx,1\ny,2\n"), "a,b", "b,a")
    assert cells(files, "right") == {"b": ["x", "y"], "a": [1, 2]}
    assert files.result_rows("inner") == 1


def test_a_right_key_is_found_in_any_spelling_and_in_folders(tmp_path):
    left = write(tmp_path / "left.csv", "buyer,m\n7,1\n8,2\n")
    write(tmp_path / "right/month=01/a.csv", "Customers\nCUSTOMER ID;v\n7;a\n")
    write(tmp_path / "right/month=02/a.csv", "v,customerId\nb,9\n")
    files = dataset(left, str(tmp_path / "right"), "buyer,m", "customer_id,month")
    assert cells(files, "right") == {"buyer": [7, 9], "v": ["a", "b"], "m": [1, 2]}


def test_the_other_table_s_key_settles_the_type(tmp_path):
    files = dataset(*pair(tmp_path, {"buyer": ["01/02/2024"]}, "id\n01/02/2024\n"))
    assert cells(files, "right") == {"buyer": ["01/02/2024"]}


def test_a_table_s_format_and_warnings_have_its_own_names(tmp_path):
    paths = pair(tmp_path, "buyer\n7\nx\n", {"id": ["7", "x "], "buyer": [[1], []]})
    files = dataset(*paths)
    assert files.nested_columns() == ("buyer",)
    assert "workload.files.right: keys such as 'x ' in 'id' have spaces" in files.notes[-1]
    files = dataset(*pair(tmp_path, "buyer\n7\nx\n", "id\n7\n"), right_format={"text": "id"})
    assert cells(files, "right") == {"buyer": ["7"]}


@pytest.mark.parametrize(
    ("right", "keys", "said"),
    [
        (CUSTOMERS, {"keys": "id"}, "keys: give either this (--on), or left_keys and right_keys"),
        (CUSTOMERS, {"right_keys": []}, "right_keys: missing. Give it in the spec, or as --right"),
        (CUSTOMERS, {"left_keys": []}, "left_keys: missing. Give it in the spec, or as --left-on"),
        (CUSTOMERS, {"left_keys": [], "right_keys": []}, "keys: missing"),
        (CUSTOMERS, {"right_keys": "id,v"}, "right_keys: it names 2 columns, and left_keys 1"),
        (CUSTOMERS, {"right_keys": "id,id"}, "right_keys: 'id,id' will not do: id is listed twice"),
        (CUSTOMERS, {"left_keys": "v,v", "right_keys": []}, "left_keys: 'v,v' will not do"),
        (CUSTOMERS, {"left_keys": "byer"}, "left_keys: the left table has no column 'byer'"),
        (CUSTOMERS, {"right_keys": "idd"}, "right_keys: the right table has no column 'idd'"),
        ("id\n7\nnone\n", {}, "left_keys: 'buyer' = 'id' cannot be compared: it is int64 in the"),
        ('id\n"1,234"\n', {}, "right_keys: {}/right.csv, line 2: '1,234' in 'id' may have"),
        ("id,buyer,buyer_y\n7,a,b\n", {}, "left_keys: the right table's 'buyer' is named as a"),
    ],
)
def test_what_is_refused(tmp_path, right, keys, said):
    first, *others = faults_of(*pair(tmp_path, ORDERS, right), **keys)
    assert first.startswith(said.format(tmp_path))
    assert [fault.split(".")[0] for fault in others] == ["right_keys: missing"] * ("v,v" in said)


@pytest.mark.parametrize(
    ("in_spec", "flags", "wanted"),
    [
        ("keys: v", ["--left-on", "buyer", "--right-on", "id"], [[], ["buyer"], ["id"]]),
        ("left_keys: buyer, right_keys: id", ["--on", "v"], [["v"], [], []]),
    ],
)
def test_flags_replace_the_spec_s_keys_in_either_form(tmp_path, in_spec, flags, wanted):
    left, right = pair(tmp_path, ORDERS, CUSTOMERS)
    spec = f"workload: {{files: {{left: {left}, right: {right}, {in_spec}}}}}"
    arguments = ["run", write(tmp_path / "spec.yaml", spec), *flags, "--dry-run", "--json"]
    stored = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)["spec"]
    files = stored["workload"]["files"]
    assert [files[key] for key in ("keys", "left_keys", "right_keys")] == wanted
    assert check(stored).spec.model_dump(mode="json") == stored

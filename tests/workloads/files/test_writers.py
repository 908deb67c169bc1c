"""Text as Spark, Hive, PostgreSQL, R, pandas, DuckDB and dbgen write it."""

import csv
import gzip

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from joinbench.workloads.join.files.csv import quoting
from joinbench.workloads.join.files.oracle import known_answer
from joinbench.workloads.join.files.survey import survey
from tests.workloads.files.support import cells, faults_of, pair, stated, write

ONE_KEY = {"k": pa.nulls(1)}


def left_of(folder, content, **settings):
    given = [stated(**settings)] if settings else []
    return cells(survey(*pair(folder, content, ONE_KEY), ["k"], *given))


def test_spark_quotes_match_the_same_keys_in_parquet(tmp_path):
    keys = ['monitor 27" wide', "C:\\temp", 'a,"b\\', "plain"]
    text = 'k,n\n"monitor 27\\" wide",2\nC:\\temp,3\n"a,\\"b\\\\",4\nplain,5\n'
    files = survey(*pair(tmp_path, text, {"k": keys}), ["k"])
    assert cells(files) == {"k": keys, "n": [2, 3, 4, 5]}
    assert known_answer(files, "inner").rows == 4


def test_one_escaped_quote_is_enough(tmp_path):
    assert left_of(tmp_path, 'k,n\n"monitor 27\\" wide",2\n')["k"] == ['monitor 27" wide']


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet"])
def test_empty_parts_of_a_spark_folder_are_passed_over(tmp_path, suffix):
    write(tmp_path / "_SUCCESS", "")
    write(tmp_path / f"part-0{suffix}", gzip.compress(b"") if suffix == ".csv.gz" else "")
    for number in (1, 2):
        text = f"k\n{number}\n".encode()
        content = {".csv": text, ".csv.gz": gzip.compress(text), ".parquet": {"k": [number]}}
        write(tmp_path / f"part-{number}{suffix}", content[suffix])
    assert cells(survey(str(tmp_path), str(tmp_path), ["k"])) == {"k": [1, 2]}


def test_one_part_tells_how_the_others_quote(tmp_path):
    write(tmp_path / "a.csv", 'k,n\n"a,\\\\b",1\n')
    write(tmp_path / "b.csv", 'k,n\n"27\\" wide",2\n')
    assert cells(survey(str(tmp_path), str(tmp_path), ["k"]))["k"] == ["a,\\b", '27" wide']


WRITTEN = {
    "paths in doubled quotes": (
        'k,v\n"C:\\dir\\",1\n"\\\\host\\a",2\n',
        ["C:\\dir\\", "\\\\host\\a"],
    ),
    "JSON in doubled quotes": ('k,v\n"{""a"":""\\""""}",1\n', ['{"a":"\\""}']),
    "inches without quotes": ('k,v\n27" wide,1\n28",2\n', ['27" wide', '28"']),
    "R's write.csv": ('"","k","v"\n"1","NA",1\n"2",NA,NA\n"3","",2\n', ["NA", None, ""]),
    "R's write.table": ('"k"\t"v"\n"1"\t"a\\"b\\c"\t1\n"2"\tNA\t2\n', ['a"b\\c', None]),
    "a quoted header over bare text": ('"k","v"\nNA,1\nDE,2\n', ["NA", "DE"]),
    "every cell quoted": ('"k","v"\r\n"","1"\r\n"a",""\r\n', [None, "a"]),
    "pandas, one column": ('k\na\n""\nb\n', ["a", None, "b"]),
    "COPY as text": (
        'k\tv\na\\tb\\\\n\t1\n"q" \t\\N\n\\N\t\\N\n',
        ["a\tb\\n", '"q" ', None],
    ),
    "COPY with nothing to escape": ("k\tv\n\t1\n\\N\t2\na \t3\n", ["", None, "a "]),
    "Spark with no bare backslash": ('k,v\n"a\\"\\\\",1\n"",2\n,3\n', ['a"\\', "", None]),
    "tabs and no quoting": ('k\tv\n"Big" Joe\t1\n"open\t2\n', ['"Big" Joe', '"open']),
    "Excel's tabs": ('k\tv\r\n"a, b"\t1\r\n"27"" wide"\t2\r\n', ["a, b", '27" wide']),
    "Excel's line in a cell": ('v,k\r\n1,"High St\nYork, UK"\r\n', ["High St\nYork, UK"]),
    "tabs and paths": ("k\tv\nC:\\temp\\new\t1\n", ["C:\\temp\\new"]),
    "Hive": ('k\x01v\n"a",b \x011\n\\N\x012\n', ['"a",b ', None]),
    "spaces within quotes": ('k,v\n" a",1\n"a\n",2\n" ",3\n', [" a", "a\n", " "]),
}


@pytest.mark.parametrize(("text", "keys"), WRITTEN.values(), ids=WRITTEN)
def test_text_is_what_its_writer_had(tmp_path, text, keys):
    assert left_of(tmp_path, text)["k"] == keys


@pytest.mark.parametrize(
    ("text", "line", "readings"),
    [
        ('k,v\na,1\n"a,\\\\b",2\n', 3, {"double": "a,\\\\b", "backslash": "a,\\b"}),
        ("k\tv\na\\tb\t1\n", 2, {"double": "a\\tb", "postgres": "a\tb"}),
        ('k\tv\n"a"\t\\N\n', 2, {"double": "a", "none": '"a"'}),
        ('k,v\n"Big" Joe,1\n', 2, {"none": '"Big" Joe'}),
    ],
)
def test_quoting_in_doubt_names_the_line_and_the_setting(tmp_path, text, line, readings):
    [fault] = faults_of(*pair(tmp_path, text, ONE_KEY))
    assert f"line {line}," in fault
    assert text.splitlines()[-1].replace("\t", " ") in fault
    assert "workload.files.left_format.quoting" in fault
    for name, value in readings.items():
        assert left_of(tmp_path, text, quoting=name)["k"][-1] == value


TITLES = ["Low", '"Heroes, a single', "Lodger", 'vinyl, 12"', "Tonight", "Hours"]


@pytest.mark.parametrize(
    ("separator", "titles"),
    [
        ("\t", TITLES),
        ("|", TITLES),
        (";", TITLES),
        (",", ["Low", '"Heroes', '12"']),
        ("\t", ["Low", '"Heroes"']),
        ("\t", ["Low", '"Heroes', *["x" * 99] * 5000, '12"']),
    ],
)
def test_quotes_that_may_be_text_lose_no_row(tmp_path, separator, titles):
    text = "".join(f"{k}{separator}{v}\n" for k, v in [("k", "v"), *enumerate(titles)])
    [fault] = faults_of(*pair(tmp_path, text, ONE_KEY))
    assert "line 3, has quotes or backslashes that can be read in two ways" in fault
    assert "left_format.quoting to double if" in fault
    assert left_of(tmp_path, text, quoting="none")["v"] == titles


@pytest.mark.parametrize(
    ("other", "texts"),
    [('"Big" Joe', ['"a', 'b"', '"Big" Joe']), ('"c\td"', ["a\n2\tb", "c\td"]), ("c", None)],
)
def test_one_part_tells_whether_quotes_are_text(tmp_path, other, texts):
    write(tmp_path / "a.tsv", 'k\tv\n1\t"a\n2\tb"\n')
    write(tmp_path / "b.tsv", f"k\tv\n3\t{other}\n")
    if texts:
        assert cells(survey(str(tmp_path), str(tmp_path), ["k"]))["v"] == texts
    else:
        assert "two ways" in faults_of(tmp_path, tmp_path)[0]


def spark(table, path):
    def cell(text):
        if text is None or (text and not set(text) & set(',"\n')):
            return text or ""
        return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))

    write(path, "k,v\n" + "".join(f"{row['k']},{cell(row['v'])}\n" for row in table.to_pylist()))


def duck(table, path):
    with duckdb.connect() as db:
        db.from_arrow(table).write_csv(str(path))


@seed(3)
@settings(max_examples=15, deadline=None, database=None)
@given(
    texts=st.lists(st.none() | st.text('ab,"\\\n', max_size=5), max_size=12),
    writer=st.sampled_from([spark, duck, pyarrow.csv.write_csv]),
    count=st.integers(1, 5),
)
def test_any_text_comes_back_across_blocks(tmp_path_factory, texts, writer, count):
    texts = [*(t if not t or t.strip() else f"{t}," for t in texts), None, "", 'say "a", b']
    content = {"k": list(range(len(texts))), "v": texts}
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    writer(pa.table(content), path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quoting, "MAX_ROW_BYTES", 16)
        assert cells(survey(str(path), str(path), ["k"]), count=count) == content


DBGEN = "1|AMERICA|hs use ironic, even |\n2|ASIA| ges. thinly|\n3|EUROPE|ly final|\n"


@pytest.mark.parametrize("text", [DBGEN, "1,a,x\n2,k,y\n", "1\x01a\x01b\n"])
def test_no_header_is_said_with_the_way_to_name_the_columns(tmp_path, text):
    [fault] = faults_of(*pair(tmp_path, text, ONE_KEY))
    assert "has no header" in fault
    assert "Name its 3 columns in order, with --set workload.files.left_format.names=" in fault
    assert "Unnamed" not in fault


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("top", ["", "\ufeff", "K|Name|Comment\n"])
def test_named_columns_lose_no_row_and_no_space(tmp_path, top, count):
    files = survey(*pair(tmp_path, top + DBGEN, ONE_KEY), ["k"], stated(names="k,name,comment"))
    assert cells(files, count=count) == {
        "k": [1, 2, 3],
        "name": ["AMERICA", "ASIA", "EUROPE"],
        "comment": ["hs use ironic, even ", " ges. thinly", "ly final"],
    }


def test_a_row_is_not_taken_for_the_header_where_folders_give_the_key(tmp_path):
    write(tmp_path / "table/k=1/part-0.csv", "a,5\nb,6\n")
    [fault] = faults_of(tmp_path / "table", write(tmp_path / "b.csv", "k\n1\n"))
    assert "has no header" in fault


@pytest.mark.parametrize(
    ("content", "settings", "said"),
    [
        (
            "1,2\n3,4\n",
            {"names": "k"},
            "line 1, has 2 cells where workload.files.left_format.names",
        ),
        ("id,v\n3,4\n", {"names": "k,v"}, "line 1, seems to be a header"),
        ("k\n1\n", {"text": "j"}, "left_format.text names 'j'"),
        ({"k": [1]}, {"quoting": "none"}, "left_format.quoting is for CSV"),
        ('k,v\n"a""b",1\n', {"quoting": "backslash"}, "line 2, has a quote"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(tmp_path, content, settings, said):
    [fault] = faults_of(*pair(tmp_path, content, ONE_KEY), ["k"], stated(**settings))
    assert said in fault


def test_cells_between_spaces(tmp_path):
    text = '"k" "v"\n"1" "a b" 2\n'
    assert "left_format.separator to space" in faults_of(*pair(tmp_path, text, ONE_KEY))[0]
    assert left_of(tmp_path, text, separator=" ") == {"Unnamed: 0": [1], "k": ["a b"], "v": [2]}


def test_a_key_is_found_in_another_spelling_only_if_one_column_has_it(tmp_path):
    paths = pair(tmp_path, "CUSTOMER ID,V\n1,2\n", {"customerId": [1]})
    files = survey(*paths, ["customer_id"])
    assert (cells(files), files.result_rows("inner")) == ({"customer_id": [1], "V": [2]}, 1)
    assert left_of(tmp_path, "K,k\n1,2\n") == {"K": [1], "k": [2]}
    [fault] = faults_of(*pair(tmp_path, "ID,Id\n1,2\n", "id\n1\n"), ["id"])
    assert "no column 'id'" in fault


def test_spaces_around_keys_that_the_other_table_keeps(tmp_path):
    table = {"k": ["a", "a "], "v": [1, 2]}
    paths = pair(tmp_path, pd.DataFrame(table).to_csv(index=False), table)
    [fault] = faults_of(*paths)
    assert "line 3: 'a ' in 'k'" in fault
    assert "left_format.spaces to keep or trim" in fault
    assert cells(survey(*paths, ["k"], stated(spaces="keep"))) == table
    assert cells(survey(*paths, ["k"], stated(spaces="trim")))["k"] == ["a", "a"]


def test_a_word_that_is_null_among_numbers_is_in_doubt_among_keys(tmp_path):
    text = "k,v\nDE,NA\nNA,1\n"
    [fault] = faults_of(*pair(tmp_path, text, ONE_KEY))
    assert "line 3: 'NA' in 'k'" in fault
    assert left_of(tmp_path, text, nulls="NA") == {"k": ["DE", None], "v": [None, 1]}
    assert left_of(tmp_path, text, text="k") == {"k": ["DE", "NA"], "v": [None, 1]}


def test_quotes_around_nothing_are_in_doubt_where_numbers_have_them_too(tmp_path):
    table = pd.DataFrame({"k": ["a", None], "v": [None, 1.5]})
    text = table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
    [fault] = faults_of(*pair(tmp_path, text, ONE_KEY))
    assert "left_format.nulls to ['']" in fault
    assert left_of(tmp_path, text, nulls=[""]) == {"k": ["a", None], "v": [None, 1.5]}


def test_a_row_of_totals_is_not_joined_unless_it_is_said_to_be_text(tmp_path):
    text = "k,v\na,1\nb,2\nTotal,3\n"
    [fault] = faults_of(*pair(tmp_path, text, ONE_KEY))
    assert "line 4: 'Total' in 'k' seems to begin a row of totals" in fault
    assert left_of(tmp_path, text, text="k")["k"] == ["a", "b", "Total"]


def test_a_row_of_units_is_not_joined(tmp_path):
    [fault] = faults_of(*pair(tmp_path, "k,weight\n,kg\n1,2.5\n2,3\n", ONE_KEY))
    assert "line 2, seems to hold units or a second header: it has 'kg'" in fault


@pytest.mark.parametrize(
    ("key", "said"),
    [("Zoe\u0308", "separate characters"), ('"Zoë "', "match nothing"), ("Zoë ", "spaces to keep")],
)
def test_keys_that_only_look_alike_are_pointed_out(tmp_path, key, said):
    [note] = survey(*pair(tmp_path, f"k\n{key}\n", {"k": ["Zoë"]}), ["k"]).notes
    assert said in note

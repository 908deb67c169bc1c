import pytest

from joinbench.common.source_text import without_literal_secrets

SECRETS = [
    'PASSWORD = "swordfish"',
    'db_password: str = "swordfish"',
    'self.api_token = f"swordfish{n}"',
    'os.environ["AWS_SECRET_ACCESS_KEY"] = "swordfish"',
    'found = os.environ.get("DB_PASSWORD", "swordfish")',
    'parser.add_argument("--token", default="swordfish")',
    'read(path, storage_options={"key": "Ab3dswordfish", "secret": "swordfish"})',
    'get(url, auth=("ann", "swordfish"))',
    'ftp.login("ann", "swordfish")',
    'engine("postgresql://ann:swordfish@db/sales")',
    'open_vault("swordfish42")',
    'def load(path, password="swordfish", *, rows=None): ...',
    'user, password = "ann", "swordfish"',
    "total = 1  # the old password was swordfish",
    'note = "é"; KEY = """-----BEGIN\nswordfish\n-----"""; total = 1',
    'rows = [("ann@swordfish.org", 31)]',
]


@pytest.mark.parametrize("code", SECRETS)
def test_a_secret_is_gone_and_later_lines_stay_in_place(code):
    lines = without_literal_secrets(f"{code}\nlast = 2\n").splitlines()
    assert "swordfish" not in "".join(lines)
    assert lines[code.count("\n") + 1 :] == ["last = 2"]


def test_ordinary_code_is_left_as_it_is():
    code = """\
sales = dd.read_parquet("data/sales/*.parquet", columns=["store_id", "q1"])
sales = sales[sales.day > "2026-01-01"].astype("float32").merge(stores, on="key", how="left")
"""
    assert without_literal_secrets(code) == code


def test_nothing_is_left_of_what_is_not_python():
    assert without_literal_secrets("password swordfish (") == ""

"""The stored results, for pandas."""

import pandas as pd
import sqlalchemy as sa

from joinbench.analysis.flat import COLUMNS
from joinbench.store import schema
from joinbench.store.database import Database

_DTYPES = {str: "str", int: "Int64", float: "float64", bool: "boolean", dict: "object"}


def history(db: str | None = None) -> pd.DataFrame:
    """The view `run_results`: a row for each result of each run that has ended, oldest first.

    `db` is a database's URL. The default is ``JOINBENCH_DB``, or else the one in the home.
    """
    stored = schema.result_verdicts.c
    query = sa.select(*stored[tuple(COLUMNS)])
    order = stored.started_at, stored.run_id, stored.position
    rows = Database(db, create=False).query(query.order_by(*order))
    return pd.DataFrame(list(map(tuple, rows)), columns=list(COLUMNS), dtype=object).astype(
        {name: _DTYPES.get(kind, "datetime64[us, UTC]") for name, kind in COLUMNS.items()}
    )

"""Small tables of every type, with extreme values, as each kind of source."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

TEXTS = [
    "a",
    "b",
    "ab",
    "",
    " a b ",
    "A",
    "é",
    "Straße",
    "İx",
    "日本語",
    "a\nb",
    "😀a",
    "a.b",
    "12",
]
TIMES = ["1969-12-31 23:59:59.5", "1970-01-01", "2000-02-29 13:14:15", "2024-12-31", "1700-01-01"]
# Sums of the floats are exact, whatever their order. Those named x... are not summed,
# but for x itself, whose infinities must leave its sums to Dask.
VALUES = {
    "k": ("int64", range(6)),
    "j": ("int64", range(-20, 20)),
    "big": ("int64", [-(2**63), 2**63 - 1, 0, -1, 7, 2**40, 2**53 + 1]),
    "i8": ("int8", [-128, 127, 0, 1, -3]),
    "i32": ("int32", [-(2**31), 2**31 - 1, 0, 1, 2, 3]),
    "u8": ("uint8", [0, 1, 2, 255]),
    "u64": ("uint64", [0, 1, 2**64 - 1]),
    "f": ("float64", [0.0, 0.5, 1.5, 2.5, -2.5, 49.0, 1024.25, np.nan]),
    "g": ("float64", np.arange(-40, 40) / 4),
    "x": ("float64", [np.inf, -np.inf, np.nan, 0.0, 1e308, -1e308, 5e-324, 0.1, 2.0**53, 0.285]),
    "x32": ("float32", [0.1, 1.0, np.nan, -7.0]),
    "b": ("bool", [True, False]),
    "s": ("str", [*TEXTS, None]),
    "w": ("str", TEXTS[:4]),
    "t": ("datetime64[us]", TIMES),
    "tn": ("datetime64[ns]", [*TIMES, None]),
    "tms": ("datetime64[ms]", TIMES[:3]),
    "n": ("Int64", [0, 1, 2, -5, 300, None]),
    "n8": ("Int8", [0, 1, 127, None]),
    "nb": ("boolean", [True, False, None]),
    "nf": ("Float64", [0.5, 2.0, None]),
    "c": (pd.CategoricalDtype(["b", "a", "z"]), ["a", "b", None]),
    "tz": ("datetime64[us, Europe/Berlin]", TIMES[1:4]),
    "d": ("timedelta64[us]", ["1s", "-2D", None]),
}


def table(seed, rows):
    draw = np.random.default_rng(seed)
    columns = {}
    for name, (dtype, values) in VALUES.items():
        values = pd.Series(list(values), dtype=dtype)
        columns[name] = values.take(draw.integers(0, len(values), rows)).reset_index(drop=True)
    return pd.DataFrame(columns)


class Tables:
    """Each is made in several ways, and some of its partitions are empty."""

    CUTS = ((0, 40), (0, 7, 7, 30, 45), (0, 0, 9, 20), (0, 3, 9), tuple(range(0, 61, 3)), (0, 0))

    def __init__(self, folder):
        self.frames = [table(seed, cuts[-1]) for seed, cuts in enumerate(self.CUTS)]
        self._folder = folder
        for number, (frame, cuts) in enumerate(zip(self.frames, self.CUTS, strict=True)):
            for part, rows in enumerate(map(slice, cuts, cuts[1:])):
                for writer in ("pandas", "arrow", "indexed"):
                    path = folder / f"{writer}{number}" / f"{part}.parquet"
                    path.parent.mkdir(exist_ok=True)
                    piece = frame[rows]
                    if writer == "arrow":
                        # With no word from pandas, its nullable types are read as NumPy's.
                        plain = pa.Table.from_pandas(piece, preserve_index=False)
                        pq.write_table(plain.replace_schema_metadata(), path, row_group_size=4)
                    else:
                        piece = (
                            piece.set_axis(pd.Index(piece.j * 3, name="at"))
                            if writer == "indexed"
                            else piece
                        )
                        piece.to_parquet(path, row_group_size=16)

    def __call__(self, number, way, columns):
        frame, count = self.frames[number][columns], len(self.CUTS[number]) - 1
        if way in ("pandas", "arrow", "indexed"):
            return dd.read_parquet(self._folder / f"{way}{number}")[columns]
        if way == "groups":
            return dd.read_parquet(self._folder / f"arrow{number}", split_row_groups=3)[columns]
        with dask.config.set({"dataframe.convert-string": way != "str"}):
            given = dd.from_pandas(frame, count)
        if way == "persisted":
            return given.persist()
        if way == "function":
            return given.map_partitions(pd.DataFrame.head, 5)
        return given.sample(frac=0.8, random_state=1) if way == "sampled" else given

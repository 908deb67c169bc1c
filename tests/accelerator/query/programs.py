"""Whole pipelines drawn from a seed, as the text of a program."""

# ruff: noqa: E501 (a line of a drawn program reads best whole)

import random
import re

import numpy as np
import pandas as pd

from tests.accelerator.query.tables import TEXTS, VALUES

_RARE = ("u64", "nf", "c", "tz", "d", "x32")


class Program:
    """Each line is run as it is drawn, so the next can be drawn for the types that there are."""

    def __init__(self, seed, tables):
        self.draw, self.lines = random.Random(seed), []
        # Without `__name__`, each pickling of a lambda searches every module for it.
        self._given = {"__name__": "__main__", "read": tables, "pd": pd, "np": np}
        self._names = dict(self._given)
        self._count = 0
        self._write(f"d = {self._source()}")
        for _ in range(self.draw.randint(0, 4)):
            steps = (self._filter, self._assign, self._merge, self._regrouped, self._other)
            self._try(self.draw.choices(steps, (3, 4, 3, 2, 2))[0])
        self._write("r = d")
        self._try(self._ending)
        self.result = self._names["r"]

    def __str__(self):
        return "\n".join(self.lines)

    def again(self):
        exec(str(self), names := dict(self._given))
        return names["r"]

    def _write(self, line):
        exec(line, self._names)
        self._names[line[0]].dtypes if hasattr(self._names[line[0]], "columns") else None
        self.lines.append(line)

    def _try(self, step):
        """Dask refuses much of what is drawn, as does `choice` where no column has the type."""
        for _ in range(4):
            before = dict(self._names)
            try:
                return self._write(step())
            except Exception:
                self._names.update(before)
        return None

    def _one(self, *choices):
        return self.draw.choice(choices)

    def _source(self, needed=()):
        weights = [0.15 if name in _RARE else 1 for name in VALUES]
        columns = list(
            dict.fromkeys([*needed, "k", *self.draw.choices(list(VALUES), weights, k=6)])
        )
        ways = (
            "pandas",
            "arrow",
            "indexed",
            "groups",
            "memory",
            "str",
            "persisted",
            "sampled",
            "function",
        )
        (way,) = self.draw.choices(ways, (4, 4, 2, 1, 3, 2, 1, 0.5, 0.3))
        (number,) = self.draw.choices(range(6), (4, 6, 4, 3, 1, 0.4))
        return f"read({number}, {way!r}, {columns})"

    def _columns(self, kinds="", summed=False):
        dtypes = self._names["d"].dtypes.items()
        names = [name for name, dtype in dtypes if not kinds or dtype.kind in kinds]
        is_exact = (not name.startswith(("x", "big")) or name == "x" for name in names)
        return [name for name, exact in zip(names, is_exact, strict=True) if exact or not summed]

    def _column(self, kinds=""):
        return f"d[{self.draw.choice(self._columns(kinds))!r}]"

    def _some(self, most, kinds="", summed=False, but=()):
        names = [name for name in self._columns(kinds, summed) if name not in but]
        return self.draw.sample(names, self.draw.randint(1, min(most, len(names))))

    def _number(self, depth=2):
        one, number = self._one, lambda: self._number(depth - 1)
        if depth <= 0 or self.draw.random() < 0.3:
            return self._column("iuf")
        constant = one(0, 1, 2, -3, 49, 0.5, 100)
        return one(
            lambda: f"({number()} {one('+', '-', '*', '/')} {number()})",
            lambda: f"({number()} {one('+', '-', '*', '/', '//', '%')} {constant})",
            lambda: f"({constant} {one('+', '-', '*', '/')} {number()})",
            lambda: f"({number()} * {self._test(depth - 1)})",
            lambda: f"(-{number()})",
            lambda: f"{number()}.{one('abs()', 'round()', 'round(2)', f'fillna({constant})')}",
            lambda: (
                f"{number()}.{one('where', 'mask')}({self._test(depth - 1)}{one('', f', {constant}', f', {number()}')})"
            ),
            lambda: (
                f"{one(number, lambda: self._test(0))()}.astype({one('int64', 'float64', 'int8')!r})"
            ),
            lambda: (
                f"{self._column('M')}.dt.{one('year', 'month', 'day', 'hour', 'minute', 'second', 'quarter', 'dayofweek', 'dayofyear')}"
            ),
            lambda: f"{self._text(depth - 1)}.str.len()",
            lambda: (
                f"({number()} - d[{self._some(1, 'iuf', True)[0]!r}].{one('sum', 'mean', 'max', 'count')}())"
            ),
        )()

    def _text(self, depth=1):
        column = f"d[{self.draw.choice([name for name in self._columns('O') if name[0] != 'c'])!r}]"
        methods = (
            *(
                "lower()",
                "upper()",
                "title()",
                "capitalize()",
                "strip()",
                "lstrip('a')",
                "rstrip()",
            ),
            *(
                "slice(0, 2)",
                "slice(1)",
                "slice(-2)",
                "slice(5, 9)",
                "replace('a', 'ß')",
                "zfill(3)",
            ),
            *("removeprefix('a')", "removesuffix('b')", "replace('[a-c]+', '-', regex=True)"),
        )
        if depth <= 0:
            return column
        endings = (
            f".str.{self._one(*methods)}",
            ".str[:1]",
            ".fillna('é')",
            f".where({self._test(0)}, 'z')",
        )
        return column + self._one("", *endings, endings[0])

    def _test(self, depth=2):
        one, sign = self._one, self._one("<", "<=", "==", "!=", ">", ">=")
        time = one(
            "'2000-02-29'", "pd.Timestamp('1970-01-01')", "np.datetime64('1969-12-31T23:59:59.5')"
        )
        text = repr(one(*TEXTS))
        tests = [
            lambda: (
                f"({self._number(depth - 1)} {sign} {one(0, 1, 2.5, -3, 300, 2**53, 'np.nan')})"
            ),
            lambda: f"({self._number(depth - 1)} {sign} {self._number(0)})",
            lambda: f"{self._number(0)}.{one('lt', 'eq', 'ne', 'ge')}(2)",
            lambda: f"({self._text(depth - 1)} {sign} {one(text, self._text(0))})",
            lambda: f"({self._column('M')} {sign} {one(time, time, self._column('M'))})",
            lambda: f"{self._column()}.{one('isna', 'notnull')}()",
            lambda: (
                f"{self._number(0)}.between(0, {one(2, 2.5)}, {one('both', 'left', 'neither')!r})"
            ),
            lambda: (
                f"{self._number(0)}.isin({one([1, 2, 300], [0.5, 1.0], [], [-128, 2**53], '[np.nan, 0]')})"
            ),
            lambda: f"{self._text(0)}.isin({one(['a', 'é', ''], ['ab'], ['a', None])})",
            lambda: f"{self._text(0)}.str.{one('startswith', 'endswith')}({text})",
            lambda: (
                f"{self._text(0)}.str.contains({one('a.*b', 'a.b', 'a|12', '.a', '^a', r'[é]', 'A')!r}{one('', '', ', regex=False', ', case=False', ', na=False')})"
            ),
            lambda: (
                f"{self._text(0)}.str.{one('isdigit()', 'isalpha()', 'match(chr(97))', 'fullmatch(chr(97))')}"
            ),
            lambda: self._column("b"),
            lambda: (
                f"({self._number(0)} {sign} d[{self._some(1, 'iuf', True)[0]!r}].{one('mean', 'min', 'max')}())"
            ),
        ]
        if depth > 0:
            tests += 4 * [
                lambda: f"({self._test(depth - 1)} {one('&', '|', '^')} {self._test(depth - 1)})"
            ]
            tests += 2 * [lambda: f"(~{self._test(depth - 1)})"]
        return one(*tests)()

    def _filter(self):
        return f"d = d[{self._test()}]"

    def _assign(self):
        self._count += 1
        name, value = self._one(
            *3 * [lambda: ("x", self._number())],
            lambda: ("v", f"{self._column('iu')} * 2 + 1"),
            lambda: ("v", self._test()),
            lambda: ("v", self._text()),
            lambda: ("v", self._one("1", "2.5", "'é'", "True")),
            lambda: (
                "v",
                f"{self._column('M')}.dt." + self._one("floor('D')", "ceil('h')", "normalize()"),
            ),
        )()
        return f"d = d.assign({'x' if 'big' in value else name}{self._count}={value})"

    def _merge(self):
        keys = self._some(2, but=[name for name in self._columns() if name not in VALUES])
        how = self._one("inner", "inner", "inner", "left", "left", "right", "leftsemi", "outer")
        other = self._source(keys)
        for key, dtype in eval(other, self._names).dtypes[keys].items():
            is_mistyped = key in ("nb", "n", "n8") and isinstance(dtype, np.dtype)
            if is_mistyped or repr(dtype) != repr(self._names["d"].dtypes[key]):
                raise ValueError("Dask's shuffle loses matches between such keys")
        if self.draw.random() < 0.1 and not {"i8", "i32"}.isdisjoint(self._columns()):
            narrow = "i8" if "i8" in self._columns() else "i32"
            return f"d = d.merge({self._source(['j'])}, left_on={narrow!r}, right_on='j')"
        other = self._one(
            *3 * [other],
            f"(lambda o: o[o.k {self._one('<', '>', '==')} 2])({other})",
            f"{other}.groupby({keys}).size(split_out={self._one(1, 3)}).to_frame('rows').reset_index()",
            f"d.groupby({keys}).size().to_frame('rows').reset_index()",
        )
        if how != "inner" and re.search("big|u64", f"{other} {self._columns()}"):
            raise ValueError("pandas would round these integers, and radix does not")
        if how == "leftsemi":
            other += f"[{keys}]"
        on = f"on={keys}"
        if self.draw.random() < 0.4:
            other += ".rename(columns=lambda name: name + '_r')"
            on = f"left_on={keys}, right_on={[f'{key}_r' for key in keys]}"
        return f"d = d.merge({other}, {on}, how={how!r}{self._one('', '', '', ', broadcast=True')})"

    def _grouped(self):
        one, keys = self._one, self._some(self._one(1, 1, 2, 3))
        options = one("", "", "", ", sort=True", ", sort=False") + one(
            "", "", ", dropna=False", ", dropna=True"
        )
        by = one(keys, keys, repr(keys[0]), f"d[{keys[0]!r}]")
        if self.draw.random() < 0.05:
            by = one(f"{self._test(0)}.rename('key')", "'at'")
        groups, split = (
            f"d.groupby({by}{options})",
            one("", "", "split_out=3", "split_out=1", "split_out=2, split_every=2"),
        )
        sums = ("sum", "mean", "median", "var", "std", "count")
        name = one(*sums, "sum", "min", "max", "nunique")
        values = self._some(2, "iufb" if name in sums[:-1] else "", name in sums[:-1], keys)
        others = self._some(1, but=keys)[0]
        return one(
            lambda: f"{groups}[{values[0]!r}].{name}({split})",
            lambda: f"{groups}[{values[0]!r}].{name}({split})",
            lambda: f"{groups}[{values}].{name}({split})",
            lambda: f"{groups}.size({split})",
            lambda: f"{groups}.agg({ {others: 'max', values[0]: name} }, {split})",
            lambda: f"{groups}.agg({ {values[0]: [name, 'size', 'min']} }, {split})",
            lambda: f"{groups}[{values[0]!r}].agg({[name, 'max']}, {split})",
            lambda: f"{groups}.agg(xa={(values[0], name)}, xb={(others, 'count')}, {split})",
        )()

    def _regrouped(self):
        grouped = self._grouped()
        frame = eval(grouped, self._names)
        if frame.ndim == 2 and frame.columns.nlevels > 1:
            raise ValueError
        self._count += 1
        if frame.ndim == 1:
            return f"d = {grouped}.to_frame('x{self._count}').reset_index()"
        return f"d = {grouped}.rename(columns=lambda name: 'x' + name).reset_index()"

    def _ranked(self):
        one, keys = self._one, self._some(self._one(1, 1, 2))
        order = f"ascending={one(True, False, [one(True, False) for _ in keys])}"
        count = one(1, 3, 10, 100)
        return one(
            f"d.sort_values({keys}, {order}).head({count}, compute=False)",
            f"d.repartition(npartitions=1).sort_values({keys}, {order}, na_position={one('first', 'last')!r}, ignore_index={one(True, False)})",
            f"d.{one('nlargest', 'nsmallest')}({count}, {keys})",
            f"d.repartition(npartitions=1).head({count}, compute=False)",
        )

    def _other(self):
        one = self._one
        split = one("", "split_out=1", "split_out=2", "ignore_index=True")
        return (
            "d = "
            + one(
                lambda: f"d.drop_duplicates({self._some(2)}, {split})",
                lambda: f"d[{self._some(3)}].drop_duplicates({split})",
                lambda: f"d.dropna({one('', f'subset={self._some(2)}', 'how=' + repr('all'))})",
                lambda: f"d.reset_index(drop={one(True, False)})",
                lambda: f"d.repartition(npartitions={one(1, 2, 3)})",
                lambda: f"d.fillna({ {self._some(1, 'iuf')[0]: 0} })",
                lambda: f"d.astype({ {self._some(1, 'iub')[0]: 'float64'} })",
                self._ranked,
            )()
        )

    def _ending(self):
        one = self._one
        summed = lambda most: self._some(most, "iufb", True)  # noqa: E731
        return (
            "r = "
            + one(
                *6 * [self._grouped],
                *2 * [self._ranked],
                lambda: "d",
                lambda: f"d[{self._some(3)}]",
                lambda: one(self._number, self._test, self._text)(),
                lambda: (
                    f"d[{summed(1)[0]!r}].{one('sum', 'mean')}(){one('', '', ' / 7', ' * d.k.count()')}"
                ),
                lambda: f"d[{summed(3)}].{one('sum', 'mean', 'min', 'max', 'count')}()",
                lambda: (
                    f"{self._column()}.{one('min', 'max', 'count', 'nunique')}(){one('', '', ' + 1')}"
                ),
                lambda: f"{one(self._column(), 'd')}.{one('size', 'shape[0]')}",
                lambda: (
                    f"{self._column()}.value_counts({one('', 'sort=True', 'split_out=1', 'dropna=False', 'split_out=2', 'sort=True, ascending=True')})"
                ),
                lambda: (
                    f"{self._column()}.{one('unique()', 'drop_duplicates()', 'nlargest(4)', 'nsmallest(30)', 'dropna()')}"
                ),
                lambda: f"{self._grouped()}.nlargest(3)",
            )()
        )

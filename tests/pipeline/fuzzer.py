"""Random pipelines, each built twice: lazily with djoin, and at once in pandas and plain Python."""

import operator
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import count

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

import djoin
from djoin.compat.fixes.scope import holds_djoin
from tests.support import HOWS, cut

NULLABLE = {"int64": "Int64", "int32": "Int32", "bool": "boolean"}
MOST_ROWS = 3000
THIRDS = pd.CategoricalDtype([2, 0, 1, 7])


def random_table(rng, length):
    def with_nulls(values, dtype):
        return pd.Series(values, dtype=dtype).mask(rng.random(length) < 0.15)

    span = int(rng.choice([4, 12, 40]))
    return pd.DataFrame(
        {
            "id": np.arange(length),
            "k": rng.integers(0, span, length),
            "n": with_nulls(rng.integers(0, span, length), "Int64"),
            "small": rng.integers(-3, 9, length).astype("int32"),
            "x": with_nulls(rng.integers(-8, 8, length) / 4, "float64"),
            "s": with_nulls(rng.choice(["ab", "Abc", "b", "c d", ""], length), "str"),
            "day": pd.Timestamp("2025-12-20") + pd.to_timedelta(np.arange(length) // 3, "D"),
            "seen": with_nulls(rng.integers(0, 800, length).astype("M8[D]"), "datetime64[us]"),
            "flag": rng.random(length) < 0.6,
        }
    ).astype({"day": "datetime64[us]"})


def stored_tables(folder, rng):
    """Tables of several sizes, each with the ways in which djoin can be given it."""
    tables = []
    for i, length in enumerate([0, 1, 5, 12, 12, 40, 40, 150]):
        frame, files = random_table(rng, length), folder / f"files{i}"
        files.mkdir()
        for part, rows in enumerate(np.array_split(np.arange(length), 1 + length // 40)):
            frame.iloc[rows].to_parquet(files / f"{part}.parquet", index=False, row_group_size=9)
        buckets = folder / f"buckets{i}"
        djoin.write(frame, buckets, on="k", partitioner=djoin.HashPartitioner(2), sort=i % 2 == 0)
        tables.append((frame, files, buckets))
    return tables


@dataclass
class Both:
    """A lazy frame, the rows that it must give, and the steps that made them."""

    lazy: object
    expected: object
    story: str

    def then(self, text, step):
        return Both(step(self.lazy), step(self.expected), f"{self.story}.{text}")


def plain(value):
    return None if pd.isna(value) else value


def one(frame):
    """The option by which Dask gives one partition."""
    return {} if isinstance(frame, pd.DataFrame) else {"split_out": 1}


def mapped(values, names):
    meta = {} if isinstance(values, pd.Series) else {"meta": (values.name, "str")}
    return values.map(names, **meta)


def as_day(days):
    to_datetime = pd.to_datetime if isinstance(days, pd.Series) else dd.to_datetime
    return to_datetime(days, unit="D").astype("datetime64[us]")


def taken(frame, rows, may_lack):
    if may_lack:
        frame = frame.astype({c: NULLABLE.get(str(t), t) for c, t in frame.dtypes.items()})
    return frame.reset_index(drop=True).reindex(rows).reset_index(drop=True)


def joined(left, right, left_on, right_on, how, nulls_equal, indicator):
    """Join by a dictionary. No two columns have one name, but for keys that the sides share."""
    left_keys, right_keys = (
        list(zip(*(map(plain, frame[label]) for label in labels), strict=True))
        for frame, labels in ((left, left_on), (right, right_on))
    )
    rows = defaultdict(list)
    for j, key in enumerate(right_keys):
        if nulls_equal or None not in key:
            rows[key].append(j)
    if how in ("semi", "anti"):
        return left[np.array([(key in rows) == (how == "semi") for key in left_keys], bool)]
    pairs = [(i, j) for i, key in enumerate(left_keys) for j in rows.get(key, ())]
    lone_left = [(i, -1) for i, key in enumerate(left_keys) if key not in rows]
    lone_right = [(-1, j) for j in sorted(set(range(len(right))) - {j for _, j in pairs})]
    keeps_left, keeps_right = how.startswith(("left", "outer")), how.startswith(("right", "outer"))
    pairs = pairs * ("anti" not in how) + lone_left * keeps_left + lone_right * keeps_right
    i, j = np.array(pairs, int).reshape(-1, 2).T
    shared = [label for label in left_on if label in right_on]
    result = pd.concat(
        [taken(left, i, keeps_right), taken(right.drop(columns=shared), j, keeps_left)], axis=1
    )
    for label in shared:
        both = pd.concat([left[label], right[label]], ignore_index=True)
        result[label] = both.iloc[np.where(i >= 0, i, len(left) + j)].array
    if indicator:
        codes = np.where(j < 0, 0, np.where(i < 0, 1, 2))
        result[indicator] = pd.Categorical.from_codes(codes, ["left_only", "right_only", "both"])
    return result


class Fuzzer:
    def __init__(self, seed, tables):
        self.rng, self.tables, self.names, self.made = (
            np.random.default_rng(seed),
            tables,
            count(),
            [],
        )

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, share):
        return self.rng.random() < share

    def columns(self, both, kinds):
        """The labels of one or more kinds: i for integers, f, b, M for times, or s for text."""
        return [
            label
            for label, dtype in both.expected.dtypes.items()
            if ("s" if dtype == "str" else dtype.kind) in kinds
        ]

    def renamed(self, both):
        number = next(self.names)
        labels = {label: f"{label}_{number}" for label in both.expected.columns}
        return both.then(f"rename(_{number})", lambda f: f.rename(columns=labels))

    def table(self):
        number = self.rng.integers(len(self.tables))
        frame, files, buckets = self.tables[number]
        form = self.pick(["files"] * 5 + ["buckets"] * 2 + ["pandas", "uneven", "persisted"])
        if form in ("files", "buckets"):
            lazy = djoin.read(files if form == "files" else buckets)
            # A file can't say that a column of integers was allowed to hold nulls.
            frame = frame.astype({"n": lazy.dtypes["n"]})
        else:
            lazy = cut(frame, 3, self.rng)
            if form == "pandas":
                lazy = dd.from_pandas(frame, npartitions=2)
            lazy = lazy.persist() if form == "persisted" else lazy
        return self.renamed(Both(lazy, frame, f"{form}{number}"))

    def pipeline(self, joins):
        if not joins:
            both = self.table()
        elif self.made and self.chance(0.1):  # A frame that is used twice, as in a self-join.
            both = self.renamed(self.pick(self.made))
        else:
            on_right = self.pick([0, 0, 0, joins - 1, self.rng.integers(joins)])
            both = self.join(self.pipeline(joins - 1 - on_right), self.pipeline(on_right))
        for _ in range(self.pick([0, 0, 1, 1, 2, 3])):
            step = self.pick([self.filter] * 6 + [self.assign] * 3 + [self.select, self.opaque])
            both = step(both)
        while self.chance(0.25):
            both = self.pick([partial(self.aggregate, as_input=True)] * 4 + self.query_steps)(both)
        self.made.append(both)
        return both

    def join(self, left, right):
        kinds = ["i", *self.pick([[], [], [], [], ["i"], ["s"], ["b"]])]
        kinds = ["s"] if self.chance(0.08) else kinds
        keys = [
            (self.pick(ours), self.pick(theirs))
            for kind in kinds
            if (ours := self.columns(left, kind)) and (theirs := self.columns(right, kind))
        ]
        left_on, right_on = [a for a, _ in keys], [b for _, b in keys]
        if not keys or len({*left_on, *right_on}) < 2 * len(keys):
            return left
        (a, b), *_ = keys
        if left.expected[a].dtype == right.expected[b].dtype and self.chance(0.3):
            right = right.then(f"rename({b}={a})", lambda f: f.rename(columns={b: a}))
            right_on[0] = a
        return self.joined_on(left, right, left_on, right_on)

    def joined_on(self, left, right, left_on, right_on):
        how = self.pick(["inner"] * 9 + ["left", *HOWS, "left_anti", "right_anti"])
        nulls_equal = self.chance(0.08)
        indicator = how not in ("semi", "anti") and self.chance(0.05) and f"from_{next(self.names)}"
        pins = [{"strategy": "shuffle"}, {"broadcast": "left"}, {"broadcast": "right"}]
        options = self.pick([{}] * 20 + [*pins, {"npartitions": 3}])
        if not right.expected.duplicated(right_on).any() and self.chance(0.1):
            options = {"validate": "m:1"}
        expected = joined(
            left.expected, right.expected, left_on, right_on, how, nulls_equal, indicator
        )
        if len(expected) > MOST_ROWS:
            return left
        options = {"left_on": left_on, "right_on": right_on, "how": how, **options}
        options |= {"nulls_equal": True} if nulls_equal else {}
        options |= {"indicator": indicator} if indicator else {}
        story = f"join(\n{left.story},\n{right.story},\n{options})"
        return Both(djoin.join(left.lazy, right.lazy, **options), expected, story)

    def predicate(self, both, depth=0):
        if depth < 2 and self.chance(0.3):
            (p, first), (q, second) = (self.predicate(both, depth + 1) for _ in range(2))
            name, op = self.pick([("&", operator.and_), ("|", operator.or_), ("|", operator.or_)])
            return f"({p} {name} {q})", lambda f: op(first(f), second(f))
        c = self.pick(list(both.expected.columns))
        dtype, v = both.expected[c].dtype, int(self.rng.integers(0, 10))
        tests = {"notna": lambda f: f[c].notnull(), "isna": lambda f: f[c].isna()}
        tests = tests if self.chance(0.3) else {"notna": tests["notna"]}
        if dtype == THIRDS:
            tests |= {"!= 1": lambda f: f[c] != 1}
        elif dtype == "category":
            tests |= {"!= both": lambda f: f[c] != "both", "== both": lambda f: f[c] == "both"}
        elif dtype == "str":
            tests |= {
                "!= b": lambda f: f[c] != "b",
                "< c": lambda f: f[c] < "c",
                "isin": lambda f: f[c].isin(["ab", "b", ""]),
                "contains": lambda f: f[c].str.contains("b"),
                "not startswith": lambda f: ~f[c].str.lower().str.startswith("a"),
                "len": lambda f: f[c].str.len() < 3,
            }
        elif dtype.kind == "M":
            tests |= {
                ">= day": lambda f: f[c] >= "2025-12-22",
                "< day": lambda f: f[c] < pd.Timestamp("2026-01-10"),
                "month": lambda f: f[c].dt.month != 1,
            }
        elif dtype.kind == "b":
            tests |= {"true": lambda f: f[c], "false": lambda f: ~f[c]}
        else:
            other = self.pick(self.columns(both, "if"))
            tests |= {
                f"> {v - 3}": lambda f: f[c] > v - 3,
                f"<= {3 * v}": lambda f: f[c] <= 3 * v,
                f"!= {v}": lambda f: f[c] != v,
                f"between {v}": lambda f: f[c].between(v - 5, 4 * v),
                "isin": lambda f: f[c].isin([0, 1, 2, 3, 7, v]),
                "% 3": lambda f: f[c] % 3 != 1,
                f">= {other}": lambda f: f[c] + 2 >= f[other],
            }
            if both.expected[other].notna().any() and self.chance(0.5):
                tests[f"<= max({other})"] = lambda f: f[c] + 1 <= f[other].max()
            if self.is_djoins(both) and both.expected[other].dtype == dtype:
                tests[f"in {other}"] = lambda f: f[c].isin(
                    f[other].dropna().drop_duplicates(**one(f))
                )
        name = self.pick(list(tests))
        return f"{c} {name}", tests[name]

    def filter(self, both):
        text, mask = self.predicate(both)
        return both.then(f"[{text}]", lambda f: f[mask(f)])

    def assign(self, both):
        values = {"1": lambda f: 1}
        if numbers := self.columns(both, "if"):
            a, b = self.pick(numbers), self.pick(numbers)
            values |= {
                a: lambda f: f[a],
                f"{a} * (1 - {b})": lambda f: f[a] * (1 - f[b]),
                f"{a} // 2": lambda f: f[a] // 2,
                f"{a} / 4": lambda f: f[a] / 4,
                f"{a} > {b}": lambda f: f[a] > f[b],
                f"{a}.fillna": lambda f: f[a].fillna(0),
                f"{a}.where({b})": lambda f: f[a].where(f[b].notnull(), 5),
            }
        if texts := self.columns(both, "s"):
            s = self.pick(texts)
            values |= {f"{s}.upper": lambda f: f[s].str.upper(), f"{s}[:1]": lambda f: f[s].str[:1]}
        for day in self.columns(both, "M")[:1]:
            if both.expected[day].notna().all():
                values[f"{day}.year"] = lambda f, day=day: f[day].dt.year
            else:  # The dtype now depends on the rows, so a join raises unless it is told.
                values[f"{day}.year.astype"] = lambda f, day=day: f[day].dt.year.astype(float)
        name = self.pick(list(values))
        label = (
            self.pick(list(both.expected.columns)) if self.chance(0.2) else f"v{next(self.names)}"
        )
        return both.then(f"assign({label}={name})", lambda f: f.assign(**{label: values[name](f)}))

    def select(self, both):
        labels = [str(x) for x in self.rng.permutation(both.expected.columns)]
        labels = labels[: max(1, len(labels) * 2 // 3)]
        return both.then(str(labels), lambda f: f[labels])

    def opaque(self, both):
        """A step that no pipeline takes over."""
        if self.chance(0.2):
            return Both(dask.persist(both.lazy)[0], both.expected, both.story + ".persisted()")
        copied = both.lazy.map_partitions(pd.DataFrame.copy)
        return Both(copied, both.expected, both.story + ".copy()")

    def some(self, labels, most):
        """Up to so many different labels, and at least one if there is any."""
        return list(dict.fromkeys(self.pick(labels) for _ in labels[: self.rng.integers(most) + 1]))

    def is_djoins(self, both):
        """Whether djoin plans a sort of the frame. Dask's own gives other rows than pandas'."""
        return holds_djoin(both.lazy.expr)

    @property
    def query_steps(self):
        return [
            *(self.distinct, self.concat, self.concat, self.sort, self.top, self.largest),
            *(self.by_text, self.dropna, self.convert, self.relabel, self.counts, self.joined_back),
        ]

    def in_order(self, both):
        """The frame sorted by every column, so that the order of its rows is beyond doubt."""
        labels = [str(x) for x in self.rng.permutation(both.expected.columns)]
        options = {
            "ascending": [bool(self.chance(0.5)) for _ in labels],
            "na_position": self.pick(["first", "last"]),
        }
        return both.then(f"sort({labels}, {options})", lambda f: f.sort_values(labels, **options))

    def sort(self, both):
        keys = self.some(list(both.expected.columns), 2)
        if not self.is_djoins(both):
            return both
        return both.then(f"sort({keys})", lambda f: f.sort_values(keys))

    def top(self, both):
        if not self.is_djoins(both):
            return both
        both, count, end = self.in_order(both), self.pick([0, 3, 30]), self.pick(["head", "tail"])
        lazy, expected = getattr(both.lazy, end), getattr(both.expected, end)
        return Both(lazy(count, compute=False), expected(count), f"{both.story}.{end}({count})")

    def largest(self, both):
        whole = [x for x in self.columns(both, "if") if both.expected[x].notna().all()]
        labels, method = self.some(whole, 3), self.pick(["nlargest", "nsmallest"])
        if not labels:
            return both
        return both.then(f"{method}({labels})", lambda f: getattr(f[labels], method)(7, labels))

    def distinct(self, both):
        keys, keep = self.some(list(both.expected.columns), 3), self.pick(["first", "last"])
        if self.chance(0.4) and self.is_djoins(both):
            text = f"drop_duplicates({keys}, {keep})"
            return self.in_order(both).then(text, lambda f: f.drop_duplicates(keys, keep=keep))
        if len(keys) == 1 and self.chance(0.5):
            return both.then(f"{keys}.distinct", lambda f: f[keys[0]].drop_duplicates().to_frame())
        return both.then(f"{keys}.drop_duplicates()", lambda f: f[keys].drop_duplicates())

    def concat(self, both):
        """The frame above a filtered copy of itself, or above another with some of its dtypes."""
        if self.chance(0.5):
            other = self.filter(both)
        else:
            other, labels = self.pipeline(self.pick([0, 0, 1])), {}
            for label, dtype in other.expected.dtypes.items():
                alike = [x for x, own in both.expected.dtypes.items() if own == dtype]
                if free := [x for x in alike if x not in labels.values()]:
                    labels[label] = self.pick(free)
            if not labels:
                return both
            other = other.then(f"as({labels})", lambda f: f[list(labels)].rename(columns=labels))
            lacking = [x for x in self.columns(both, "fsM") if self.chance(0.3)]
            kept = list(dict.fromkeys([*labels.values(), *lacking]))
            both = both.then(str(kept), lambda f: f[kept])
        ignore_index = bool(self.chance(0.5))
        return Both(
            dd.concat([both.lazy, other.lazy], ignore_index=ignore_index),
            pd.concat([both.expected, other.expected], ignore_index=True),
            f"concat(\n{both.story},\n{other.story},\n{ignore_index=})",
        )

    def by_text(self, both):
        if not (numbers := [x for x in self.columns(both, "if") if both.expected[x].notna().all()]):
            return both
        a, b, label = self.pick(numbers), self.pick(numbers), f"e{next(self.names)}"
        if self.chance(0.3):
            text = f"{label} = {a} * 2 + {b}"
            return both.then(f"eval({text})", lambda f: f.eval(text))
        text = self.pick(
            [f"{a} > 2", f"1 <= {a} < 9 or {b} == 0", f"{a} not in [1, 2] and {b} < 30"]
        )
        return both.then(f"query({text})", lambda f: f.query(text))

    def dropna(self, both):
        if self.chance(0.3):
            text, mask = self.predicate(both)
            return both.then(f"loc[{text}]", lambda f: f.loc[mask(f).fillna(False)])
        options = {"subset": self.some(list(both.expected.columns), 3)}
        options = self.pick([options, options, options | {"how": "all"}, {}])
        return both.then(f"dropna({options})", lambda f: f.dropna(**options))

    def convert(self, both):
        values = {}
        if integers := self.columns(both, "i"):
            i = self.pick(integers)
            some = both.expected[i].dropna().iloc[::2]
            names = {0: "zero", 1: "one", 3: "three"}
            values |= {
                f"{i}.astype(Int64)": lambda f: f[i].astype("Int64"),
                f"{i}.astype(Float64)": lambda f: f[i].astype("Float64"),
                f"{i}.isin(some)": lambda f: f[i].isin(some),
                f"{i}.category": lambda f: (f[i].fillna(0) % 3).astype("int64").astype(THIRDS),
            }
            if both.expected[i].isin(list(names)).any():  # Otherwise pandas gives objects.
                values[f"{i}.map"] = lambda f: mapped(f[i], names)
        if floats := self.columns(both, "f"):
            x = self.pick(floats)
            values[f"{x}.round"] = lambda f: (f[x] + 0.1).round()
        if self.is_djoins(both) and (flags := self.columns(both, "b")):
            b = self.pick(flags)
            values["to_datetime"] = lambda f: as_day(f[b].fillna(False).astype("int64"))
        if not values:
            return both
        name, label = self.pick(list(values)), f"c{next(self.names)}"
        return both.then(f"assign({label}={name})", lambda f: f.assign(**{label: values[name](f)}))

    def relabel(self, both):
        labels = [f"r{next(self.names)}" for _ in both.expected.columns]

        def step(frame):
            frame = frame.reset_index(drop=True)
            frame.columns = labels
            return frame

        return both.then(f"columns={labels}", step)

    def counts(self, both):
        if not (labels := self.columns(both, "isbM")):
            return both
        c, label, dropna = self.pick(labels), f"n{next(self.names)}", bool(self.chance(0.5))
        return both.then(
            f"{c}.value_counts({dropna=})",
            lambda f: f[c].value_counts(dropna=dropna).rename(label).to_frame().reset_index(),
        )

    def joined_back(self, both):
        """The frame beside its own totals."""
        return self.join(both, self.renamed(self.aggregate(both, as_input=True)))

    def aggregate(self, both, as_input=False):
        candidates = self.columns(both, "isbM")
        if self.is_djoins(both):
            candidates += [x for x, dtype in both.expected.dtypes.items() if dtype == "category"]
        keys = self.some(candidates, 3)
        others = [label for label in both.expected.columns if label not in keys]
        numbers = [label for label in self.columns(both, "if") if label in others]
        if not (keys and numbers):
            return both
        functions = {"sum": numbers, "count": numbers, "mean": numbers, "min": numbers}
        if self.is_djoins(both):  # Dask's own go wrong.
            ordered = [x for x in self.columns(both, "ifsbM") if x in others]
            functions |= {"var": numbers, "std": numbers, "max": ordered, "count": others}
            functions |= {"first": ordered, "last": ordered} if self.chance(0.3) else {}
        f, g, number = self.pick(list(functions)), self.pick([*functions, "size"]), next(self.names)
        a, b = self.pick(functions[f]), self.pick(functions.get(g, numbers))
        both = self.in_order(both) if {f, g} & {"first", "last"} else both
        p, q = f"p{number}", f"q{number}"
        named = {p: (a, f)} | ({q: (b, g)} if (a, f) != (b, g) else {})
        totals = {
            "agg": lambda groups: groups.agg(**named),
            "one": lambda groups: getattr(groups[a], f)().rename(p),
            "size": lambda groups: groups.size().rename(p),
        }
        if self.is_djoins(both):
            totals["nunique"] = lambda groups: groups[b].nunique().rename(p)
        name = self.pick(["agg", *totals])
        options = {"dropna": bool(self.chance(0.7))} | ({"sort": True} if self.chance(0.1) else {})
        text = f"groupby({keys}, {options}).{name}({named})"
        both = both.then(text, lambda frame: totals[name](frame.groupby(keys, **options)))
        if not as_input:
            return both
        both = both.then("reset_index()", lambda frame: frame.reset_index())
        # Later steps compare these exactly, and their last digits follow the order of the rows.
        inexact = [x for x, (_, own) in named.items() if own in ("mean", "var", "std")]
        for x in set(inexact) & set(self.columns(both, "f")):
            both = both.then(f"round({x})", lambda f, x=x: f.assign(**{x: (f[x] + 0.0123).round()}))
        return both

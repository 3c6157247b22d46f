"""Random tables, random conditions on them, and their results by exact arithmetic in Python.

The oracle holds a number as a ``Fraction`` or a ``float``, and a time or a duration in seconds.
"""

import datetime as dt
import math
import operator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import djoin

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
TESTS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
MONEY = ["0", "0.1", "0.2", "0.3", "0.7", "4.35", "-4.35", "5.02", "5.03", "3", "5", "2.5"]
LITERALS = [*MONEY, "1", "2", "7", "0.01", str(2**53), str(2**53 + 1), f"{2**53}.0", str(2**63)]
LENGTHS = {"'5min'": 300, "'1h'": 3600, "'3D'": 259_200, "'500ms'": Fraction(1, 2), "'0s'": 0}
DAYS = [dt.date(2026, 3, 28) + dt.timedelta(n) for n in (0, 1, 3, 4, 211)]
INSTANTS = [
    dt.datetime(2026, 3, 28, 23, tzinfo=dt.UTC) + dt.timedelta(seconds=n)
    for n in (0, 0.5, 300, 3600, 7200, 7500, 255_600, 259_200, 262_800)
]


def _integers(name):
    limits = np.iinfo(name)
    near = [0, 1, 2, 3, 5, -1, -3, 100, 3 * 10**9, 4 * 10**9, 2**53, 2**53 + 1]
    fitting = [x for x in near if limits.min <= x <= limits.max]
    return pa.from_numpy_dtype(name), [*fitting, limits.min, limits.max]


def _decimals(precision, scale):
    largest = Decimal(f"{'9' * precision}e-{scale}")
    fitting = [x for x in map(Decimal, MONEY) if abs(x) < largest and -x.as_tuple()[2] <= scale]
    type_ = pa.decimal128 if precision <= 38 else pa.decimal256
    return type_(precision, scale), [*fitting, *fitting, largest, largest.copy_negate()]


FLOATS = [*map(float, MONEY), 0.1 + 0.2, 1 / 3, 2.0**53, 2.0**63]
POOLS = {
    **{f"{u}int{bits}": _integers(f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)},
    "float32": (pa.float32(), FLOATS),
    "float64": (pa.float64(), FLOATS),
    **{
        f"d{p}_{s}": _decimals(p, s)
        for p, s in ((3, 3), (9, 2), (18, 0), (38, 2), (38, 30), (60, 9))
    },
    "day": (pa.date32(), DAYS),
    "naive": (pa.timestamp("ms"), [x.replace(tzinfo=None) for x in INSTANTS]),
    "oslo": (pa.timestamp("us", "Europe/Oslo"), INSTANTS),
    "tokyo": (pa.timestamp("ns", "Asia/Tokyo"), INSTANTS),
}
TIMES = ("day", "naive", "oslo", "tokyo")
NUMBERS = [name for name in POOLS if name not in TIMES]


def random_table(rng, length, suffix):
    """A table with a key, the rows' numbers, and a column of each type."""
    columns = {"k": pa.array(rng.integers(0, 2, length)), f"row{suffix}": pa.array(range(length))}
    for name, (type_, pool) in POOLS.items():
        values = [pool[i] for i in rng.integers(0, len(pool), length)]
        nulls = rng.random(length) < rng.choice([0, 0.15])
        columns[name + suffix] = pa.array(values, type_, mask=nulls)
    return pa.table(columns)


def stored(table, form, path):
    """The table as an input of that form. A CSV file's times are left for djoin to find."""
    if form == "frame":
        return table
    if form == "parquet":
        pq.write_table(table, path, row_group_size=4)
        return djoin.read(path, format="parquet")

    def text(value):
        if isinstance(value, dt.date):
            return value.isoformat()
        return "" if value is None else f"{value:f}" if isinstance(value, Decimal) else repr(value)

    rows = [",".join(map(text, row.values())) for row in table.to_pylist()]
    path.write_text("\n".join([",".join(table.column_names), *rows, ""]))
    numbers = [x for x in table.schema if not pa.types.is_temporal(x.type)]
    return djoin.read(path, format="csv", dtype={x.name: pd.ArrowDtype(x.type) for x in numbers})


@dataclass(frozen=True)
class Number:
    value: Fraction | float
    is_decimal: bool = False
    is_narrow: bool = False  # A float32.
    is_whole: bool = False  # By its type.

    @property
    def printed(self):
        if isinstance(self.value, Fraction) or self.value.is_integer():
            return Fraction(self.value)
        return Fraction(str(np.float32(self.value) if self.is_narrow else self.value))

    def beside(self, other):
        """A float as it counts beside an exact number."""
        return self.value if other.is_whole and not other.is_decimal else float(self.printed)


class Inexact(ArithmeticError):
    """An integer that no float holds meets a float, which must raise."""


def number_in(row, name):
    value = row[name]
    if value is None:
        return None
    if isinstance(value, float):
        return Number(value, is_narrow=name.startswith("float32"))
    return Number(Fraction(value), isinstance(value, Decimal), is_whole=isinstance(value, int))


def number_of(text):
    return Number(Fraction(text), is_whole=Fraction(text).denominator == 1)


def compared(symbol, a, b):
    if a is None or b is None:
        return None
    if isinstance(a.value, float) == isinstance(b.value, float):
        return TESTS[symbol](a.value, b.value)
    if a.is_decimal or b.is_decimal:
        return TESTS[symbol](a.printed, b.printed)
    exact, inexact = (a, b) if isinstance(b.value, float) else (b, a)
    other = inexact.beside(exact)
    own = exact.value if other.is_integer() else float(exact.value)
    return TESTS[symbol](*((own, other) if exact is a else (other, own)))


def calculated(symbol, a, b):
    if a is None or b is None or (symbol in ("/", "//", "%") and b.value == 0):
        return None
    func, is_decimal = ARITHMETIC[symbol], a.is_decimal or b.is_decimal
    if is_decimal or not any(isinstance(x.value, float) for x in (a, b)):
        is_whole = symbol == "//" or (a.is_whole and b.is_whole and symbol != "/")
        return Number(Fraction(func(a.printed, b.printed)), is_decimal, is_whole=is_whole)
    values = []
    for x, other in ((a, b), (b, a)):
        if isinstance(x.value, float):
            values.append(x.value if isinstance(other.value, float) else x.beside(other))
        elif abs(x.value) >= 2**53 and float(x.value) != x.value:
            raise Inexact
        else:
            values.append(float(x.value))
    return Number(func(*values))


def _pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def random_number(rng, depth):
    """The text of a random numeric term, and the function that gives its value for a row."""
    if depth and rng.random() < 0.7:
        (first, f), (second, g) = random_number(rng, depth - 1), random_number(rng, depth - 1)
        if (symbol := _pick(rng, [*ARITHMETIC, "-", "+", "abs"])) != "abs":
            return f"({first} {symbol} {second})", lambda row: calculated(symbol, f(row), g(row))
        return f"abs({first})", lambda row: (x := f(row)) and replace_value(x, abs(x.value))
    if rng.random() < 0.25:
        text = _pick(rng, LITERALS)
        return text, lambda row: number_of(text)
    name = _pick(rng, NUMBERS) + _pick(rng, ("_l", "_r"))
    return name, lambda row: number_in(row, name)


def replace_value(number, value):
    return Number(value, number.is_decimal, number.is_narrow, number.is_whole)


def seconds(value, zone=dt.UTC):
    """A time's seconds since 1970. A date or a naive time is in that zone."""
    if not isinstance(value, dt.datetime):
        value = dt.datetime.combine(value, dt.time())
    value = pd.Timestamp(value).to_pydatetime()
    value = value if value.tzinfo else value.replace(tzinfo=zone)
    return Fraction((value.astimezone(dt.UTC) - EPOCH) // dt.timedelta(microseconds=1), 10**6)


def random_test_of_times(rng, zones_are_known):
    kinds = _pick(rng, [("day", "naive"), ("oslo", "tokyo"), ("day", "oslo"), ("day",), ("oslo",)])
    first, second = _pick(rng, kinds) + "_l", _pick(rng, kinds) + "_r"
    length, symbol = _pick(rng, LENGTHS), _pick(rng, TESTS)
    has_oslo = zones_are_known and "oslo" in first + second
    zone = ZoneInfo("Europe/Oslo") if has_oslo else dt.UTC
    text, test = _pick(
        rng,
        [
            (f"{first} {symbol} {second}", TESTS[symbol]),
            (
                f"{first} - {second} {symbol} {length}",
                lambda a, b: TESTS[symbol](a - b, LENGTHS[length]),
            ),
            (
                f"abs({first} - {second}) {symbol} {length}",
                lambda a, b: TESTS[symbol](abs(a - b), LENGTHS[length]),
            ),
            *[
                (
                    f"{first} {symbol} {second} + {length}",
                    lambda a, b: TESTS[symbol](a, b + LENGTHS[length]),
                )
            ]
            * (not (second == "day_r" and has_oslo)),  # That sum is on the wall clock.
        ],
    )

    def value(row):
        a, b = row[first], row[second]
        return None if a is None or b is None else test(seconds(a, zone), seconds(b, zone))

    return text, value


def random_condition(rng, zones_are_known, depth=1):
    """The text of a random condition, and the function that gives its truth for a row."""
    if depth and rng.random() < 0.3:
        (first, f), (second, g) = (random_condition(rng, zones_are_known, 0) for _ in range(2))

        def value(row):  # not (f or g), in SQL's logic.
            found = f(row), g(row)
            return False if True in found else None if None in found else True

        return f"not ({first} or {second})", value
    if rng.random() < 0.25:
        return random_test_of_times(rng, zones_are_known)
    (first, f), symbol = random_number(rng, 2), _pick(rng, TESTS)
    if rng.random() < 0.15 and any(map(str.isalpha, first)):
        listed = [_pick(rng, LITERALS) for _ in range(4)]

        def is_listed(row):
            found = [compared("==", f(row), number_of(x)) for x in listed]
            return None if None in found else any(found)

        return f"{first} in [{', '.join(listed)}]", is_listed
    second, g = random_number(rng, 1)
    return f"{first} {symbol} {second}", lambda row: compared(symbol, f(row), g(row))


def random_filter(rng):
    """A description of a random comparison, its mask for a frame, and its truth for a row."""
    names = [
        x for x in NUMBERS if x != "float32"
    ]  # Beside a float literal, that is pandas' affair.
    name, symbol = _pick(rng, names) + _pick(rng, ("_l", "_r")), _pick(rng, list(TESTS)[:-1])
    if rng.random() < 0.15:
        first, second = _pick(
            rng, [("oslo_l", "tokyo_r"), ("day_l", "day_r"), ("naive_l", "naive_r")]
        )
        return (
            f"{first} {symbol} {second}",
            lambda frame: TESTS[symbol](frame[first], frame[second]),
            lambda row: row[first] and row[second] and TESTS[symbol](row[first], row[second]),
        )
    if rng.random() < 0.35:
        other = _pick(rng, NUMBERS) + _pick(rng, ("_l", "_r"))
        return (
            f"{name} {symbol} {other}",
            lambda frame: TESTS[symbol](frame[name], frame[other]),
            lambda row: compared(symbol, number_in(row, name), number_in(row, other)),
        )
    texts = sorted((_pick(rng, LITERALS[:-1]) for _ in range(2)), key=float)
    convert = _pick(rng, [float, float, Decimal, lambda x: math.floor(Decimal(x))])
    values = list(map(convert, texts))

    def test(row, symbol, i):
        return compared(symbol, number_in(row, name), number_in({"x": values[i]}, "x"))

    return _pick(
        rng,
        [
            (
                f"{name} {symbol} {values[0]!r}",
                lambda frame: TESTS[symbol](frame[name], values[0]),
                lambda row: test(row, symbol, 0),
            ),
            (
                f"{name} between {values}",
                lambda frame: frame[name].between(*values),
                lambda row: test(row, ">=", 0) and test(row, "<=", 1),
            ),
            (
                f"{name} in {values}",
                lambda frame: frame[name].isin(values),
                lambda row: test(row, "==", 0) or test(row, "==", 1),
            ),
        ],
    )

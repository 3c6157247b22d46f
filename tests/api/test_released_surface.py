"""Everything public in release 0.1.0 keeps working.

The tables here describe that release, so a later one may add to them but not change them. This
file passes against the release itself, and must not use a name that the release lacks.

The rest of the surface is pinned elsewhere: the stored datasets in storage/test_datasets.py, the
columns of ``run.tasks`` and the counters' values in observe/test_counters.py, and the dashboard's
route in observe/test_pages.py.
"""

import inspect
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path
from urllib.request import urlopen

import click
import dask
import dask.bag as db
import dask.dataframe as dd
import pandas as pd
import pytest
from pandas.errors import MergeError
from prometheus_client.parser import text_string_to_metric_families

import djoin
import djoin.cli

FRAME = pd.DataFrame({"k": [1, 2], "end": [2, 3]})

SIGNATURES = {
    "join": "left, right, on=None, *, how='inner', left_on=None, right_on=None, left_index=False,"
    " right_index=False, suffixes=('_x', '_y'), indicator=False, validate=None, nulls_equal=False,"
    " strategy='auto', partitioner=None, broadcast=None, npartitions=None, name=None",
    "join_asof": "left, right, on=None, *, left_on=None, right_on=None, by=None, left_by=None,"
    " right_by=None, direction='backward', tolerance=None, allow_exact_matches=True,"
    " suffixes=('_x', '_y'), strategy='auto', name=None",
    "join_between": "left, right, on, start, end, *, by=None, left_by=None, right_by=None,"
    " closed='left', how='inner', suffixes=('_x', '_y'), strategy='auto', name=None",
    "explain": "result",
    "diagnose": "left, right, on=None, *, left_on=None, right_on=None",
    "partition": "data, on, partitioner, *, sort=False",
    "sort": "data, by, *, ascending=True, compare=None, npartitions=None",
    "group": "bag, on, *, sort_by=None, compare=None, partitioner=None",
    "cogroup": "bags, on, *, partitioner=None",
    "read": "path, *, format=None, columns=None, sep=None, encoding=None, header='infer',"
    " names=None, decimal=None, dtype=None, storage_options=None",
    "write": "frame, path, *, on=None, partitioner=None, sort=False, overwrite=False,"
    " append=False, storage_options=None",
    "track": "",
    "increment": "group, name=None, amount=1",
    "dask_setup": "scheduler",
    "HashPartitioner": "n",
    "RangePartitioner": "boundaries",
    "CustomPartitioner": "func, n",
    "Plan": "strategy",
    "Run": "",
    "Diagnosis": "output_rows, cardinality, left, right, heaviest, hints",
}

ERRORS = {
    "DJoinError": [Exception],
    "InputError": [ValueError],
    "KeyTypeError": [TypeError, ValueError],
    "LayoutError": [ValueError],
    "LimitError": [MemoryError],
    "PlanError": [ValueError],
    "ValidationError": [MergeError],
}

HOWS = "inner left right outer full semi leftsemi anti cross"
STRATEGIES = "auto shuffle broadcast aligned merge"
DIRECTIONS = "backward forward nearest"
ENDS = "left right both neither"
FORMATS = "parquet csv tsv jsonl"
# Each word of validate=, and the sides whose keys it says are unique.
VALIDATE = {
    **dict.fromkeys(["1:1", "one_to_one"], ("left", "right")),
    **dict.fromkeys(["1:m", "one_to_many"], ("left",)),
    **dict.fromkeys(["m:1", "many_to_one"], ("right",)),
    **dict.fromkeys(["m:m", "many_to_many"], ()),
}
WORDS = {
    ("join", "how"): HOWS,
    ("join", "strategy"): STRATEGIES,
    ("join", "broadcast"): "left right",
    ("join_asof", "direction"): DIRECTIONS,
    ("join_asof", "strategy"): "auto shuffle broadcast merge",
    ("join_between", "closed"): ENDS,
    ("join_between", "how"): "inner left semi anti",
    ("join_between", "strategy"): "auto shuffle broadcast",
}

SETTINGS = {
    "partition-size": "128 MiB",
    "broadcast-fraction": 0.15,
    "output-limit": None,
    "exchange": "auto",
    "max-fan": 32,
    "local-cluster-above": "2 GiB",
}

COUNTERS = (
    "left_rows right_rows output_rows left_matched left_unmatched right_matched right_unmatched"
    " left_null_keys right_null_keys shuffled_rows shuffled_bytes broadcast_bytes spilled_bytes"
    " filtered_rows skipped_files hot_keys"
)
STAGES = {
    ("frame", "shuffle"): "sample-left sample-right route split-left split-right join",
    ("frame", "broadcast"): "read build join",
    ("frame", "aligned"): "join",
    ("frame", "merge"): "join",
    ("bag", "shuffle"): "sample-left sample-right route split-left split-right join",
    ("bag", "broadcast"): "read join",
    ("bag", "aligned"): "join",
    ("bag", "merge"): "join",
    ("asof", "shuffle"): "sample-left sample-right split-left split-right join",
    ("asof", "broadcast"): "read build join",
    ("asof", "merge"): "window join",
}

# A flag is followed by "=" for each value that it takes, and by "*" if it may be repeated.
KEY_FLAGS = "--on=* --left-on=* --right-on=*"
READ_FLAGS = "--format= --columns=* --sep= --encoding= --header= --names=* --decimal= --dtype=*"
RUN_FLAGS = "--scheduler= --scheduler-file= --counters="
COMMANDS = {  # The number of required arguments, and the flags.
    "join": (
        2,
        f"{KEY_FLAGS} {READ_FLAGS} {RUN_FLAGS} --how= --strategy= --validate= --asof= --tolerance="
        " --no-exact --between== --closed= --by=* --left-by=* --right-by=* -o= --output="
        " --overwrite --spreadsheet --explain",
    ),
    "diagnose": (2, f"{KEY_FLAGS} {READ_FLAGS} {RUN_FLAGS}"),
    "write": (2, f"{READ_FLAGS} {RUN_FLAGS} --on=* --buckets= --sort --overwrite --append"),
    "submit": (1, f"{RUN_FLAGS} --py-files=*"),
}
FLAG_WORDS = {
    "--how": HOWS,
    "--strategy": STRATEGIES,
    "--validate": " ".join(VALIDATE),
    "--asof": DIRECTIONS,
    "--closed": ENDS,
    "--format": FORMATS,
}


def test_names():
    assert {*SIGNATURES, *ERRORS} - {"dask_setup"} <= set(djoin.__all__)
    assert isinstance(djoin.__version__, str)


def public_parameters(function):
    found = inspect.signature(function).parameters.values()
    return [x.replace(annotation=x.empty) for x in found if not x.name.startswith("_")]


@pytest.mark.parametrize("name", SIGNATURES)
def test_parameters(name):
    """A later release may only add parameters that have defaults, and shift no position."""
    released = public_parameters(eval(f"lambda {SIGNATURES[name]}: None"))
    current = public_parameters(getattr(djoin, name))
    positional = [x for x in released if x.kind != x.KEYWORD_ONLY]
    assert current[: len(positional)] == positional
    assert [x for x in released if x not in current] == []
    assert [x for x in current if x not in released and x.default is x.empty] == []


@pytest.mark.parametrize("name", ERRORS)
def test_base_classes_of_errors(name):
    assert {djoin.DJoinError, *ERRORS[name]} <= set(getattr(djoin, name).__mro__)


def test_a_missing_file_or_column_is_also_a_built_in_error(tmp_path):
    for right, built_in in [(tmp_path / "no.csv", FileNotFoundError), (FRAME[["end"]], KeyError)]:
        with pytest.raises(djoin.InputError) as caught:
            djoin.join(FRAME, right, "k")
        assert isinstance(caught.value, built_in)


def test_attributes(tmp_path):
    found = djoin.diagnose(FRAME, FRAME, "k")
    side = (
        "rows null_keys distinct_keys repeated_keys unmatched_keys unmatched_rows"
        " repeated_sample unmatched_sample"
    )
    with djoin.track() as run:
        plan = djoin.explain(djoin.join(FRAME, FRAME))
    for owner, kind, names in [
        (plan, djoin.Plan, "strategy _repr_html_"),
        (run, djoin.Run, "counters tasks report _repr_html_"),
        (found, djoin.Diagnosis, "output_rows cardinality left right heaviest hints _repr_html_"),
        (found.left, object, side),
        (found.right, object, side),
        (found.heaviest[0], tuple, "key left_rows right_rows"),
        (djoin.HashPartitioner(2), object, "n"),
        (djoin.RangePartitioner([1]), object, "n boundaries"),
        (djoin.CustomPartitioner(abs, 2), object, "n func"),
    ]:
        assert isinstance(owner, kind)
        assert [name for name in names.split() if not hasattr(owner, name)] == []
    assert found.heaviest[0]._fields == ("key", "left_rows", "right_rows")
    assert {"inner", "left", "right", "outer", "semi", "anti", "cross"} <= set(found.output_rows)
    run.report(path=tmp_path / "run.html")


def arranged(data):
    """The input in a layout that every strategy can join."""
    return djoin.partition(data, "k", djoin.RangePartitioner([2]), sort=True)


@pytest.mark.parametrize(("function", "argument"), WORDS)
def test_words(function, argument):
    data = arranged(FRAME[["k"]] if function == "join" else FRAME)
    keys = {"join": (), "join_asof": ("k",), "join_between": ("k", "k", "end")}[function]
    for word in WORDS[function, argument].split():
        result = getattr(djoin, function)(data, data, *keys, **{argument: word})
        assert djoin.explain(result).strategy in STRATEGIES.split()


@pytest.mark.parametrize("word", VALIDATE)
def test_words_of_validate(word):
    twice, refused = FRAME.assign(k=1), []
    for side, inputs in [("left", (twice, FRAME)), ("right", (FRAME, twice))]:
        try:
            djoin.join(*inputs, "k", validate=word).compute()
        except djoin.ValidationError:
            refused.append(side)
    assert tuple(refused) == VALIDATE[word]


def test_words_of_format(tmp_path):
    FRAME.to_parquet(tmp_path / "parquet")
    FRAME.to_csv(tmp_path / "csv", index=False)
    FRAME.to_csv(tmp_path / "tsv", index=False, sep="\t")
    FRAME.to_json(tmp_path / "jsonl", orient="records", lines=True)
    for word in FORMATS.split():
        assert list(djoin.read(tmp_path / word, format=word).columns) == ["k", "end"]


def test_settings():
    djoin.join(FRAME, FRAME)  # The defaults are registered when djoin is first used.
    assert {name: dask.config.get(f"djoin.{name}") for name in SETTINGS} == SETTINGS
    for word in ("auto", "tasks", "p2p"):
        with dask.config.set({"djoin.exchange": word}):
            assert djoin.explain(djoin.join(FRAME, FRAME, strategy="shuffle")).strategy == "shuffle"


def tracked(result):
    with djoin.track() as run:
        result.compute(scheduler="sync")
    return run


def test_counters():
    run = tracked(djoin.join(FRAME, FRAME, strategy="shuffle"))
    assert set(COUNTERS.split()) <= set(run.counters["join"])


@pytest.mark.parametrize(("kind", "strategy"), STAGES)
def test_stages(kind, strategy):
    data = arranged(db.from_sequence(FRAME.to_dict("records")) if kind == "bag" else FRAME)
    options = {"npartitions": 3} if strategy == "shuffle" and kind != "asof" else {}
    function = djoin.join_asof if kind == "asof" else djoin.join
    run = tracked(function(data, data, "k", strategy=strategy, **options))
    assert set(STAGES[kind, strategy].split()) <= set(run.tasks.stage)


def test_stages_of_a_merge_that_cuts_partitions():
    frame = pd.DataFrame({"v": range(12)}).rename_axis("k")
    left, right = (dd.from_pandas(frame, npartitions=n) for n in (3, 4))
    run = tracked(djoin.join(left, right, "k", strategy="merge"))
    assert {"cut-left", "cut-right"} <= set(run.tasks.stage)


def test_the_prometheus_gauge(client):
    with djoin.track():
        dask.delayed(djoin.increment)("released", "surface", 7).compute()
    text = urlopen(client.dashboard_link.removesuffix("status") + "metrics").read().decode()
    (gauge,) = [x for x in text_string_to_metric_families(text) if x.name == "djoin_counter"]
    (sample,) = [x for x in gauge.samples if x.labels["group"] == "released"]
    assert (gauge.type, set(sample.labels)) == ("gauge", {"run", "group", "name"})
    assert (sample.labels["name"], sample.value) == ("surface", 7)


@pytest.mark.processes
def test_the_djoin_command_exists():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert callable(EntryPoint("djoin", project["scripts"]["djoin"], "console_scripts").load())
    assert "--version" in flags_of(djoin.cli.commands)


def flags_of(command):
    return {flag: x for x in command.params if isinstance(x, click.Option) for flag in x.opts}


@pytest.mark.parametrize("name", COMMANDS)
def test_commands(name):
    command, (required, released) = djoin.cli.commands.commands[name], COMMANDS[name]
    flags = flags_of(command)
    current = {
        flag + "=" * (0 if x.is_flag else x.nargs) + "*" * x.multiple for flag, x in flags.items()
    }
    assert set(released.split()) <= current
    assert [type(x) for x in command.params if x.required] == [click.Argument] * required
    for flag in FLAG_WORDS.keys() & flags.keys():
        words = FLAG_WORDS[flag].split()
        assert [flags[flag].type.convert(word, flags[flag], None) for word in words] == words

"""The package's structure: its layers, and the wall between it and Dask's insides."""

import ast
import re
from collections import defaultdict
from functools import cache

import pytest

import djoin
from tests.processes import ROOT

# Each name imports only those after it. Those in one tuple are side by side.
LAYERS = {
    "djoin": [
        "__main__",
        "cli",
        "api",
        ("frame", "bag"),
        "storage",
        "runtime",
        "shuffle",
        "observe",
        "plan",
        ("kernels", "graph", "settings", "locations"),
        "compat",
        ("errors", "messages", "choices"),
    ],
    "djoin.frame": [
        ("accelerate", "writing", "diff", "window_join"),
        ("equi_join", "temporal_join", "diagnose"),
        "repartition",
        ("bridge", "condition"),
        "physical_planner",
        "expr",
        "scalar",
        "operators",
        "window",
        "temporal",
        "strategies",
        "exec",
        "schema",
    ],
    "djoin.frame.writing": [
        ("write", "upsert", "compact"),
        "upsert_graph",
        ("changes", "rewriting"),
        ("staging", "stored_keys", "versions"),
    ],
    "djoin.bag": [("join", "repartition"), "strategies", "streaming", "inputs", "lineage", "exec"],
    "djoin.kernels": [
        "temporal",
        ("sort", "aggregate", "delimited", "digits", "json_lines", "parquet"),
        ("hash", "exact"),
        ("keys", "matches"),
        "columns",
        "lanes",
        "compiled",
        "cache",
    ],
}

# What Dask's and distributed's API references list. All else comes through djoin.compat.
DOCUMENTED = {
    "dask",
    "dask.bag",
    "dask.bag.Bag",
    "dask.config",
    "dask.dataframe",
    "dask.dataframe.extensions.make_array_nonempty",
    "dask.delayed.Delayed",
    "dask.sizeof.sizeof",
    "dask.utils.format_bytes",
    "dask.utils.parse_bytes",
    "dask.utils.parse_timedelta",
    "distributed.Client",
    "distributed.Future",
    "distributed.LocalCluster",
    "distributed.get_worker",
}
DOCUMENTED_FROM_DASK = {"bag", "compute", "config", "delayed"}
DOCUMENTED_HOOKS = {"__dask_postpersist__", "__dask_tokenize__"}

# Attributes of Dask's objects that have no underscore, but that no reference lists.
UNDOCUMENTED = {
    *("expr", "operand", "operands", "predicate", "deterministic_token", "substitute", "walk"),
    *("substitute_parameters", "simplify_once", "rewrite", "dask", "layers", "annotations"),
    *("stream_handlers", "http_application", "plugins", "execution_state", "start_time", "loop"),
    *("executed_count", "executing", "memory_manager", "rpc", "digest_metric", "scheduler_info"),
    *("add_partition", "get_output_partition", "raise_if_closed", "local_address"),
}
# Underscored, but documented by Python, IPython and pandas.
NOT_PRIVATE = {"_name_", "_repr_html_", "_asdict", "_replace", "_concat_same_type"}
# Those of other libraries: Numba's for the cache of kernels, and one of pyiceberg's.
NOT_DASKS = {
    "djoin.kernels.cache": {"_impl"},
    "djoin.kernels.compiled": {"_cache"},
    "djoin.storage.tables.iceberg_manifests": {"_inherit_from_manifest"},
}


@cache
def modules():
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
        for path in ROOT.glob("djoin/**/*.py")
    }


def outside_compat():
    return {name: tree for name, tree in modules().items() if not name.startswith("djoin.compat")}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def part_of(package, name):
    return (
        name.removeprefix(f"{package}.").split(".")[0] if name.startswith(f"{package}.") else None
    )


@pytest.mark.parametrize("package", LAYERS)
def test_imports_run_down_the_layers(package):
    depth = {
        name: number
        for number, names in enumerate(LAYERS[package])
        for name in ([names] if isinstance(names, str) else names)
    }
    for module, tree in modules().items():
        own = part_of(package, module)
        if own in (None, "__init__"):
            continue
        assert own in depth, f"{module} is in no layer"
        for name in imports(tree):
            other = part_of(package, name)
            assert other not in depth or other == own or depth[other] > depth[own], (module, name)


def test_the_planner_and_the_kernels_know_no_scheduler():
    for module, tree in modules().items():
        if part_of("djoin", module) in ("plan", "kernels"):
            roots = "dask", "distributed", "djoin.compat", "djoin.graph", "djoin.settings"
            used = {name for name in imports(tree) if name.startswith(roots)}
            assert used <= ({"dask.utils.format_bytes"} if ".plan." in module else set()), module


def test_the_planner_keeps_no_state():
    for module, tree in modules().items():
        if part_of("djoin", module) == "plan":
            assert not any(isinstance(node, ast.Global) for node in ast.walk(tree)), module
            values = vars(__import__(module, fromlist=["_"]))
            kept = [x for x, value in values.items() if isinstance(value, dict | list | set)]
            assert all(name.startswith("__") for name in kept), (module, kept)


def test_only_compat_imports_dasks_insides():
    for module, tree in outside_compat().items():
        used = {name for name in imports(tree) if name.split(".")[0] in ("dask", "distributed")}
        assert used <= DOCUMENTED, module


def defined_names(tree):
    """The names that a module gives to its functions, classes, fields and attributes."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            if isinstance(node.value, ast.Name) and node.value.id == "self":
                yield node.attr
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def test_only_compat_touches_dasks_private_attributes():
    own = {name for tree in outside_compat().values() for name in defined_names(tree)}
    for module, tree in outside_compat().items():
        for node in ast.walk(tree):
            if isinstance(node, ast.keyword) and part_of("djoin", module) != "kernels":
                assert not (node.arg or "").startswith("_") or node.arg in own, (module, node.arg)
            if not isinstance(node, ast.Attribute):
                continue
            if isinstance(node.value, ast.Name) and node.value.id == "ast":
                continue
            name = node.attr
            assert name not in UNDOCUMENTED, (module, name)
            assert not name.startswith("__dask") or name in DOCUMENTED_HOOKS, (module, name)
            if isinstance(node.value, ast.Name) and node.value.id == "dask":
                assert name in DOCUMENTED_FROM_DASK, (module, name)
            if name.startswith("_") and not name.endswith("__"):
                assert name in own | NOT_PRIVATE | NOT_DASKS.get(module, set()), (module, name)


def test_only_compat_overrides_dasks_hooks():
    """A private name that a class shares with a base of Dask's is an override."""
    for module in outside_compat().keys() - {"djoin.__main__"}:
        for cls in vars(__import__(module.removesuffix(".__init__"), fromlist=["_"])).values():
            if isinstance(cls, type) and cls.__module__ == module:
                bases = [b for b in cls.__mro__ if b.__module__.startswith(("dask", "distributed"))]
                inherited = {name for base in bases for name in vars(base) if name.startswith("_")}
                written = set(defined_names(modules()[module]))
                assert inherited & written & set(vars(cls)) <= DOCUMENTED_HOOKS, cls


def test_every_public_name_loads_and_has_an_example():
    for name in djoin.__all__:
        assert ">>>" in getattr(djoin, name).__doc__, name


def test_every_module_and_public_class_says_what_it_is():
    for module, tree in modules().items():
        classes = [x for x in tree.body if isinstance(x, ast.ClassDef) and x.name[0] != "_"]
        for node in [tree, *classes]:
            assert ast.get_docstring(node), (module, getattr(node, "name", ""))


def test_a_class_name_means_one_thing():
    """Nor may a type variable or an alias have the name of a class."""
    classes, homes = set(), defaultdict(list)
    for module, tree in modules().items():
        defined = [x.name for x in ast.walk(tree) if isinstance(x, ast.ClassDef)]
        assigned = [x for x in tree.body if isinstance(x, ast.Assign | ast.AnnAssign)]
        classes.update(defined)
        for name in [*defined, *(name for x in assigned for name in defined_names(x))]:
            homes[name].append(module)
    assert {name: homes[name] for name in classes if len(homes[name]) > 1} == {}


def packages():
    return {
        name.removesuffix(".__init__"): x for name, x in modules().items() if "__init__" in name
    }


def test_no_folder_has_over_16_modules():
    for package in packages():
        assert sum(name.rpartition(".")[0] == package for name in modules()) <= 16, package


# djoin's own docstring is a user's help. That of the operators says that each module is named for
# its operators, so that a new one changes no list.
@pytest.mark.parametrize("package", sorted(packages().keys() - {"djoin", "djoin.frame.operators"}))
def test_a_package_lists_its_modules(package):
    """Its ``__init__.py`` names each in the docstring, or imports it, as that of the rules does."""
    tree = packages()[package]
    listed = set(re.findall(r"``(\w+)/?``", ast.get_docstring(tree)))
    listed.update(part_of(package, name) for name in imports(tree))
    assert {part_of(package, name) for name in modules()} - {None, "__init__"} <= listed

import ast

import djoin
from tests.processes import ROOT

LAYERS = [
    ["cli"],
    ["api"],
    ["frame", "bag"],
    ["storage"],
    ["observe"],
    ["exchange"],
    ["plan"],
    ["kernels"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports():
    for path in ROOT.glob("djoin/*/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from ((path, [*node.module.split("."), x.name]) for x in node.names)
            elif isinstance(node, ast.Import):
                yield from ((path, x.name.split(".")) for x in node.names)


def test_imports_run_down_the_layers():
    for path, (package, *rest) in imports():
        layer = path.relative_to(ROOT).parts[1]
        if package == "djoin" and rest and rest[0] in DEPTH and rest[0] != layer:
            assert DEPTH[rest[0]] > DEPTH[layer], path
        if package in ("dask", "distributed"):
            assert layer != "kernels", path
            assert not any(step.startswith("_") or step == "dask_expr" for step in rest), path


def test_every_public_name_loads_and_has_an_example():
    for name in djoin.__all__:
        assert ">>>" in getattr(djoin, name).__doc__, name

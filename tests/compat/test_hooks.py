"""A Dask that lacks one of the hooks that djoin relies on gets an error that names it."""

import importlib.util
import pkgutil
import sys
from types import SimpleNamespace

import dask
import pytest

from djoin.compat import local, p2p, scheduler
from djoin.observe.cluster import plugin

SHUFFLE = "distributed.shuffle._core"


def import_afresh(name):
    """Run a module of compat/ again, and leave the imported one as it is."""
    spec = importlib.util.find_spec(f"djoin.compat.{name}")
    spec.loader.exec_module(importlib.util.module_from_spec(spec))


def unsupported(what):
    return pytest.raises(ImportError, match=f"djoin needs .*{what}.*, which Dask .* pip install")


@pytest.mark.parametrize(
    ("module", "owner", "hook"),
    [
        ("client", "distributed:Client", "_send_to_scheduler"),
        ("local", "dask:local", "local_callbacks"),
        ("worker", "distributed:Worker", "_instances"),
        ("worker", "distributed.worker_state_machine:WorkerState", "executed_count"),
        ("worker", "distributed.worker_state_machine:TaskState", "metadata"),
        ("scheduler", "distributed.scheduler:TaskState", "annotations"),
        ("p2p", "distributed.shuffle._worker_plugin:ShuffleWorkerPlugin", "get_or_create_shuffle"),
    ],
)
def test_a_missing_attribute(monkeypatch, module, owner, hook):
    import_afresh(module)
    monkeypatch.delattr(pkgutil.resolve_name(owner), hook)
    with unsupported(hook):
        import_afresh(module)


def overrides(module, subclass):
    base = subclass.__base__
    names = [name for name in vars(subclass) if name in vars(base) and not name.startswith("__")]
    return [
        pytest.param(module, base, name, id=f"{base.__name__}.{name}")
        for name in names
        if name != "_abc_impl"
    ]


@pytest.mark.parametrize(
    ("module", "base", "method"),
    [
        *overrides("p2p", p2p._Spec),
        *overrides("p2p", p2p._Run),
        *overrides("scheduler", scheduler.TaskPlugin),
    ],
)
def test_every_method_that_djoin_overrides_is_required(monkeypatch, module, base, method):
    monkeypatch.delattr(base, method)
    with unsupported(f"{base.__name__}.{method}"):
        import_afresh(module)


@pytest.mark.parametrize(
    ("module", "home", "name"),
    [
        ("client", "dask.base", "get_scheduler"),
        ("system", "dask.system", "CPU_COUNT"),
        ("system", "distributed.system", "MEMORY_LIMIT"),
        ("worker", "distributed.protocol.pickle", "dumps"),
        ("worker", "distributed.utils", "thread_state"),
        ("p2p", SHUFFLE, "p2p_barrier"),
    ],
)
def test_a_missing_import(monkeypatch, module, home, name):
    monkeypatch.delattr(importlib.import_module(home), name)
    with unsupported(home):
        import_afresh(module)


def test_a_missing_module(monkeypatch):
    monkeypatch.setitem(sys.modules, SHUFFLE, None)
    with unsupported(SHUFFLE):
        import_afresh("p2p")


@pytest.mark.parametrize(
    ("module", "owner", "parameter"),
    [
        ("local", "dask.callbacks:Callback", "start_state"),
        ("tasks", "dask._task_spec:Task", "_data_producer"),
        ("p2p", f"{SHUFFLE}:P2PBarrierTask", "spec"),
    ],
)
def test_a_missing_parameter(monkeypatch, module, owner, parameter):
    monkeypatch.setattr(pkgutil.resolve_name(owner), "__init__", lambda self, **kwargs: None)
    with unsupported(parameter):
        import_afresh(module)


@pytest.mark.parametrize(
    "hook", ["plugins", "tasks", "workers", "stream_handlers", "http_application"]
)
def test_a_scheduler_that_lacks_an_attribute(hook):
    attributes = {name: {} for name in ("plugins", "tasks", "workers", "stream_handlers")}
    attributes["http_application"] = None
    del attributes[hook]
    with unsupported(hook):
        plugin.install(SimpleNamespace(add_plugin=lambda plugin: None, **attributes))


def test_a_shuffle_plugin_that_lacks_an_attribute():
    spec = p2p.barrier_task("id", print, [], 1, dict).spec
    with unsupported("_executor"):
        spec.create_run_on_worker(1, None, {}, SimpleNamespace(worker=None))


def test_a_local_scheduler_whose_state_lacks_an_entry(monkeypatch):
    monkeypatch.setattr(local, "_registered", {})
    monkeypatch.setattr("dask.local.start_state_from_dask", lambda *args, **kwargs: {"cache": {}})
    local.LocalHooks(lambda keys, inputs: None).register()
    with unsupported("ready"):
        dask.get({"x": 1}, "x")

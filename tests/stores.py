"""The places that a storage exchange is tested in: a folder, and moto's S3 on loopback."""

import threading
import uuid
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import dask
import fsspec
import pytest
from distributed import WorkerPlugin


@pytest.fixture(scope="session")
def s3_options():
    from moto.server import ThreadedMotoServer  # Slow to import.

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    # S3 checks a put's condition and stores the object in one step. moto's threads don't.
    app, lock = server._server.app, threading.Lock()

    def in_turn(environ, respond):
        with lock if environ["PATH_INFO"].endswith("_djoin.json") else nullcontext():
            return app(environ, respond)

    server._server.app = in_turn
    url = "http://{}:{}".format(*server.get_host_and_port())
    yield {"endpoint_url": url, "key": "test", "secret": "test"}
    server.stop()


@dataclass
class Credentials(WorkerPlugin):
    """What a machine's environment would tell fsspec."""

    options: dict
    name = "credentials"

    def setup(self, worker=None):
        fsspec.config.conf["s3"] = self.options


@dataclass
class Store:
    url: str
    options: dict

    @staticmethod
    def of(request, folder):
        if getattr(request, "param", "folder") == "folder":
            return Store(str(folder), {})
        options, bucket = request.getfixturevalue("s3_options"), uuid.uuid4().hex
        fsspec.filesystem("s3", **options).mkdir(bucket)
        return Store(f"s3://{bucket}/exchange", options)

    @property
    def fs(self):
        fs = fsspec.url_to_fs(self.url, **self.options)[0]
        fs.invalidate_cache()
        return fs

    def names(self):
        """The files and folders in the store, by their paths below it."""
        root = self.url.removeprefix("s3://")
        found = self.fs.find(root, withdirs=not self.options)
        return [name.removeprefix(f"{root}/") for name in found if name != root]

    @contextmanager
    def in_use(self, client=None, exchange="storage"):
        credentials = Credentials(self.options)
        if client and self.options:
            client.register_plugin(credentials)
            client.run_on_scheduler(credentials.setup)
        settings = {"djoin.exchange": exchange, "djoin.exchange-directory": self.url}
        with dask.config.set(settings), pytest.MonkeyPatch.context() as patch:
            if self.options:
                patch.setitem(fsspec.config.conf, "s3", self.options)
            yield


@pytest.fixture
def store(request, tmp_path):
    """An empty ``Store``. It is a folder, unless a test's parameter says "s3"."""
    return Store.of(request, tmp_path / "exchange")

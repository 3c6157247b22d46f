"""The real ``dask scheduler``, ``dask worker`` and ``djoin`` commands, on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return found


def djoin_command(*args, env=None, **options):
    command = [sys.executable, "-m", "djoin", *map(str, args)]
    env = {**os.environ, **(env or {})}
    return subprocess.run(command, capture_output=True, text=True, timeout=90, env=env, **options)


class RealCluster:
    def __init__(self, folder, stack, env):
        self.folder, self.stack, self.env = folder, stack, env
        self.file = folder / "scheduler.json"

    def start(self, *args, **env):
        command = [sys.executable, "-m", "dask", *args, "--scheduler-file", self.file]
        log = self.stack.enter_context(open(self.folder / "log", "a"))  # noqa: SIM115
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
            env={**os.environ, **self.env, **env},
            cwd=self.folder,
            stdout=log,
            stderr=log,
        )
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def add_worker(self, path=ROOT):
        options = "--nthreads", "1", "--no-nanny", "--local-directory", self.folder
        return self.start("worker", *options, PYTHONPATH=str(path))

    @property
    def info(self):
        until(lambda: self.file.exists() and self.file.read_text().endswith("}"))
        return json.loads(self.file.read_text())

    def url(self, path):
        return f"http://127.0.0.1:{self.info['services']['dashboard']}/{path}"


@contextmanager
def real_cluster(folder, workers, *scheduler_args, env=None):
    with ExitStack() as stack:
        cluster = RealCluster(folder, stack, env or {})
        options = "--port", "0", *scheduler_args
        cluster.scheduler = cluster.start("scheduler", *options, PYTHONPATH=str(ROOT))
        cluster.workers = [cluster.add_worker() for _ in range(workers)]
        assert cluster.info["address"]
        yield cluster

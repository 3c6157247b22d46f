"""Submission to the real ``dask scheduler`` and ``dask worker`` commands."""

import json
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from distributed import Client

from tests.processes import djoin_command, real_cluster, until

pytestmark = pytest.mark.processes

JOB = """
import sys, dask, helpers
print(dask.delayed(helpers.double)(int(sys.argv[2])).compute())
sys.exit(int(sys.argv[3]))
"""
HELPERS = """
import djoin

def double(n):
    djoin.increment("job", "given", n)
    return 2 * n
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with real_cluster(tmp_path_factory.mktemp("cluster"), 1) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def _job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/helpers.py").write_text(HELPERS)
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "a.csv").write_text("k\n1\n2\n")


def test_a_job_gets_its_files_arguments_and_status(cluster, tmp_path):
    options = (
        "--scheduler-file",
        cluster.file,
        "--py-files",
        "lib/helpers.py",
        "--counters",
        "c.json",
    )
    done = djoin_command("submit", "job.py", *options, "--", "--n", 21, 3)
    assert (done.returncode, done.stdout) == (3, "42\n"), done.stderr
    assert json.loads((tmp_path / "c.json").read_text()) == {"job": {"given": 21}}
    assert cluster.url("individual-djoin") in done.stderr


def test_with_no_scheduler_a_job_runs_here_and_shows_its_own_faults():
    done = djoin_command("submit", "job.py", "--py-files", "lib/helpers.py", "--", "--n", 1, "x")
    assert (done.returncode, done.stdout) == (1, "2\n"), done.stderr
    assert 'File "job.py", line 4' in done.stderr
    assert "runpy" not in done.stderr


def test_advice_from_a_worker_is_worded_for_the_command(cluster, tmp_path):
    (tmp_path / "b.csv").write_text("k,zip code\n1,x\n")
    options = "--dtype", "zip code=int64", "--scheduler-file", cluster.file
    done = djoin_command("join", "a.csv", "b.csv", *options)
    assert done.returncode == 1
    assert "such as --dtype 'zip code=str', or pass --right-nulls x" in done.stderr, done.stderr


def test_a_jobs_errors_keep_pythons_words(cluster, tmp_path):
    (tmp_path / "job.py").write_text("import djoin\ndjoin.read('a.csv', dtype='M8[s]').compute()")
    done = djoin_command("submit", "job.py", "--scheduler-file", cluster.file)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert done.stderr.endswith("dtype={'k': 'str'} to keep it as text.\n"), done.stderr


def test_ctrl_c_cancels_the_work(cluster, tmp_path):
    job = "import dask, time\ndask.compute(*[dask.delayed(time.sleep)(0.2) for _ in range(999)])"
    (tmp_path / "slow.py").write_text(job)
    command = [sys.executable, "-m", "djoin", "submit", "slow.py", "--scheduler-file", cluster.file]

    def interruptible():  # A test runner in the background passes on an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with (
        Client(scheduler_file=cluster.file, set_as_default=False) as client,
        subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, preexec_fn=interruptible
        ) as process,
    ):
        until(lambda: any(client.processing().values()))
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == 130
        until(lambda: not any(client.processing().values()), 20)


def test_an_unreachable_scheduler():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        done = djoin_command("join", "a.csv", "a.csv", "--scheduler", address)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    assert f"Can't reach a Dask scheduler at {address}" in done.stderr


@pytest.mark.parametrize(
    ("source", "words"),
    [("__version__ = '0.1.0'", "has djoin 0.1.0"), ("raise ImportError", "doesn't have djoin")],
)
def test_a_worker_without_this_djoin(tmp_path, source, words):
    (tmp_path / "lib/djoin.py").write_text(source)
    with real_cluster(tmp_path, 0) as cluster:
        cluster.add_worker(tmp_path / "lib")
        done = djoin_command("join", "a.csv", "a.csv", "--scheduler", cluster.info["address"])
    assert done.returncode == 1
    assert "The worker at tcp://127.0.0.1:" in done.stderr
    assert words in done.stderr


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_join_over_tls_from_dasks_configuration(tmp_path):
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    )
    subprocess.run(request.split(), check=True, capture_output=True)
    env = {
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME": "tls",
    }
    env["DASK_DISTRIBUTED__COMM__TLS__CA_FILE"] = str(tmp_path / "cert.pem")
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        for part in ("CERT", "KEY"):
            env[f"DASK_DISTRIBUTED__COMM__TLS__{role}__{part}"] = str(
                tmp_path / f"{part.lower()}.pem"
            )
    with real_cluster(tmp_path, 1, "--protocol", "tls", env=env) as cluster:
        assert cluster.info["address"].startswith("tls://")
        done = djoin_command("join", "a.csv", "a.csv", "--scheduler-file", cluster.file, env=env)
    assert (done.returncode, done.stdout) == (0, "k\n1\n2\n"), done.stderr

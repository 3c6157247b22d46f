"""The stores that the tests read from: a web server and moto's S3, both on the loopback address."""

import functools
import re
import threading
import uuid
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import s3fs

from tests.cli.conftest import run as run


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder with no ETag and no time. The server's ``site`` says what else it lacks."""

    def send_head(self):
        site, path = self.server.site, Path(self.translate_path(self.path))
        site.requests.append(self.path)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if site.refuses(self):
            return self.send_error(403)
        if not path.is_file():
            return super().send_head()
        body = path.read_bytes()
        if wanted and site.ranges:
            size, body = len(body), body[int(wanted[1]) : int(wanted[2]) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {wanted[1]}-{wanted[2]}/{size}")
        else:
            self.send_response(200)
        if site.sizes:
            self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Type", "application/octet-stream")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def site(tmp_path):
    """A web server for ``tmp_path``, with its ``url`` and the switches that ``Handler`` reads."""
    handler = functools.partial(Handler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *args: None  # A client may hang up once it has the headers.
        server.site = SimpleNamespace(
            url=f"http://127.0.0.1:{server.server_port}",
            ranges=True,
            sizes=True,
            refuses=lambda request: False,
            requests=[],
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.site
        server.shutdown()


@pytest.fixture
def s3(s3_options):
    """An empty bucket, with its ``url``, the ``options`` for djoin, and ``put`` for any key."""
    fs, bucket = s3fs.S3FileSystem(**s3_options, skip_instance_cache=True), uuid.uuid4().hex
    fs.mkdir(bucket)
    return SimpleNamespace(
        url=f"s3://{bucket}",
        options={"storage_options": s3_options},
        put=lambda key, body=b"": fs.call_s3("put_object", Bucket=bucket, Key=key, Body=body),
    )

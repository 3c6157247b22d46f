"""A stand-in for GCS and Azure that lives in this process, and connects to nothing.

It has what the source of gcsfs and adlfs shows. A put is one step, and with ``mode="create"`` it
raises ``FileExistsError`` if the name is taken. There is no rename. On Azure a copy only starts: it
is empty until it finishes, and it fails if its source is deleted first.
"""

import datetime as dt
import threading
import uuid

import fsspec
from fsspec.spec import AbstractBufferedFile


class Upload(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        return self.fs.cat_file(self.path, start, end)

    def _upload_chunk(self, final=False):
        if final:
            self.fs.pipe_file(self.path, self.buffer.getvalue())
        return final


class Cloud(fsspec.AbstractFileSystem):
    protocol = ("no-atomic-step",)
    objects, copies, lock = {}, {}, threading.RLock()
    looks_until_copied = 0

    @staticmethod
    def before(action, path):
        """Called ahead of each request, for a test to replace."""

    def _store(self, path, data):
        self.objects[path] = bytes(data), uuid.uuid4().hex, dt.datetime.now(dt.UTC)

    def _described(self, path):
        if path not in self.objects:
            return {"name": path, "type": "directory", "size": 0}
        data, tag, time = self.objects[path]
        return {"name": path, "type": "file", "size": len(data), "etag": tag, "mtime": time}

    def ls(self, path, detail=True, **_):
        self.before("ls", path := self._strip_protocol(path))
        with self.lock:
            below = (x.removeprefix(f"{path}/") for x in self.objects if x.startswith(f"{path}/"))
            if not (names := sorted({f"{path}/{x.partition('/')[0]}" for x in below})):
                raise FileNotFoundError(path)
            return list(map(self._described, names)) if detail else names

    def info(self, path, **_):
        self.before("info", path := self._strip_protocol(path))
        with self.lock:
            if path in self.copies:
                source, looks = self.copies.pop(path)
                if looks:
                    self.copies[path] = source, looks - 1
                elif source in self.objects:
                    self._store(path, self.objects[source][0])
            if not any(f"{x}/".startswith(f"{path}/") for x in self.objects):
                raise FileNotFoundError(path)
            return self._described(path)

    def cat_file(self, path, start=None, end=None, **_):
        self.before("get", path)
        with self.lock:
            if path not in self.objects:
                raise FileNotFoundError(path)
            return self.objects[path][0][start:end]

    def pipe_file(self, path, value, mode="overwrite", **_):
        self.before("put", path)
        with self.lock:
            if mode == "create" and path in self.objects:
                raise FileExistsError(path)
            self._store(path, value)

    def cp_file(self, source, path, **_):
        self.before("copy", path)
        with self.lock:
            if source not in self.objects:
                raise FileNotFoundError(source)
            self._store(path, b"" if self.looks_until_copied else self.objects[source][0])
            if self.looks_until_copied:
                self.copies[path] = source, self.looks_until_copied

    def rm_file(self, path):
        self.before("delete", path)
        with self.lock:
            self.copies.pop(path, None)
            if self.objects.pop(path, None) is None:
                raise FileNotFoundError(path)

    def _open(self, path, mode="rb", **_):
        return Upload(self, path, mode, cache_type="none")


# Only each first name is registered, so a real store's URL never leads here, nor these to one.
class Google(Cloud):
    protocol = ("like-gcs", "gs", "gcs")


class Azure(Cloud):
    protocol = ("like-azure", "abfs", "az")
    looks_until_copied = 1


for kind in (Cloud, Google, Azure):
    fsspec.register_implementation(kind.protocol[0], kind, clobber=True)

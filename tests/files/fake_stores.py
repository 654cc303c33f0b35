"""Beam's own GCS, Azure and HDFS file systems, over clients that keep files in a dict."""

import io
from contextlib import contextmanager
from datetime import datetime
from types import SimpleNamespace

import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions


class Store:
    """`files` goes by the path after `root`. A name in `refused` cannot be copied or moved to."""

    def __init__(self):
        self.files, self.refused, self.downloads = {}, set(), []

    def under(self, start):
        return [name for name in sorted(self.files) if name.startswith(start)]

    def download(self, name, start, size):
        self.downloads.append(len(data := self.files[name][start : start + size]))
        return data


class _Upload(io.BytesIO):
    def __init__(self, files, name):
        super().__init__()
        self.files, self.name = files, name

    def close(self):
        if not self.closed:
            self.files[self.name] = self.getvalue()
        super().close()


class _BlobReader(io.BufferedIOBase):
    """Like Google's, it fetches a chunk at a time and has no `readline` of its own."""

    def __init__(self, store, name):
        self._store, self._blob, self._chunk_size = store, name, 16 << 20
        self._position, self._ahead = 0, b""

    def read(self, size=-1):
        size = len(self._store.files[self._blob]) if size < 0 else size
        if (lacking := size - len(self._ahead)) > 0:
            start = self._position + len(self._ahead)
            self._ahead += self._store.download(self._blob, start, max(lacking, self._chunk_size))
        data, self._ahead = self._ahead[:size], self._ahead[size:]
        self._position += len(data)
        return data

    def seek(self, offset, whence=0):
        base = [0, self._position, len(self._store.files[self._blob])][whence]
        self._position, self._ahead = base + offset, b""
        return self._position

    def seekable(self):
        return True


class Gcs(Store):
    root = "gs://bucket/"

    def install(self, monkeypatch):
        module = pytest.importorskip("apache_beam.io.gcp.gcsfilesystem", exc_type=ImportError)
        monkeypatch.setattr(module.GCSFileSystem, "_gcsIO", lambda _: self)

    def _name(self, path):
        return path.removeprefix(self.root)

    def open(self, path, mode, mime_type):
        name = self._name(path)
        return _BlobReader(self, name) if "r" in mode else _Upload(self.files, name)

    def list_files(self, path, with_metadata):
        return [
            (self.root + name, (len(self.files[name]), 0)) for name in self.under(self._name(path))
        ]

    def exists(self, path):
        return self._name(path) in self.files

    def _status(self, path):
        return {"size": len(self.checksum(path)), "updated": 0}

    def checksum(self, path):
        return self.files[self._name(path)]

    def copy(self, source, target):
        if self._name(target) in self.refused:
            raise PermissionError(target)
        self.files[self._name(target)] = self.files[self._name(source)]

    def copy_batch(self, pairs):
        for source, target in pairs:
            if not (error := 403 * (self._name(target) in self.refused)):
                self.copy(source, target)
            yield source, target, error

    def delete_batch(self, paths):
        for path in paths:
            del self.files[self._name(path)]
        return [(path, None) for path in paths]

    def delete(self, path, recursive):
        self.delete_batch([self.root + name for name in self.under(self._name(path))])


class _NotFoundError(Exception):
    reason, status_code = "not found", 404


class Azure(Store):
    root = "azfs://account/container/"

    def install(self, monkeypatch):
        from apache_beam.io.azure import blobstoragefilesystem, blobstorageio

        names = {"AZURE_DEPS_INSTALLED": True, "ResourceNotFoundError": _NotFoundError}
        for name, value in {**names, "ContentSettings": str}.items():
            monkeypatch.setattr(blobstorageio, name, value, raising=False)
        system = blobstoragefilesystem.BlobStorageFileSystem
        monkeypatch.setattr(system, "_blobstorageIO", lambda _: blobstorageio.BlobStorageIO(self))

    def get_container_client(self, container):
        return self

    def list_blobs(self, name_starts_with):
        return map(self._properties, self.under(name_starts_with))

    def delete_blob(self, name):
        del self.files[self._properties(name).name]

    def get_blob_client(self, container, name):
        def copy(url):
            source = self._properties(url.partition("/container/")[2]).name
            if name in self.refused:
                raise _NotFoundError  # The kind of error that Beam returns.
            self.files[name] = self.files[source]

        return SimpleNamespace(
            start_copy_from_url=copy,
            get_blob_properties=lambda: self._properties(name),
            upload_blob=lambda data, **_: self.files.update({name: data}),
            download_blob=lambda *at: SimpleNamespace(readall=lambda: self.download(name, *at)),
        )

    def _properties(self, name):
        if name not in self.files:
            raise _NotFoundError
        data, time = self.files[name], datetime(2020, 1, 1)
        return SimpleNamespace(name=name, size=len(data), etag=data, last_modified=time)


class Hdfs(Store):
    root = "hdfs://data/"

    def install(self, monkeypatch):
        from apache_beam.io import hadoopfilesystem

        library = SimpleNamespace(InsecureClient=lambda *_, **__: self, HdfsError=OSError)
        monkeypatch.setattr(hadoopfilesystem, "hdfs", library)
        options = PipelineOptions([], hdfs_host="unused", hdfs_port=1, hdfs_user="test")
        monkeypatch.setattr(FileSystems, "_pipeline_options", options)

    def _name(self, path):
        return path.removeprefix("/data").strip("/")

    def status(self, path, strict=True):
        name = self._name(path)
        if not name or name in self.files or self.under(name + "/"):
            return {"length": len(self.files.get(name, b"")), "modificationTime": 0}
        if strict:
            raise FileNotFoundError(path)
        return None

    def list(self, path, status):
        self.status(path)
        start = f"{self._name(path)}/".lstrip("/")
        children = {name[len(start) :].partition("/")[0] for name in self.under(start)}
        return [(child, self.status(f"/data/{start}{child}")) for child in children]

    def makedirs(self, path):
        pass

    def read(self, path, offset, length):
        return io.BytesIO(self.download(self._name(path), offset, length))

    @contextmanager
    def write(self, path):
        with _Upload(self.files, self._name(path)) as file:
            yield file

    def rename(self, source, target):
        data = self.files[self._name(source)]
        if self._name(target) in self.files or (
            self._name(target) in self.refused and data != b"old"
        ):
            raise PermissionError(target)
        self.files[self._name(target)] = self.files.pop(self._name(source))

    def delete(self, path, recursive):
        for name in [self._name(path), *self.under(self._name(path) + "/")]:
            self.files.pop(name, None)

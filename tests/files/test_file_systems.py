"""Our use of Beam's file systems, in this process, against stand-ins for their services."""

import errno
import os
from functools import partial

import pytest
from apache_beam.io.filesystems import FileSystems

from onyx_beam_runner.files import storage
from onyx_beam_runner.files.earlier_shards import earlier_results
from onyx_beam_runner.files.publishing import Publication
from onyx_beam_runner.files.remote_reads import for_part
from tests.files.fake_stores import Azure, Gcs, Hdfs


@pytest.fixture(params=[Gcs, Azure, Hdfs])
def store(request, monkeypatch):
    store = request.param()
    store.install(monkeypatch)
    return store


def name(shard, total, root=""):
    return f"{root}out/o[u]t*-{shard}-of-{total}"


def publication_over_two_old_results(store):
    old = [*(name(n, 3) for n in range(3)), name(0, 1)]
    store.files |= dict.fromkeys([*old, "out/out-0-of-1"], b"old")
    store.files |= {f"temp/{n}": b"new" for n in range(3)}
    moves = [(f"{store.root}temp/{n}", name(n, 3, store.root)) for n in range(3)]
    obsolete, overwritten = earlier_results([partial(name, root=store.root)])
    return Publication(f"{store.root}temp", moves, overwritten, obsolete)


def test_publishing_twice_leaves_exactly_the_new_result(store):
    publication = publication_over_two_old_results(store)
    for _ in range(2):
        publication.name_files()
        publication.remove_obsolete()
        storage.delete_folder(publication.folder)
    assert store.files == {"out/out-0-of-1": b"old"} | {name(n, 3): b"new" for n in range(3)}


def test_a_refused_rename_puts_the_old_result_back_and_can_be_tried_again(store):
    publication = publication_over_two_old_results(store)
    before = dict(store.files)
    store.refused = {name(1, 3)}
    with pytest.raises(OSError, match="Rename") as raised:
        publication.name_files()
    assert not hasattr(raised.value, "__notes__")
    assert {key: data for key, data in store.files.items() if "earlier" not in key} == before
    store.refused = set()
    publication.name_files()
    assert [store.files[name(n, 3)] for n in range(3)] == [b"new"] * 3


def test_nothing_is_overwritten_without_a_backup(store):
    publication = publication_over_two_old_results(store)
    store.refused = {"temp/earlier-1"}
    store.files[name(1, 3)] = b"older"
    with pytest.raises(OSError, match="operation failed"):
        publication.name_files()
    assert [store.files[name(n, 3)] for n in range(3)] == [b"old", b"older", b"old"]


def test_a_file_moves_between_file_systems(store, tmp_path):
    (tmp_path / "a.gz").write_bytes(b"as it is")
    storage.move([(f"{tmp_path}/a.gz", f"{store.root}b")])
    assert store.files == {"b": b"as it is"} and not os.listdir(tmp_path)
    storage.move([(f"{store.root}b", f"{tmp_path}/c")])
    assert (tmp_path / "c").read_bytes() == b"as it is" and not store.files


def test_a_file_moves_between_devices(tmp_path, monkeypatch):
    def rename_within_a_folder(source, target, rename=os.rename):
        if os.path.dirname(source) != os.path.dirname(target):
            raise OSError(errno.EXDEV, "another device")
        rename(source, target)

    (tmp_path / "to").mkdir()
    (tmp_path / "a").write_text("new")
    monkeypatch.setattr(os, "rename", rename_within_a_folder)
    storage.move([(f"{tmp_path}/a", f"{tmp_path}/to/b")])
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "to", tmp_path / "to/b"]


def test_a_part_downloads_little_else_and_never_a_byte_at_a_time(store):
    lines = [b"header\n", *(b"%d\n" % n + b"x" * 30_000 + b"\n" for n in range(100))]
    store.files["in"] = data = b"".join(lines)
    start, stop = 1_000_000, 2_000_000
    with for_part(FileSystems.open(store.root + "in"), start, stop) as file:
        assert file.readline() == b"header\n"
        file.seek(start)
        assert (
            file.read(stop - start) + file.readline() == data[start : data.index(b"\n", stop) + 1]
        )
        assert file.seek(-1, os.SEEK_END) == len(data) - 1 and file.read() == b"\n"
    assert sum(store.downloads) < 1.1 * (stop - start) and len(store.downloads) < 10


def test_a_compressed_file_is_read_as_beam_opened_it(tmp_path):
    with FileSystems.create(f"{tmp_path}/a.gz") as file:
        file.write(b"line\n")
    with FileSystems.open(f"{tmp_path}/a.gz") as file:
        assert for_part(file, 0, 1) is file

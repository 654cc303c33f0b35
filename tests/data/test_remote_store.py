"""The remote store on a folder."""

import os
import stat

import apache_beam as beam
import pytest

from onyx_runtime.data.spill import Scratch
from onyx_runtime.errors import DamagedBlockError, OnyxError
from onyx_runtime.protocol.blocks import Frame
from onyx_runtime.protocol.ids import PieceId
from onyx_runtime.stores.base import StoreContext
from onyx_runtime.stores.remote import RemoteFileStore
from onyx_runtime.stores.remote_folder import RemoteFolder
from tests.support import ONYX, run, wait_for
from tests.support.held_jobs import EXPECTED, RECORDS, Background, Gate, grouping, start_held_script

PIECE = PieceId(channel=3, task=0, attempt=0)


@pytest.fixture
def remote(tmp_path):
    return tmp_path / "remote"


@pytest.fixture
def flags(remote):
    return ["--onyx_policy=remote", f"--onyx_remote_dir={remote}"]


@pytest.fixture
def new_store(tmp_path, remote):
    folder = RemoteFolder(str(remote))
    yield lambda: RemoteFileStore(StoreContext(Scratch(tmp_path / "own"), 0, folder.location))
    folder.remove()


def blocks(remote):
    return list(remote.glob("*/*-*"))


def test_another_executor_reads_any_partitions_in_order(new_store, remote):
    frames = [Frame(n * 7 % 5, os.urandom(n % 3 * 700_000 + 1)) for n in range(20)]
    writer = new_store()
    writer.append(PIECE, frames[:9])
    writer.append(PIECE, frames[9:])
    receipt = writer.seal(PIECE)

    for wanted in ([0, 1, 2, 3, 4], [4, 1], [9], []):
        expected = [frame for one in wanted for frame in frames if frame.partition == one]
        assert list(new_store().read(PIECE, wanted, receipt)) == expected
    writer.drop(PIECE.channel)
    wait_for(lambda: not blocks(remote))


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"X" + data[1:], lambda data: data[:-1] + b"X", lambda data: data[:-1]],
    ids=["frame", "index", "length"],
)
def test_nothing_of_an_altered_block_is_handed_over(new_store, remote, damage):
    store = new_store()
    store.append(PIECE, [Frame(0, b"records")])
    receipt = store.seal(PIECE)
    [file] = blocks(remote)
    file.write_bytes(damage(file.read_bytes()))

    with pytest.raises(DamagedBlockError):
        next(store.read(PIECE, [0], receipt))


def test_a_sound_block_cannot_stand_in_for_another(new_store):
    store, other = new_store(), PIECE._replace(task=1)
    store.append(PIECE, [Frame(0, b"ours")])
    store.append(other, [Frame(0, b"else")])
    receipt = store.seal(PIECE)
    store.seal(other)

    with pytest.raises(DamagedBlockError, match="digest"):
        next(store.read(other, [0], receipt))


def hold_after_the_shuffle(tmp_path, *flags):
    before, after = Gate(tmp_path / "before"), Gate(tmp_path / "after")
    before.open()
    job = Background(run, grouping(before, after), *flags)
    job.wait_until(lambda: after.held_on("local"))
    return job, before, after


def test_losing_every_executor_loses_no_finished_work(tmp_path, remote, flags):
    job, before, after = hold_after_the_shuffle(tmp_path, *flags, "--onyx_executors=1")
    [folder] = remote.iterdir()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    after.kill_executors()
    after.open()

    outcome = job.result()
    assert sorted(outcome.elements) == EXPECTED
    assert before.passed_on("local") == RECORDS
    assert (outcome.totals["executors_lost"], outcome.totals["tasks_recomputed"]) == (1, 0)
    assert list(remote.iterdir()) == []


def test_damaged_and_missing_blocks_are_computed_again(tmp_path, remote, flags):
    job, _, after = hold_after_the_shuffle(tmp_path, *flags, "--onyx_executors=1")
    first, second, *_ = sorted(blocks(remote), key=lambda file: -file.stat().st_size)
    first.write_bytes(bytes(first.stat().st_size))
    second.unlink()

    after.kill_executors()
    after.open()

    outcome = job.result()
    assert sorted(outcome.elements) == EXPECTED
    assert outcome.totals["tasks_recomputed"] >= 2


def test_a_failed_job_leaves_nothing(remote, flags):
    with pytest.raises(ZeroDivisionError):
        run(lambda p: p | beam.Create([0, 1]) | beam.Map(lambda n: 1 / n), *flags)

    assert list(remote.iterdir()) == []


def test_a_cancelled_job_leaves_nothing(tmp_path, remote, flags):
    pipeline = beam.Pipeline(argv=[ONYX, "--no_wait_until_finish", *flags])
    grouping(Gate(tmp_path))(pipeline)
    result = pipeline.run()
    wait_for(lambda: blocks(remote))

    result.cancel()

    assert list(remote.iterdir()) == []


def test_a_killed_driver_leaves_nothing(tmp_path, remote, flags):
    with start_held_script(tmp_path, "local", *flags) as driver:
        assert blocks(remote)
        driver.kill()

    wait_for(lambda: not list(remote.iterdir()))


def test_the_policy_needs_a_place_that_can_be_written(tmp_path):
    def run_with(*flags):
        run(lambda p: p | beam.Create([1, 2]), "--onyx_policy=remote", *flags)

    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="needs --onyx_remote_dir"):
        run_with()
    with pytest.raises(OnyxError, match=r"cannot write to .*file: Not a directory"):
        run_with(f"--onyx_remote_dir={tmp_path}/file")
    with pytest.raises(OnyxError, match="cannot write to s4://bucket: ") as raised:
        run_with("--onyx_remote_dir=s4://name:hunter2@bucket")
    assert "hunter2" not in str(raised.value)

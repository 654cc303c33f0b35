"""The remote store on a real S3 server."""

import uuid

import apache_beam as beam
import pytest
from pyarrow import fs

from onyx_runtime.errors import OnyxError
from tests.data.s3_server import ACCESS_KEY, ENDPOINT, SECRET_KEY, s3_server
from tests.support import run, run_script, wait_for
from tests.support.held_jobs import EXPECTED, Background, Gate, grouping, start_held_script

pytestmark = pytest.mark.ray

QUERY = f"?endpoint_override={ENDPOINT}&scheme=http&region=us-east-1"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")):
        keys = {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY}
        place = {"endpoint_override": ENDPOINT, "scheme": "http", "region": "us-east-1"}
        yield fs.S3FileSystem(**keys, **place, allow_bucket_creation=True)


@pytest.fixture
def bucket(s3):
    name = f"test-{uuid.uuid4().hex}"
    s3.create_dir(name)
    return name


def flags(bucket, login=f"{ACCESS_KEY}:{SECRET_KEY}@"):
    return ["--onyx_policy=remote", f"--onyx_remote_dir=s3://{login}{bucket}{QUERY}"]


def listing(s3, bucket):
    return s3.get_file_info(fs.FileSelector(bucket, recursive=True))


def test_blocks_go_to_the_bucket_and_leave_with_the_job(s3, bucket, tmp_path):
    before, after = Gate(tmp_path / "before"), Gate(tmp_path / "after")
    before.open()
    report = tmp_path / "report.json"
    job = Background(run, grouping(before, after), *flags(bucket), f"--onyx_report={report}")
    job.wait_until(lambda: after.held_on("local"))

    stored = sum(file.size for file in listing(s3, bucket) if file.is_file)
    after.open()

    assert sorted(job.result().elements) == EXPECTED
    assert stored > 64 * 40_000
    assert listing(s3, bucket) == []
    assert SECRET_KEY not in report.read_text()


def test_large_blocks_with_keys_from_the_environment(s3, bucket, tmp_path, monkeypatch):
    script = """
        import os, sys
        import apache_beam as beam

        with beam.Pipeline(argv=sys.argv[1:]) as p:
            (
                p
                | beam.Create([300])
                | beam.FlatMap(lambda count: ((n % 2, os.urandom(100_000)) for n in range(count)))
                | beam.GroupByKey()
                | beam.MapTuple(lambda key, values: print(key, sum(map(len, values))))
            )
    """
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)

    done = run_script(tmp_path, script, *flags(bucket, login=""), "--onyx_cybertron=off")

    assert sorted(done.stdout.splitlines()) == ["0 15000000", "1 15000000"], done.stderr
    assert listing(s3, bucket) == []


def test_a_killed_driver_leaves_no_object(s3, bucket, tmp_path):
    with start_held_script(tmp_path, "local", *flags(bucket)) as driver:
        assert len(listing(s3, bucket)) > 2
        driver.kill()

    wait_for(lambda: listing(s3, bucket) == [])


def test_a_wrong_key_fails_at_once_without_showing_it(bucket):
    with pytest.raises(OnyxError, match=f"cannot write to s3://{bucket}: ") as raised:
        run(lambda p: p | beam.Create([1, 2]), *flags(bucket, f"{ACCESS_KEY}:not-the-key@"))

    assert "not-the-key" not in str(raised.value)

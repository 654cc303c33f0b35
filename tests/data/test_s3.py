"""The remote store, and file sources and sinks, on a real S3 server."""

import json
import uuid

import apache_beam as beam
import boto3
import pytest
from apache_beam.io import fileio
from pyarrow import fs

from onyx_runtime.errors import OnyxError
from tests.data.s3_server import ACCESS_KEY, ENDPOINT, SECRET_KEY, counting_proxy, s3_server
from tests.support import run, run_script, wait_for
from tests.support.fake_s3 import s3_flags
from tests.support.held_jobs import EXPECTED, Background, Gate, grouping, start_held_script
from tests.support.remote_inputs import FORMATS, count_records, make_input

pytestmark = pytest.mark.ray

BEAM_FLAGS = s3_flags(ENDPOINT, ACCESS_KEY, SECRET_KEY)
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


@pytest.fixture
def client(s3):
    keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
    return boto3.client("s3", "us-east-1", endpoint_url=f"http://{ENDPOINT}", **keys)


def contents(client, bucket):
    keys = [found["Key"] for found in client.list_objects_v2(Bucket=bucket).get("Contents", ())]
    return {key: client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}


def test_a_sink_writes_empty_shards_and_replaces_an_earlier_result(client, bucket):
    for key in ("out-00000-of-00001", "out-00000-of-00010"):
        client.put_object(Bucket=bucket, Key=key, Body=b"old\n")
    write = beam.io.WriteToText(f"s3://{bucket}/out", num_shards=10)
    run(lambda p: p | beam.Create(["new"] * 8) | write, *BEAM_FLAGS)
    found = contents(client, bucket)
    assert sorted(found) == [f"out-{n:05}-of-00010" for n in range(10)]
    assert sorted(found.values()) == [b""] * 2 + [b"new\n"] * 8


def test_a_refused_copy_fails_the_job_and_loses_neither_result(client, bucket):
    old = {f"out/output-0000{n}-of-00002": b"old\n" for n in range(2)}
    for key, data in old.items():
        client.put_object(Bucket=bucket, Key=key, Body=data)
    rule = {"Effect": "Deny", "Principal": "*", "Action": "s3:PutObject"}
    rule["Resource"] = f"arn:aws:s3:::{bucket}/out/output-00001-of-00002"
    policy = {"Version": "2012-10-17", "Statement": [rule]}
    client.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))
    write = fileio.WriteToFiles(f"s3://{bucket}/out", shards=2)
    with pytest.raises(Exception, match="AccessDenied"):
        run(
            lambda p: p | beam.Create([0]) | beam.FlatMap(lambda _: ["new"] * 4) | write,
            f"--temp_location=s3://{bucket}/temp",
            *BEAM_FLAGS,
        )
    found = contents(client, bucket)
    assert {key: data for key, data in found.items() if key.startswith("out")} == old
    assert b"".join(found.values()).count(b"new\n") == 4


@pytest.mark.parametrize("executors", [2, 8])
@pytest.mark.parametrize("kind", FORMATS)
def test_an_input_is_downloaded_about_once(client, bucket, kind, executors):
    data, records, reader = make_input(kind, megabytes=64 if kind == "text" else 24)
    client.put_object(Bucket=bucket, Key="in", Body=data)
    flags = [*BEAM_FLAGS, f"--onyx_executors={executors}"]
    with counting_proxy() as proxy:
        flags.append(f"--s3_endpoint_url=http://127.0.0.1:{proxy.server_address[1]}")
        assert count_records(reader, f"s3://{bucket}/in", *flags) == records
    print(f"Downloaded {sum(proxy.sent) / len(data):.2f} times")
    assert sum(proxy.sent) < 1.5 * len(data)

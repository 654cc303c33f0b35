import re

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from onyx_beam_runner import OnyxRunner
from onyx_beam_runner.options import Settings
from tests.support import ONYX


def settings(*flags, **keywords):
    pipeline = beam.Pipeline(options=PipelineOptions([ONYX, *flags], **keywords))
    return Settings.from_options(pipeline.options)


@pytest.mark.parametrize("name", ["OnyxRunner", "onyx", "onyx_beam_runner.OnyxRunner"])
def test_the_runner_goes_by_its_bare_name(name):
    assert isinstance(beam.Pipeline(runner=name).runner, OnyxRunner)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--onyx_executor=2", "Did you mean --onyx_executors?"),
        ("--onyx-memory=1G", "Did you mean --onyx_memory?"),
        ("--onyx_executors=0", "--onyx_executors must be a whole number from 1 to 4096, not '0'"),
        ("--onyx_executors=1.5", "--onyx_executors must be a whole number"),
        ("--onyx_executors=two", "takes a number or a JSON file; there is no 'two'"),
        ("--onyx_memory=512", "--onyx_memory must be a size of at least 1M"),
        ("--onyx_memory=lots", "such as 512M or 2G, not 'lots'"),
        ("--onyx_max_attempts=-1", "--onyx_max_attempts must be a whole number"),
        ("--onyx_policy=psuh", "Did you mean push?"),
        ("--onyx_policy=nowhere:POLICY", "cannot load 'nowhere:POLICY'"),
        ("--onyx_policy=os:sep", "is a str, not a Policy"),
        ("--onyx_report=job.txt", "--onyx_report must name a .html or .json file"),
        ("--onyx_explain=maybe", "--onyx_explain must be on or off"),
    ],
)
def test_a_bad_option_is_named(flag, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        settings(flag)


@pytest.mark.parametrize("text", ["512M", "512m", "512 MB", "512MiB", "0.5G", "536870912"])
def test_sizes_as_people_type_them(text):
    assert settings(f"--onyx_memory={text}").memory == 512 << 20


def test_keyword_options_are_converted_and_checked():
    found = settings(onyx_executors=3, onyx_policy=["Push", " disk"], onyx_explain=True)
    assert (found.executors, found.explain) == (3, True)
    assert [policy.name for policy in found.policies] == ["push", "disk"]
    with pytest.raises(ValueError, match="Did you mean --onyx_policy"):
        settings(onyx_polcy="push")


def test_direct_num_workers_counts_only_when_given():
    assert settings().executors is None
    assert settings("--direct_num_workers=0").executors is None
    assert settings("--direct_num_workers=1").executors == 1
    assert settings(direct_num_workers=1).executors == 1
    assert settings("--direct_num_workers=3", "--onyx_executors=5").executors == 5


def test_a_temp_dir_is_made_if_missing_and_left_empty(tmp_path):
    flags = [ONYX, "--onyx_policy=disk", f"--onyx_temp_dir={tmp_path / 'a' / 'b'}"]
    with beam.Pipeline(argv=flags) as pipeline:
        _ = pipeline | beam.Create(range(9))
    assert pipeline.result.record.totals()["spilled_bytes"] > 0
    assert list((tmp_path / "a" / "b").iterdir()) == []


def test_a_temp_dir_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="--onyx_temp_dir: cannot make the folder"):
        beam.Pipeline(argv=[ONYX, f"--onyx_temp_dir={tmp_path / 'file' / 'sub'}"]).run()


def test_an_empty_pipeline_finishes():
    assert beam.Pipeline(argv=[ONYX]).run().state == "DONE"

"""Each probe holds on this Beam. On one that breaks it, the outcome is the documented one."""

import importlib
import pkgutil
import re

import pytest

import cybertron_transforms
import onyx_beam_runner
from cybertron_transforms.compat.probes import Probe
from tests.compat.altered_beam import VERSION, altered_beam, renamed
from tests.support import ROOT, read_shards, run_script

JOB = """
    import os, pkgutil, sys
    import apache_beam as beam
    import pyarrow as pa
    import pyarrow.parquet as pq
    from apache_beam.io import fileio

    open("in.txt", "w").write("header\\na 1\\nb 2\\na 3\\na 50\\n")
    open("in.csv", "w").write("key,n\\nb,0\\n")
    names = pa.table({"key": ["a", "b"], "name": ["Ann", "Bo"], "note": ["x" * 99] * 2})
    pq.write_table(names, "in.parquet")

    def joined(key, sides):
        return f"{key} {sides['names'][0]['name']} {sides['totals'][0]}"

    with beam.Pipeline(argv=[*sys.argv[1:], "--onyx_explain", "--onyx_executors=2"]) as p:
        lines = p | beam.io.ReadFromText("in.txt", skip_header_lines=1)
        pairs = lines | beam.Map(str.split) | beam.MapTuple(lambda key, n: (key, int(n)))
        rows = p | beam.io.ReadFromParquet("in.parquet") | beam.Map(lambda r: (r["key"], r))
        more = p | beam.io.ReadFromCsv("in.csv") | beam.Map(lambda row: (row.key, int(row.n)))
        sides = {"totals": (pairs, more) | beam.Flatten() | beam.CombinePerKey(sum), "names": rows}
        sides | beam.CoGroupByKey() | beam.MapTuple(joined) | beam.io.WriteToText("joined")
        pairs | beam.Map(lambda pair: (pair, 1))
        (
            pairs
            | beam.Map(lambda pair: beam.window.TimestampedValue(pair, pair[1]))
            | beam.WindowInto(beam.window.Sessions(10))
            | "Sessions" >> beam.CombinePerKey(sum).with_hot_key_fanout(2)
            | "Global" >> beam.WindowInto(beam.window.GlobalWindows())
            | beam.Map(str)
            | fileio.WriteToFiles("sessions")
        )
    for probe in os.environ.get("PROBE", "").split():
        print("The probe holds:", bool(pkgutil.resolve_name(probe)))
"""

# By probe: a change to Beam that breaks it.
REFUSING = {
    "dofn_marks": renamed("_beam_yields_batches"),
    "dofn_runner": renamed("_tagged_with_step"),
    "pickled_code": renamed("_known_logical_types"),
    "key_classes": {"id_generator=None": "id_generator=lambda _: 'fixed'"},
    "enum_skeletons": renamed("class_tracker_id"),
    "user_metrics": renamed("set_current_tracker"),
    "typed_options": renamed("_all_options"),
    "file_sinks": renamed("_get_final_name"),
    "write_to_files": renamed("_AppendShardedDestination"),
    "fan_out_steps": renamed("SplitHotCold"),
    "local_file_calls": renamed("destination_file_names"),
}
# These also have the words of `--onyx_explain` that show the optimisation, where it has any.
SWITCHING_OFF = {
    "function_wrappers": (
        {r"lambda x: \[fn\(x\)\]": "lambda x: [fn(x)][:0] or (fn(x),)"},
        "an inline pair",
    ),
    "call_layouts": (renamed("_get_arg_placeholders"), "a compiled call"),
    "combine_wrappers": (renamed("NoSideInputsCallableWrapperCombineFn"), "an inline sum"),
    "text_source": (renamed("_skip_header_lines"), "block reads"),
    "text_sink": (renamed("_append_trailing_newlines"), "block writes"),
    "parquet_steps": (renamed("_ArrowTableToRowDictionaries"), "column conversion"),
    "co_group_steps": (renamed("collect_values"), "cybertron: auto"),
    "nested_parts": (renamed("_inner_types"), "cybertron: auto"),
    "interval_bounds": (renamed("_start_micros"), None),
    "parquet_row_groups": (renamed("_ParquetUtils"), None),
    "file_sources": (renamed("_MatchAllFn"), None),
    "source_patterns": ({r"\._pattern\b": "._pattern_2", "'_pattern'": "'_pattern_2'"}, None),
    "file_sizes": (renamed("_ExpandIntoRanges"), None),
    "pandas_reader": (renamed("_ReadFromPandasDoFn"), None),
    "shared_handles": (renamed("_proxyObject"), None),
    "class_tracking": (renamed("_DYNAMIC_CLASS_TRACKER_BY_ID"), None),
    "s3_transfers": (renamed("_write_to_s3"), None),
}


def all_probes():
    found = {}
    for package in (cybertron_transforms, onyx_beam_runner):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if re.search(r"\.(compat|usercode)\.", module.name):
                names = vars(importlib.import_module(module.name))
                found |= {name: one for name, one in names.items() if isinstance(one, Probe)}
    return found


def run_job(folder, changes, *flags):
    (folder / "beam").mkdir()
    return run_script(folder, JOB, *flags, env=altered_beam(folder / "beam", changes))


def assert_right_answer(folder, done):
    assert done.returncode == 0, done.stderr
    assert sorted(read_shards(folder / "joined")) == ["a Ann 54", "b Bo 2"]
    assert sorted(read_shards(folder / "sessions/out")) == ["('a', 4)", "('a', 50)", "('b', 2)"]


def test_every_probe_holds_is_documented_and_has_a_breaking_test():
    probes, manual = all_probes(), (ROOT / "docs/compatibility.md").read_text()
    assert [name for name, probe in probes.items() if not probe] == []
    assert probes.keys() == REFUSING.keys() | SWITCHING_OFF.keys()
    assert [one.subject for one in probes.values() if one.subject not in manual] == []


def test_on_this_beam_every_optimisation_is_on(tmp_path):
    done = run_script(tmp_path, JOB)
    assert_right_answer(tmp_path, done)
    assert [
        words for _, words in SWITCHING_OFF.values() if words and words not in done.stdout
    ] == []


@pytest.mark.long
@pytest.mark.parametrize("name", REFUSING)
def test_a_job_whose_answer_depends_on_a_broken_probe_is_refused(name, tmp_path):
    on_ray = ["--onyx_cluster=ray", "--onyx_ray_address=127.0.0.1:9"]
    done = run_job(tmp_path, REFUSING[name], *on_ray * (name == "local_file_calls"))
    assert "NotImplementedError: OnyxRunner cannot run this pipeline" in done.stderr
    assert f"Apache Beam {VERSION} has changed {all_probes()[name].subject}" in done.stderr
    assert done.stderr.count("Traceback") == 1
    assert {path.name for path in tmp_path.iterdir()} == {
        "beam",
        "job.py",
        "in.txt",
        "in.csv",
        "in.parquet",
    }


@pytest.mark.long
@pytest.mark.parametrize("name", SWITCHING_OFF)
def test_an_optimisation_with_a_broken_probe_switches_off(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBE", f"{all_probes()[name].check.__module__}:{name}")
    changes, words = SWITCHING_OFF[name]
    done = run_job(tmp_path, changes)
    assert_right_answer(tmp_path, done)
    assert "The probe holds: False" in done.stdout
    assert not words or words not in done.stdout


@pytest.mark.long
def test_sinks_are_found_whatever_beam_calls_their_steps(tmp_path):
    labels = ("InitializeWrite", "PreFinalize", "FinalizeWrite", "GroupTempFilesByDestination")
    (tmp_path / "joined-00000-of-00099").write_text("old\n")
    for shard in range(1, 99):
        (tmp_path / f"joined-{shard:05}-of-00099").touch()
    done = run_job(tmp_path, renamed(*labels, "WriteImpl", "_finalize_write"))
    assert_right_answer(tmp_path, done)
    assert "FinalizeWrite_2" in done.stdout
    assert done.stdout.count("sink role: publishes") == 2


@pytest.mark.long
def test_a_beam_that_lacks_a_module_is_named(tmp_path):
    done = run_job(tmp_path, renamed("InefficientExecutionWarning"))
    assert f"OnyxRunner cannot run on Apache Beam {VERSION}" in done.stderr.splitlines()[-1]


@pytest.mark.long
def test_a_beam_without_the_table_of_runner_names_takes_our_full_name(tmp_path):
    done = run_job(tmp_path, renamed("_RUNNER_MAP"), "--runner=onyx_beam_runner.OnyxRunner")
    assert_right_answer(tmp_path, done)

"""Jobs whose real processes are killed. ONYX_KILL_RUNS sets the number of long cases."""

import os
import signal
import time
from functools import partial

import apache_beam as beam
import psutil
import pytest

from onyx_ir.policy import Policy
from onyx_runtime.master.record import Outcome
from onyx_runtime.transport.grpc_environment import GrpcEnvironment
from tests.recovery import faults as f
from tests.recovery.kill_run import POLICIES, kill_run, run_and_check, shuffled_twice
from tests.support import ONYX, run, wait_for
from tests.support.policies import executors

QUICK_SEEDS = range(3)
LONG_SEEDS = range(3, len(POLICIES) + int(os.environ.get("ONYX_KILL_RUNS", 200)))


def written(write=f.write_text, **options):
    return lambda pipeline, output: shuffled_twice(pipeline, **options) | write(output)


@pytest.mark.parametrize(
    "seed", [*QUICK_SEEDS, *(pytest.param(seed, marks=pytest.mark.long) for seed in LONG_SEEDS)]
)
def test_each_record_counts_once_whatever_is_killed(tmp_path, seed):
    kill_run(tmp_path, seed)


@pytest.mark.parametrize("is_random", [True, False])
def test_finished_consumers_are_redone_only_if_their_input_changed(tmp_path, is_random):
    """Either victim holds output of Grouped, whose own input has been freed, so Map runs again.

    There are two slots, so two Last tasks have committed by the time that a fourth finishes.
    """
    grouping = {"middle": f.Meeting(tmp_path)}
    last = {"finish": f.Fault(tmp_path / "fault", f.EXECUTOR, nth=4)}
    record = run_and_check(tmp_path, written(is_random=is_random, grouping=grouping, last=last))
    assert record.totals()["executors_lost"] == 1
    assert any(found.is_recomputation for found in f.attempts_of(record, "Map"))
    assert any(found.is_recomputation for found in f.attempts_of(record, "Last")) == is_random


def test_a_killed_worker_costs_only_its_own_task(tmp_path, caplog):
    fault = f.Fault(tmp_path / "fault", f.WORKER, nth=10)
    totals = run_and_check(tmp_path, written(grouping={"middle": fault})).totals()
    assert totals["task_attempts"] == totals["tasks"] + 1
    assert totals["executors_lost"] == 0
    assert "A worker was killed by SIGKILL" in caplog.text


@pytest.mark.long
def test_a_killed_fork_server_is_replaced(tmp_path):
    fault = f.Fault(tmp_path / "fault", f.FORK_SERVER, nth=10)
    build = written(grouping={"start": f.Meeting(tmp_path), "middle": fault})
    record = run_and_check(tmp_path, build, "--onyx_policy=disk")
    assert record.totals()["executors_lost"] >= 2


class DiesAtBirth(GrpcEnvironment):
    """Kills, as it starts, each executor whose number is below the variable `SURVIVOR`."""

    def serve(self, executor, host, handlers):
        if executor < int(os.environ["SURVIVOR"]):
            signal.raise_signal(signal.SIGKILL)
        return super().serve(executor, host, handlers)


STILLBORN = Policy("stillborn", plugins=[DiesAtBirth])


@pytest.mark.long
def test_executors_killed_before_they_join_are_replaced_but_not_for_ever(monkeypatch):
    flags = f"--onyx_policy={__name__}:STILLBORN", "--onyx_executors=1"
    monkeypatch.setenv("SURVIVOR", "2")
    done = run(lambda p: p | beam.Create([7]), *flags)
    assert done.elements == [7] and len(done.result.record.executors) == 3
    monkeypatch.setenv("SURVIVOR", "1000")
    with pytest.raises(RuntimeError, match=r"keep failing to start.*SIGKILL"):
        run(lambda p: p | beam.Create([7]), *flags)


@pytest.mark.parametrize("victim", [f.WORKER, f.EXECUTOR])
def test_a_death_in_a_finalizer_or_teardown_neither_hangs_nor_repeats_work(tmp_path, victim):
    finalising, ending = (f.Fault(tmp_path / name, victim) for name in ("finalizer", "teardown"))

    class Dying(beam.DoFn):
        def process(self, element, finalizer=beam.DoFn.BundleFinalizerParam):
            finalizer.register(finalising.reach)
            yield element

    pipeline = beam.Pipeline(argv=[ONYX, "--onyx_executors=2"])
    numbers = pipeline | beam.Create(range(20)) | beam.ParDo(Dying()) | beam.Reshuffle()
    _ = numbers | beam.ParDo(f.Passing("seen", teardown=ending))
    result = pipeline.run()
    assert finalising.has_struck and ending.has_struck
    assert f.counters(result) == {"seen": 20}
    assert result.record.totals()["tasks_recomputed"] == 0


@pytest.mark.parametrize("compiled", ["", "interpret"])
def test_a_step_that_keeps_crashing_fails_the_job_by_name(compiled):
    def build(pipeline):
        return (
            pipeline
            | beam.Create([1])
            | "Before" >> beam.Map(abs)
            | "Guilty" >> beam.Map(lambda _: signal.raise_signal(signal.SIGSEGV))
            | "After" >> beam.Map(str)
        )

    with pytest.raises(RuntimeError, match=r"killed by SIGSEGV while running 'Guilty'\.$"):
        run(build, f"--onyx_policy={compiled}")


@pytest.mark.long
@pytest.mark.parametrize("policy", ["", "pado"])
def test_a_step_that_keeps_killing_its_executor_fails_the_job_by_name(tmp_path, policy):
    kinds = executors(tmp_path, {}, {"type": "transient"})
    with pytest.raises(RuntimeError, match=r"executor was killed by SIGKILL.*'Guilty'"):
        run(
            lambda p: p | beam.Impulse() | "Guilty" >> beam.Map(lambda _: f.kill(f.EXECUTOR)),
            kinds,
            f"--onyx_policy={policy}",
        )


def _truncate(path):
    os.truncate(path, path.stat().st_size // 3)


def _alter(path):
    with path.open("r+b") as file:
        file.seek(100)
        file.write(b"altered")


@pytest.mark.long
@pytest.mark.parametrize(("damage", "is_felt"), [(_truncate, 1), (_alter, 1), (os.unlink, 0)])
def test_a_damaged_store_file_is_noticed_and_rebuilt(tmp_path, damage, is_felt):
    """A deleted file is still open, so nothing is lost."""

    class Damaging:
        def reach(self):
            if f.count(tmp_path / "count") == 1:
                shuffled = [
                    p for p in tmp_path.glob("spills/*/channel-*") if p.stat().st_size > 9999
                ]
                damage(*shuffled)

    build = written(is_random=False, grouping={"start": Damaging()})
    record = run_and_check(tmp_path, build, "--onyx_policy=disk", "--onyx_executors=1")
    maps = f.attempts_of(record, "Map")
    rebuilt = sum(found.is_recomputation for found in maps)
    assert bool(rebuilt) == is_felt
    assert damage is not _alter or rebuilt == 1


@pytest.mark.long
@pytest.mark.parametrize("policy", ["", "push"])
def test_an_eviction_notice_loses_no_work(tmp_path, policy):
    class UntilItHasGone:
        """Keeps the job open until the executor that had the notice has been let go."""

        def reach(self):
            noticed = int((tmp_path / "noticed").read_text())
            if noticed != os.getpgid(0) and f.count(tmp_path / "waiters") == 1:
                wait_for(lambda: not psutil.pid_exists(noticed))

    class Notice:
        def reach(self):
            if f.count(tmp_path / "maps") == 2:
                (tmp_path / "noticed").write_text(str(os.getpgid(0)))
                server = psutil.Process(os.getppid())
                known = wait_for(lambda: len(found := set(server.children())) >= 4 and found)
                f.kill(f.EXECUTOR, signal.SIGTERM)
                wait_for(lambda: set(server.children()) - known)  # The master has replaced it.

    build = written(mapping={"finish": Notice()}, last={"finish": UntilItHasGone()})
    record = run_and_check(tmp_path, build, f"--onyx_policy={policy}")
    totals = record.totals()
    assert totals["executors_lost"] == 1
    assert totals["task_attempts"] == totals["tasks"]


@pytest.mark.long
@pytest.mark.parametrize("policy", ["disk", "push"])
def test_a_job_ends_though_its_maps_outlast_every_executor(tmp_path, policy):
    class Dying:
        """Each executor lives for three of the four or more maps."""

        def reach(self):
            if f.count(tmp_path / f"maps-{os.getpgid(0)}") == 4:
                f.kill(f.EXECUTOR)

    kinds = executors(tmp_path, {"type": "transient"})
    build = written(mapping={"start": Dying()})
    record = run_and_check(tmp_path, build, f"--onyx_policy={policy}", kinds)
    assert record.totals()["executors_lost"] >= 2


def test_poison_evicts_an_executor_again_and_again(tmp_path):
    def until_two_have_gone(number):
        (tmp_path / f"executor-{os.getpgid(0)}").touch()
        wait_for(lambda: len(list(tmp_path.glob("executor-*"))) > 2)
        return number

    done = run(
        lambda p: p | beam.Create([7]) | beam.Map(until_two_have_gone),
        executors(tmp_path, {"poison_sec": 0.6}),
    )
    assert done.elements == [7]
    causes = [found.cause for found in done.result.record.executors.values() if found.lost]
    assert len(causes) >= 2 and set(causes) == {"was evicted"}


def test_a_copy_overtakes_a_straggler(tmp_path):
    class Straggling:
        def reach(self):
            if f.count(tmp_path / "count") == 1:
                time.sleep(3600)

    build = written(mapping={"finish": Straggling()})
    record = run_and_check(tmp_path, build, "--onyx_policy=speculate")
    assert Outcome.ABORTED in [found.outcome for found in f.attempts_of(record, "Map")]


@pytest.mark.long
@pytest.mark.parametrize("write", [f.write_text, f.write_files])
def test_a_sink_survives_deaths_at_the_start_middle_and_end_of_its_work(tmp_path, write):
    nths = {"os.mkdir": 1, "open": 2, "os.rename": 2, "os.rmdir": 1}
    faults = {event: f.Fault(tmp_path / event, f.WORKER, nth) for event, nth in nths.items()}
    tripwire = f.Tripwire(tmp_path / "output", faults)
    run_and_check(tmp_path, written(partial(write, tripwire=tripwire)))
    assert all(fault.has_struck for fault in faults.values())

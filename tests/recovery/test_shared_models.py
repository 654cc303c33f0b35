"""A job goes on when the process that hosts a `MultiProcessShared` object dies."""

import multiprocessing
import os
import signal
import sys
import time
from multiprocessing.pool import ThreadPool

import apache_beam as beam
import pytest
from apache_beam.ml.inference.base import ModelHandler, RunInference
from apache_beam.utils.multi_process_shared import MultiProcessShared

from onyx_runtime.errors import OnyxError
from tests.support import run

NUMBERS = range(60)
DOUBLED = [2 * n for n in NUMBERS]


class Model:
    def __init__(self, folder):
        parent = multiprocessing.parent_process()  # Beam hosts it in a worker, or in its child.
        (folder / "host").write_text(str(parent.pid if parent else os.getpid()))
        self.factor = None

    def configure(self, factor):
        self.factor = factor

    def predict(self, n):
        time.sleep(0.02)
        return n * self.factor

    def call_a_service(self):
        raise ConnectionResetError("The model's own")

    def crash(self):
        os._exit(1)


def kill_the_host_once(folder):
    """Waits until both workers use the model, so that the other one has a handle to lose."""
    (folder / f"user-{os.getpid()}").touch()
    while len(list(folder.glob("user-*"))) < 2:
        time.sleep(0.01)
    if (folder / "host").read_text() == str(os.getpid()) and not (folder / "died").exists():
        (folder / "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)


class Predict(beam.DoFn):
    def __init__(self, folder, **how):
        self.folder, self.how = folder, how

    def setup(self):
        folder = self.folder
        self.shared = MultiProcessShared(lambda: Model(folder), "m", path=str(folder), **self.how)
        self.model = self.shared.acquire()
        self.model.configure(2)

    def process(self, n):
        kill_the_host_once(self.folder)
        yield self.model.predict(n)

    def teardown(self):
        self.shared.release(self.model)


@pytest.mark.long
def test_no_element_counts_as_bad_when_the_host_dies(tmp_path, caplog):
    step = beam.ParDo(Predict(tmp_path)).with_exception_handling(exc_class=BaseException)
    found = run(lambda p: next(iter(p | beam.Create(NUMBERS) | step)))
    assert sorted(found.elements) == DOUBLED
    assert "lost the process that hosted a shared object" in caplog.text
    assert "teardown" not in caplog.text


class Doubling(Model):
    def __init__(self, folder):
        super().__init__(folder)
        self.configure(2)


@pytest.mark.long
def test_a_handle_that_the_process_keeps_finds_the_new_host(tmp_path):
    def predict(n):
        if not hasattr(os, "kept_method"):
            shared = MultiProcessShared(lambda: Doubling(tmp_path), "m", path=str(tmp_path))
            os.kept_method = shared.acquire().predict
        kill_the_host_once(tmp_path)
        return os.kept_method(n)

    assert sorted(run(lambda p: p | beam.Create(NUMBERS) | beam.Map(predict)).elements) == DOUBLED
    assert (tmp_path / "died").exists()


class LargeModel(ModelHandler):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def load_model(self):
        return Doubling(self.folder)

    def run_inference(self, batch, model, inference_args=None):
        kill_the_host_once(self.folder)
        return [model.predict(n) for n in batch]

    def share_model_across_processes(self):
        return True


@pytest.mark.long
def test_run_inference_survives_the_worker_that_hosted_its_model(tmp_path):
    found = run(lambda p: p | beam.Create(NUMBERS) | RunInference(LargeModel(tmp_path)))
    assert sorted(found.elements) == DOUBLED
    assert (tmp_path / "died").exists()


@pytest.mark.long
def test_workers_may_release_an_object_at_the_same_moment(tmp_path):
    def churn(_):
        shared = MultiProcessShared(dict, "m", path=str(tmp_path), always_proxy=True)

        def use(_):
            shared.release(shared.acquire())
            return 1

        shared.acquire()
        sys.setswitchinterval(1e-6)  # The host's threads must take turns at the wrong moment.
        with ThreadPool(8) as threads:
            return sum(threads.map(use, range(40)))

    found = run(lambda p: p | beam.Create(range(2)) | beam.Map(churn), "--onyx_max_attempts=1")
    assert found.elements == [40, 40]


def call(method, folder):
    def once(_):
        how = {"path": str(folder), "always_proxy": True}
        getattr(MultiProcessShared(lambda: Model(folder), "m", **how).acquire(), method)()

    run(lambda p: p | beam.Impulse() | beam.Map(once))


@pytest.mark.long
def test_the_objects_own_connection_error_is_the_users(tmp_path):
    with pytest.raises(ConnectionResetError, match="The model's own"):
        call("call_a_service", tmp_path)


@pytest.mark.long
def test_an_object_that_always_ends_its_host_fails_the_job(tmp_path):
    with pytest.raises(OnyxError, match="crashed 6 times"):
        call("crash", tmp_path)

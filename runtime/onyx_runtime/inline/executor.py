"""The supervisor and its one worker, as plain calls in the thread that waits for the job."""

import pickle
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from onyx_runtime.checkpoints.saved_blocks import SavedBlocks
from onyx_runtime.data.spill import Scratch
from onyx_runtime.errors import Failure
from onyx_runtime.executor.block_manager import BlockManager
from onyx_runtime.executor.inputs import Inputs
from onyx_runtime.executor.peers import Peers
from onyx_runtime.executor.task_run import RunServices, TaskRun
from onyx_runtime.executor.task_runner import TaskRunner
from onyx_runtime.plugins import Plugins
from onyx_runtime.protocol import messages as m
from onyx_runtime.protocol import worker_messages as w
from onyx_runtime.protocol.blocks import Manifest
from onyx_runtime.protocol.commands import Commit, Free
from onyx_runtime.protocol.lifecycle import Boot
from onyx_runtime.stores.base import StoreContext
from onyx_runtime.transport.base import MessageEnvironment


class InlineExecutor(TaskRunner):
    """Attributes:
    error: What user code raised last, with its frames, for a post-mortem.
    """

    _run: TaskRun

    def __init__(
        self,
        boot: Boot,
        job: m.JobSetup,
        folder: Path,
        network: MessageEnvironment,
        post: Callable[[object], None],
    ) -> None:
        super().__init__(job.for_workers, boot.spec.task_memory, folder)
        self.error: BaseException | None = None
        self._post, self._scratch = post, Scratch(folder)
        plugins: Plugins = pickle.loads(boot.plugins)
        context = StoreContext(self._scratch, boot.spec.store_memory, job.remote_dir)
        saved = SavedBlocks(context, job.checkpoint_dir) if job.checkpoint_dir else None
        self._blocks = BlockManager(job.channels, plugins.stores, context, saved)
        peers = Peers(boot.executor, self._blocks, network)
        self._inputs = Inputs(peers)
        files = saved.files if saved else None
        self._services = RunServices(
            peers, self._inputs, 0, self._scratch, post, files, job.saved_stages
        )

    def obey(self, order: object) -> None:
        match order:
            case Manifest():
                self._inputs.manifests[order.id] = order
            case m.RunTask():
                self._run = TaskRun(self._services, order, self._inputs.manifests_for(order))
                with closing(self._run):
                    event = self._run.end(self.run(order))
                self.task = None
                self._post(m.Ended(event, self._run.report, self._scratch.spilled_bytes))
            case Commit(attempt):
                self.engine.committed(attempt)
            case Free(channel):
                self._inputs.forget(channel)
                self._blocks.drop(channel)
            case m.Stop():
                self.stop()
                self._post(m.Stopped())

    def stop(self) -> None:
        if self.has_engine:
            self.engine.retire(live_stages=())
            self.engine.close()

    def exchange(self, request: w.Request) -> object:
        return self._run.answer(request)

    def describe(self, error: BaseException) -> Failure:
        self.error = error
        return super().describe(error)

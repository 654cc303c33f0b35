"""Counting a task's setbacks, and answering with a retry, a pause, a safer place or failure."""

from onyx_ir.plan import Stage
from onyx_runtime.errors import OnyxError
from onyx_runtime.protocol.ids import Attempt
from onyx_runtime.scheduler.state import JobState, StageState, TaskState

# At these counts the job fails: chance rarely strikes one task so often.
MOST_CRASHES = 6
MOST_FRUITLESS_TRIES = 50
_CRASHES_BEFORE_TRACING = 2
_LOSSES_BEFORE_MASTER = 2
_LOSSES_BEFORE_RESERVED = 4
_MASTER_SHELTER_BYTES = 256 << 20
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 2.0


def raised(job: JobState, attempt: Attempt) -> int:
    """Requeues a task whose code raised, and returns how many tries it has used."""
    _, task = _retry(job, attempt)
    task.exceptions += 1
    return task.exceptions


def crashed(job: JobState, attempt: Attempt, cause: str, vertex: int | None = None) -> None:
    state, task = _retry(job, attempt)
    task.crashes += 1
    if task.crashes >= MOST_CRASHES:
        raise OnyxError(
            f"A task crashed {MOST_CRASHES} times; the last time, {cause} while running "
            f"{_step_names(state.stage, vertex)}."
        )


def evicted(job: JobState, attempt: Attempt, cause: str) -> None:
    state, task = _retry(job, attempt)
    task.losses += 1
    _count_fruitless(job, state, task, cause)


def interrupted(job: JobState, attempt: Attempt, cause: str, is_explained: bool) -> None:
    """Requeues a task after a failed transfer, and pauses its stage if no loss explains that."""
    state, task = _retry(job, attempt)
    _count_fruitless(job, state, task, f"a transfer failed ({cause})")
    if not is_explained:  # A peer may be dead, and retries would fail until the master hears so.
        pause = min(_FIRST_PAUSE_SECONDS * 2 ** (job.fruitless[task] - 1), _LONGEST_PAUSE_SECONDS)
        state.paused_until = max(state.paused_until, job.now + pause)


def stepped_back(job: JobState, attempt: Attempt, cause: str) -> None:
    """Requeues a task that needs its input whole. That is no fault of its code."""
    state, task = _retry(job, attempt)
    _count_fruitless(job, state, task, f"it stepped back ({cause})")


def output_lost(job: JobState, state: StageState, task: TaskState) -> None:
    job.requeue(state, task)
    task.losses += 1
    _count_fruitless(job, state, task, "its output was lost before it could be used")


def forgive(job: JobState, task: TaskState) -> None:
    """Clears a committed task's counts. Only first commits clear the job's, so every job ends."""
    task.exceptions = task.crashes = 0
    if not task.has_committed:
        task.has_committed = True
        job.fruitless.clear()


def is_traced(task: TaskState) -> bool:
    return task.crashes >= _CRASHES_BEFORE_TRACING


def wants_reserved(task: TaskState) -> bool:
    """True once a task has been lost so often that it should run on a reserved executor."""
    return task.losses >= _LOSSES_BEFORE_RESERVED


def shelter_bytes(job: JobState, state: StageState, task: TaskState) -> int:
    """The largest block that the master will keep for a task that was lost repeatedly, or 0."""
    is_wanted = task.losses >= _LOSSES_BEFORE_MASTER or state.stage.sheltered
    if not is_wanted or not state.stage.outputs:
        return 0
    # Share what is left among the tasks that can run now. Each block kept is lasting progress.
    slots = sum(executor.slots for executor in job.cluster.accepting.values())
    blocks = min(state.unfinished, slots) * len(state.stage.outputs)
    return max(_MASTER_SHELTER_BYTES - job.inline_bytes, 0) // blocks


def _retry(job: JobState, attempt: Attempt) -> tuple[StageState, TaskState]:
    state, task = job.stages[attempt.stage], job.task(attempt)
    job.end(attempt)
    if not any(job.attempts_running(state, task)):
        job.requeue(state, task)
    return state, task


def _count_fruitless(job: JobState, state: StageState, task: TaskState, cause: str) -> None:
    job.fruitless[task] += 1
    if job.fruitless[task] >= MOST_FRUITLESS_TRIES:
        raise OnyxError(
            f"The job makes no progress: a task was set back {MOST_FRUITLESS_TRIES} times while "
            f"no new one finished. The last time, {cause}. It runs {_step_names(state.stage)}. "
            "If executors are evicted this often, add a reserved one, or use --onyx_policy=remote."
        )


def _step_names(stage: Stage, only: int | None = None) -> str:
    vertices = [vertex for vertex in stage.vertices if vertex.id == only] or stage.vertices
    return ", ".join(dict.fromkeys(repr(vertex.name) for vertex in vertices))

"""Planning a pipeline and starting its job, as a batch job or as a stream."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.value_provider import RuntimeValueProvider
from apache_beam.portability.api import beam_runner_api_pb2 as proto

from onyx_beam_runner.clusters.choice import containers_for, engine_for, resources_of, temp_dir_for
from onyx_beam_runner.clusters.equipping import equip
from onyx_beam_runner.clusters.needed_libraries import libraries_of
from onyx_beam_runner.compat.local_files import local_file_calls
from onyx_beam_runner.compat.phases import leaf_transforms
from onyx_beam_runner.engine import entry
from onyx_beam_runner.files import storage
from onyx_beam_runner.files.kept_shards import KeptShards
from onyx_beam_runner.files.streamed import prepare_folder
from onyx_beam_runner.model.components import Components
from onyx_beam_runner.options import Settings
from onyx_beam_runner.planning.dofn_table import BuiltDoFns, DoFnTable
from onyx_beam_runner.planning.pass_list import passes_for, runtime_passes_for
from onyx_beam_runner.planning.passes.hints import check_placements
from onyx_beam_runner.planning.pipeline_plan import PipelinePlan
from onyx_beam_runner.planning.publishing_steps import sinks_to_watch
from onyx_beam_runner.planning.refusals import refuse, refused_by_probes, refused_leaves
from onyx_beam_runner.planning.resource_hints import has_standard_hints, warn_of_idle_hints
from onyx_beam_runner.planning.rewrites import mend_composites
from onyx_beam_runner.planning.sinks import adopt_sinks
from onyx_beam_runner.planning.streamed_sinks import StreamedSinks
from onyx_beam_runner.planning.translate import translate
from onyx_beam_runner.planning.unbounded import has_streams
from onyx_beam_runner.shipping.session import Session
from onyx_beam_runner.shipping.state.script_state import StepObjects
from onyx_ir.explain import explain
from onyx_ir.plan import expand
from onyx_ir.policy import optimise
from onyx_ir.resources import Resources
from onyx_runtime.containers.base import ContainerManager
from onyx_runtime.master.job import Job, JobSpec
from onyx_runtime.plugins import Plugins
from onyx_runtime.processes.settings import GPU_VARIABLE

_BATCH_CHECKPOINT_SECONDS = 30.0
_STREAM_CHECKPOINT_SECONDS = 1.0


@dataclass
class Submission:
    """What only some jobs need is imported late, so that the others do not pay for it."""

    pipeline: proto.Pipeline
    built: BuiltDoFns
    steps: StepObjects | None
    options: PipelineOptions
    settings: Settings

    def start(self, on_end: Callable[[Job], None]) -> Job:
        RuntimeValueProvider.set_runtime_options({})
        if self.settings.ray:
            refuse(refused_by_probes(local_file_calls))
        if has_streams(self.pipeline, DoFnTable(self.built)):
            return self._start_stream(on_end)
        return self._start_batch(on_end)

    def _start_batch(self, on_end: Callable[[Job], None]) -> Job:
        if (checkpoint := self.settings.checkpoint) is None:
            containers = self._containers(None)
            return Job(self._spec(self._plan(self._resources(containers)), containers), on_end)
        from onyx_beam_runner.resuming.resumption import Resumption

        resumption = Resumption(
            checkpoint.location, checkpoint.interval or _BATCH_CHECKPOINT_SECONDS
        )
        with _abandoning(resumption):
            containers = self._containers(resumption.hash_seed)
            planned, saved = resumption.plan(self._plan, self._resources(containers), self.options)
            return Job(self._spec(planned, containers, checkpoint=saved), on_end)

    def _start_stream(self, on_end: Callable[[Job], None]) -> Job:
        from onyx_beam_runner.resuming import results, spare_folder
        from onyx_beam_runner.resuming.streams import StreamResumption
        from onyx_runtime.checkpoints.checkpoint import EngineResults
        from onyx_runtime.checkpoints.vaults import Vault
        from onyx_runtime.data.spill import Scratch
        from onyx_runtime.master.stream_job import StreamJob, StreamSpec

        checkpoint, temp_dir = self.settings.checkpoint, temp_dir_for(self.settings)
        spare = None if checkpoint else spare_folder.spare_folder(self.built, temp_dir)
        location = checkpoint.location if checkpoint else spare
        resumption = StreamResumption(location) if location else None
        consumes = any(getattr(dofn.fn, "consumes_input", False) for dofn in self.built.values())
        sinks = StreamedSinks(resumption.token if resumption else None, replaces=not consumes)

        def tidy_and_end(job: Job) -> None:
            if not resumption or not (job.failure or job.was_cancelled):
                for output in sinks.outputs:
                    storage.delete_folder(output.folder)
            on_end(job)

        with _abandoning(resumption):
            containers = self._containers(resumption.hash_seed if resumption else None)
            planned = self._plan(self._resources(containers), streamed=sinks)
            if spare and spare_folder.holds_input(planned.plan, self.built):
                spare_folder.announce(spare)
            elif spare and resumption:
                resumption.abandon()
                resumption = None
            vault = resumption.vault(planned, temp_dir) if resumption else Vault(Scratch(temp_dir))
            spec = self._spec(planned, containers, runtime_passes=())
            for output in sinks.outputs:
                prepare_folder(output)
            interval = (checkpoint and checkpoint.interval) or _STREAM_CHECKPOINT_SECONDS
            converter = EngineResults(results.describe, results.rebuild)
            return StreamJob(
                spec, StreamSpec(vault, interval, converter, results.fold), tidy_and_end
            )

    def _containers(self, hash_seed: str | None) -> ContainerManager:
        containers = containers_for(self.settings, hash_seed)
        containers.share_libraries(libraries_of(self.steps))
        return containers

    def _resources(self, containers: ContainerManager) -> Resources:
        resources = resources_of(containers, has_standard_hints(self.pipeline))
        warn_of_idle_hints(self.pipeline, resources)
        return resources

    def _plan(self, resources: Resources, **sinks: Any) -> PipelinePlan:
        return plan_pipeline(self.pipeline, self.settings, resources, self.built, **sinks)

    def _spec(self, planned: PipelinePlan, containers: ContainerManager, **rest: Any) -> JobSpec:
        settings = self.settings
        rest.setdefault("runtime_passes", runtime_passes_for(settings.policies))
        if settings.explain:
            print(explain(planned.plan, rest["runtime_passes"]), flush=True)
        equip(containers, planned.plan)
        session = None if settings.is_inline else self._session(containers)
        return JobSpec(
            planned.plan,
            engine_for(
                settings, partial(planned.engine, session, profiles_cpu=settings.profiles_cpu)
            ),
            containers,
            Plugins.of(kind for policy in settings.policies for kind in policy.plugins),
            max_attempts=settings.max_attempts,
            remote_dir=settings.remote_dir,
            **rest,
        )

    def _session(self, containers: ContainerManager) -> Session:
        session = Session.of_driver(self.options, self.steps)
        if not any(spec.gpus for spec in containers.specs):
            return session
        # The script's choice of GPUs must not replace a worker's own.
        variables = {k: v for k, v in session.environment.items() if k != GPU_VARIABLE}
        return replace(session, environment=variables)


@contextmanager
def _abandoning(resumption: Any) -> Iterator[None]:
    """Lets go of the checkpoint's folder if the job cannot start. One that starts takes it over."""
    try:
        yield
    except BaseException:
        if resumption:
            resumption.abandon()
        raise


def plan_pipeline(
    original: proto.Pipeline,
    settings: Settings,
    resources: Resources,
    built: BuiltDoFns,
    kept: KeptShards | None = None,
    streamed: StreamedSinks | None = None,
) -> PipelinePlan:
    pipeline, dofns = proto.Pipeline(), DoFnTable(built)
    pipeline.CopyFrom(original)
    mend_composites(pipeline.components, dofns, bool(streamed))
    roles, file_sinks, saving = adopt_sinks(pipeline.components, dofns, kept, streamed)
    leaves = leaf_transforms(pipeline)
    refuse(refused_leaves(pipeline, leaves))
    components = Components(pipeline.components)
    passes = passes_for(
        settings.policies, settings.cybertron, components, dofns, saving, bool(streamed)
    )
    dag = optimise(translate(pipeline.components, leaves, roles, resources, bool(streamed)), passes)
    check_placements(dag)
    pipeline.components.ClearField("transforms")
    plan, serialized = expand(dag), pipeline.components.SerializeToString()
    engine = partial(entry.make_engine, serialized, sinks_to_watch(plan, file_sinks))
    return PipelinePlan(plan, engine, components)

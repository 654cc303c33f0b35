"""The path from a Beam pipeline to a running job."""

import copy
import os
from contextlib import suppress
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.runners.runner import PipelineRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment, Environment
from apache_beam.transforms.resources import resource_hints_from_options

from onyx_beam_runner import hook
from onyx_beam_runner.compat.composites import mark_default_shards
from onyx_beam_runner.compat.externals import apply_in_place
from onyx_beam_runner.compat.key_pickling import reuse_tracked_classes
from onyx_beam_runner.compat.options import typed_options
from onyx_beam_runner.compat.signatures import remember_signatures
from onyx_beam_runner.connectors.stand_ins import stand_in_for
from onyx_beam_runner.hook import PRELOAD
from onyx_beam_runner.options import Settings
from onyx_beam_runner.planning.dofn_table import (
    BuiltDoFns,
    applied_transforms,
    built_dofns,
)
from onyx_beam_runner.planning.refusals import (
    ESSENTIAL_PROBES,
    refuse,
    refused_by_probes,
    refused_transforms,
)
from onyx_beam_runner.planning.resource_hints import BUNDLES_URN
from onyx_beam_runner.planning.unbounded import may_run_for_ever
from onyx_beam_runner.reports.reporter import Reporter
from onyx_beam_runner.result import OnyxResult
from onyx_beam_runner.shipping.session import objects_of_steps
from onyx_beam_runner.shipping.state.script_state import StepObjects
from onyx_beam_runner.submission import Submission
from onyx_runtime.processes.launcher import fork_server

hook.install()  # For a Python that skipped the `.pth` file.
mark_default_shards()
remember_signatures()


class OnyxRunner(PipelineRunner):
    def __init__(self) -> None:
        super().__init__()
        self.built_dofns: BuiltDoFns = {}
        self.step_objects: StepObjects | None = None
        self.returns_at_once = self.steps_have_bundle_limit = False
        fork_server(PRELOAD)  # It imports Beam while the user builds the pipeline.
        reuse_tracked_classes()

    def default_environment(self, options: PipelineOptions) -> Environment:
        capabilities = EmbeddedPythonEnvironment.default().capabilities()
        hints = resource_hints_from_options(options)
        if self.steps_have_bundle_limit:  # Beam would add the two together.
            hints.pop(BUNDLES_URN, None)
        return EmbeddedPythonEnvironment(capabilities, (), hints)

    def apply(self, transform: beam.PTransform, given: Any, options: PipelineOptions) -> Any:
        """Comes before Beam's own expansion, which for Kafka would download and start Java."""
        if (stand_in := stand_in_for(transform, options)) is not None:
            return apply_in_place(stand_in, given)
        return super().apply(transform, given, options)

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> OnyxResult:
        refuse(refused_by_probes(typed_options))
        if reasons := [*refused_by_probes(*ESSENTIAL_PROBES), *refused_transforms(pipeline)]:
            with Reporter(proto.Pipeline(), options, Settings.from_options(options)).submitting():
                refuse(reasons)
        # Beam would remove this empty folder after the run, which a killed driver never reaches.
        with suppress(OSError):
            os.rmdir(pipeline.local_tempdir)
        runner = copy.copy(self)  # Several threads may share this one.
        runner.built_dofns = built_dofns(pipeline)
        runner.step_objects = objects_of_steps(applied_transforms(pipeline.transforms_stack[0]))
        runner.returns_at_once = may_run_for_ever(pipeline, options)
        runner.steps_have_bundle_limit = BUNDLES_URN in pipeline.transforms_stack[0].resource_hints
        result: OnyxResult = PipelineRunner.run_pipeline(runner, pipeline, options)
        return result

    def run_portable_pipeline(
        self, pipeline: proto.Pipeline, options: PipelineOptions
    ) -> OnyxResult:
        refuse(refused_by_probes(typed_options, *ESSENTIAL_PROBES))
        settings = Settings.from_options(options)
        reporter = Reporter(pipeline, options, settings)
        with reporter.submitting():
            submission = Submission(
                pipeline, self.built_dofns, self.step_objects, options, settings
            )
            job = submission.start(on_end=reporter.finish)
        reporter.watch(job)
        result = OnyxResult(job)
        if not (self.returns_at_once or options.view_as(StandardOptions).no_wait_until_finish):
            result.wait_until_finish()
        return result

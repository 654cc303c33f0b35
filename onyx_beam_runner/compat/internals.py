"""Classes that we use as they are, from modules that Beam calls internal."""

from apache_beam.runners.common import Receiver
from apache_beam.runners.direct.clock import RealClock
from apache_beam.runners.pipeline_context import PipelineContext
from apache_beam.runners.worker.operations import InefficientExecutionWarning

__all__ = ["InefficientExecutionWarning", "PipelineContext", "RealClock", "Receiver"]

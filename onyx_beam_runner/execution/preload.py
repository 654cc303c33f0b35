"""What the fork server imports and warms up once, so that no executor or worker has to."""

import apache_beam as beam
import numpy as np
import pyarrow as pa

import onyx_beam_runner.execution.engine  # noqa: F401
import onyx_runtime.executor.supervisor
import onyx_runtime.executor.worker  # noqa: F401
from onyx_beam_runner.adapters.calls import direct_call
from onyx_beam_runner.adapters.dofns import LoadedDoFn
from onyx_runtime.data.frames import to_list

# Arrow imports pandas on its first conversion.
to_list(pa.array([b""]).take(pa.array(np.zeros(1, np.int64))))
direct_call(LoadedDoFn(beam.Map(str).fn, (), {}))

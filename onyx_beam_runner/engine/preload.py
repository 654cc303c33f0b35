"""What the fork server imports and warms up once, so that no executor or worker has to."""

from importlib import import_module

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions

from onyx_beam_runner.compat.calls import CallLayout, call_layouts
from onyx_beam_runner.compat.dofns import LoadedDoFn
from onyx_beam_runner.compat.pipe_inputs import refuse_pipes_in_read_all
from onyx_beam_runner.compat.signatures import remember_signatures
from onyx_ir.properties import Compression
from onyx_runtime.data.frames import NOTHING, Records, pack, to_list, unpack
from onyx_runtime.data.groups import Arrangement

_MODULES = (
    "onyx_beam_runner.engine.beam_engine",
    "onyx_beam_runner.engine.columns.runs.run",
    "onyx_beam_runner.engine.entry",
    "onyx_beam_runner.files.sinks",
    "onyx_runtime.executor.supervisor",
    "onyx_runtime.executor.worker",
    # Beam imports these only once a job runs.
    "apache_beam.testing.test_stream",
    "multiprocessing.dummy",
    "multiprocessing.synchronize",
)

for _name in _MODULES:
    import_module(_name)

remember_signatures()

# Each of these is slow the first time: it imports pandas, or compiles regular expressions.
_column = pa.array([b"a", b"b"])
_frames = pack(Records(_column, _column, NOTHING), [0, 2], Compression.LZ4)
to_list(Arrangement(unpack(*_frames), in_order=True).records(0, 1)[0].values)
if call_layouts:
    CallLayout.of(LoadedDoFn(beam.Map(str.split).fn))
refuse_pipes_in_read_all()
PipelineOptions([]).view_as(SetupOptions)

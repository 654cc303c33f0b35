"""Reading from a finished job's record where and how its steps ran."""

from onyx_beam_runner.model import operators as op


def stage_of(done, step):
    [stage] = [s for s in done.result.record.plan.stages if step in (v.name for v in s.vertices)]
    return stage


def attempts_of(done, step):
    stage = stage_of(done, step).id
    return [found for name, found in done.result.record.attempts.items() if name.stage == stage]


def types_running(done, step):
    """The types of the executors that ran the named step."""
    known = done.result.record.executors
    return {known[found.executor].spec.type for found in attempts_of(done, step)}


def compiled_steps(result):
    """The names of the steps whose operator takes a shortcut past Beam's own code."""
    vertices = (vertex for stage in result.record.plan.stages for vertex in stage.vertices)
    shortcuts = op.CompiledDoFn | op.ReadTextBlocks | op.WriteLines
    return {
        vertex.name
        for vertex in vertices
        if isinstance(vertex.operator, shortcuts) or getattr(vertex.operator, "inline", None)
    }


def records_into(result, step):
    """How many records entered the named step, over all committed tasks."""
    record = result.record
    ids = {v.id for stage in record.plan.stages for v in stage.vertices if v.name == step}
    work = (found.report.steps for found in record.committed.values())
    return sum(steps[vertex].records for steps in work for vertex in ids & steps.keys())

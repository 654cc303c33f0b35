def compiled_steps(result):
    record = result.record
    names = {vertex.id: vertex.name for stage in record.plan.stages for vertex in stage.vertices}
    return {names[v] for found in record.committed.values() for v in found.report.engine.compiled}


def records_into(result, step):
    record = result.record
    ids = {v.id for stage in record.plan.stages for v in stage.vertices if v.name == step}
    work = (found.report.steps for found in record.committed.values())
    return sum(steps[vertex].records for steps in work for vertex in ids & steps.keys())

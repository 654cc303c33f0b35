"""Building the flags for a test's own policy and executors."""

import json
from itertools import count

from onyx_beam_runner.extend import Policy, annotates

_numbers = count()


def policy(*passes, **parts):
    """Makes a policy of these passes and parts, and returns the flag that loads it."""
    name = f"POLICY_{next(_numbers)}"
    globals()[name] = Policy(name, passes=passes, **parts)
    return f"--onyx_policy={__name__}:{name}"


def setting(prop, value, step):
    """A pass that sets a property on the named step, or on the edges into it."""

    @annotates(prop)
    def users_pass(dag):
        nodes = [vertex for vertex in dag.vertices if vertex.name == step]
        assert nodes, [vertex.name for vertex in dag.vertices]
        if prop.on == "edge":
            nodes = [edge for vertex in nodes for edge in dag.edges_into(vertex)]
            nodes = [edge for edge in nodes if edge.port] or nodes
        return dag.annotated(prop, dict.fromkeys(nodes, value))

    return users_pass


def executors(folder, *entries):
    """Writes an executor file with these entries, and returns the flag that loads it."""
    path = folder / "executors.json"
    path.write_text(json.dumps(entries))
    return f"--onyx_executors={path}"

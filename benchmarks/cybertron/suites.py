"""The sets of workloads, by the name that `--suite` takes."""

from benchmarks.cybertron.everyday import EVERYDAY
from benchmarks.cybertron.paper import WORKLOADS

SUITES = {"paper": WORKLOADS, "everyday": EVERYDAY}
ALL_WORKLOADS = WORKLOADS | EVERYDAY

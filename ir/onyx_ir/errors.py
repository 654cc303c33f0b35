"""The error that building a plan raises."""


class PlanError(ValueError):
    """A graph, pass or policy that cannot become a plan."""

class PlanError(ValueError):
    """A graph, pass or policy that cannot become a plan."""

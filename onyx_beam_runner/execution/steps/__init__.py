"""One class for each kind of step. Each writes its own part of a generated loop."""

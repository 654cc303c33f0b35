"""One class for each kind of operator. Each writes its own part of a generated loop."""

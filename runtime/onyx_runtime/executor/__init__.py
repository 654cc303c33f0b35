"""An executor: a supervisor that moves blocks, and a worker process for each slot."""

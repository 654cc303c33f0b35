"""Records in a worker: framing, partitioning, grouping and spilling."""

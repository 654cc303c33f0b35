"""Running the steps of a stage in a worker."""

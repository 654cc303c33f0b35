"""Runs the plan's operators in a worker. It chooses nothing: the driver has decided."""

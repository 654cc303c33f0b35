"""The scheduler's I/O, in the driver's process."""

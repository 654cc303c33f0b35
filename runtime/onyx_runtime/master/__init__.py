"""The master: it runs the scheduler and does all its I/O, in the driver's process."""

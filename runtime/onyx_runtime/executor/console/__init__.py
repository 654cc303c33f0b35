"""Giving a worker the script's standard streams, descriptors, loggers and warnings."""

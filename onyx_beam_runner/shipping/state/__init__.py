"""Giving a worker the values that the script's process held at `run()`."""

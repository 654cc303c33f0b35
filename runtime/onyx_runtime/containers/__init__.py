"""Where executors come from."""

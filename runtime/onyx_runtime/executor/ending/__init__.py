"""Ending a worker as Python ends a script, but without tearing down what the fork server loaded."""

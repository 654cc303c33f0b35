"""Benchmarks of Cybertron on the workloads of its paper."""

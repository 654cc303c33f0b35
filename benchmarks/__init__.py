"""Benchmarks. Each runs its contenders as whole processes, in one go, and prints ratios."""

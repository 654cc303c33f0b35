"""The Onyx runtime: runs a physical plan on executors, whatever engine its tasks use."""

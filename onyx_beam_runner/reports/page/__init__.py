"""The HTML report: one file, which asks the network for nothing."""

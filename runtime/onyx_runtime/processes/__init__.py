"""Starting processes on this machine, and leaving none behind."""

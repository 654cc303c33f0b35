"""What is done for one key at a time: windows, panes, state and timers."""

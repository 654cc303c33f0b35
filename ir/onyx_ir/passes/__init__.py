"""Passes: functions from graph to graph that declare what they need and write."""

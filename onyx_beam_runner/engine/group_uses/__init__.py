"""Tells from user code whether it needs a real list, or can read a large group from disk."""

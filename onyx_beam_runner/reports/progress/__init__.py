"""Showing a job while it runs."""

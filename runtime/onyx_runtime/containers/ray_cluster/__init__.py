"""Executors as actors on a Ray cluster. Ray is optional, so this file imports nothing."""

"""Generates the Python loop that carries a record through a stage's steps."""

"""Finds the user's functions inside Beam's, their source, and what their names refer to."""

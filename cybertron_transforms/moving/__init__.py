"""Finds the pure code at the start of a consumer, and moves it before the shuffle."""

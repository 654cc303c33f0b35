"""Finds out what a consumer can observe of one record, by abstract interpretation of its source."""

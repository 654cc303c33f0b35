"""Turns records into the bytes that cross an edge between stages."""

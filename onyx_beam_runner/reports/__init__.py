"""Telling people what a job is doing, and what it did."""

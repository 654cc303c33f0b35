"""Turns a Beam pipeline into a physical plan, in the driver."""

"""Authenticated calls between the master and executors, and among executors."""

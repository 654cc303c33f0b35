"""Chooses where a job's executors run, and checks what other machines need."""

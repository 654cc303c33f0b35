"""Runs checks as steps. Each is a function that returns true if it sees what the script set."""

import os
import sys

import apache_beam as beam


def outcome(_, name, check):
    try:
        found = check()
    except Exception as error:
        found = repr(error)
    print(name, "holds" if found is True else f"fails: {found}")


def run(checks):
    """In one job, or with ONE_JOB_EACH set in one each, so that no check helps another's reach."""
    jobs = [{name: checks[name]} for name in checks] if os.getenv("ONE_JOB_EACH") else [checks]
    for job in jobs:
        with beam.Pipeline(argv=sys.argv[1:]) as p:
            once = p | beam.Impulse()
            for name, check in job.items():
                once | name >> beam.Map(outcome, name, check)
    print(len(checks), "checked")

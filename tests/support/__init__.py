"""Helpers that more than one test folder uses. The most common ones are exported here."""

from tests.support.files import ROOT, read_shards
from tests.support.pipelines import ONYX, REFERENCE, run
from tests.support.scripts import run_script, write_script
from tests.support.waiting import wait_for

__all__ = [
    "ONYX",
    "REFERENCE",
    "ROOT",
    "read_shards",
    "run",
    "run_script",
    "wait_for",
    "write_script",
]

"""The installed Beam's version, for tests of what differs between releases."""

from importlib.metadata import version

BEAM = tuple(map(int, version("apache-beam").split(".")[:2]))

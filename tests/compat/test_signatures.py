"""Beam reads the signatures of its own methods once, and those of the user's every time."""

import apache_beam as beam
from apache_beam.transforms import core

from onyx_beam_runner.compat import signatures


def test_only_beams_own_methods_are_remembered(monkeypatch):
    class Scale(beam.DoFn):
        def process(self, element, factor=2):
            yield element * factor

    signatures.remember_signatures()
    assert core.get_function_arguments(Scale(), "process") == (["element", "factor"], [2])
    assert core.get_function_arguments(Scale(), "with_input_types") == ([], [])
    Scale.process.__defaults__ = (3,)
    read, beams = [], signatures.get_signature
    monkeypatch.setattr(signatures, "get_signature", lambda one: read.append(one) or beams(one))
    assert core.get_function_arguments(Scale(), "process") == (["element", "factor"], [3])
    assert core.get_function_arguments(Scale(), "with_input_types") == ([], [])
    assert [method.__name__ for method in read] == ["process"]

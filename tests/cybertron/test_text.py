"""Constraint-based encoding: what a string becomes."""

import apache_beam as beam
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cybertron_transforms import Techniques
from cybertron_transforms.wire.packing import Packer
from cybertron_transforms.wire.ranges import concretize
from tests.cybertron.harness import compare

TAIL = " and then a long tail that nothing reads"


def arrives_as(function, text, **techniques):
    result = compare(beam.Map(function), [text], grouped=False, techniques=Techniques(**techniques))
    return result.decoded[0]


def ip_and_flags(field):
    flags = ip = None
    for token in field.split(";"):
        if token.startswith("flags="):
            flags = token[8:]
        if token.startswith("ip="):
            ip = token[3:]
    return ip, flags


FIGURE_2 = "ip=192.168.0.1;scheduler=611;flags=0x4C0;action=b123"


def test_figure_2_is_filled_as_in_the_paper():
    assert arrives_as(ip_and_flags, FIGURE_2, deletion=False) == (
        "ip=192.168.0.1;$$$$$$$$$$$$$;flags=$$4C0;"
    )


def test_figure_2_loses_its_unused_tokens_when_no_position_is_observed():
    result = compare(beam.Map(ip_and_flags), [FIGURE_2], grouped=False)
    assert result.decoded == ["ip=192.168.0.1;;flags=0x4C0;"]
    assert result.plan.shadow.endswith("def restore(record):\n    return record\n")


@pytest.mark.parametrize(
    ("function", "text", "expected"),
    [
        (lambda s: s.split(",")[1], "first,second,third,fourth", ",second"),
        (lambda s: s.split(",")[-1], "first,second,third,fourth", ",,,fourth"),
        (lambda s: len(s.split(",")), "first,second,third", ",,"),
        (lambda s: s.split()[2], " first \t second third" + TAIL, "$ $ third"),
        (lambda s: s.split("::")[1], "first::second::third" + TAIL, "$$$$$::second::"),
        (lambda s: s.rsplit(",", 1)[1], "first,second,third", ",third"),
        (lambda s: s.partition("=")[2], "a long name=value", "$$$$$$$$$$$=value"),
        (lambda s: s.rpartition("/")[0], "a/b/" + TAIL, "a/b/"),
        (lambda s: s[4:6], "abcdef" + TAIL, "$$$$ef"),
        (lambda s: s[-2:], "abcdefghijkl", "$$$$$$$$$$kl"),
        (lambda s: s.find("ef"), "abcdef" + TAIL, "$$$$ef"),
        (lambda s: s.find("missing"), TAIL, ""),
        (lambda s: "cd" in s, "abcd" + TAIL, "$$cd"),
        (lambda s: s.startswith("ab"), "abcd" + TAIL, "ab"),
        (lambda s: s.endswith("kl"), "abcdefghijkl", "$$$$$$$$$$kl"),
        (lambda s: s == "yes", TAIL, ""),
        (lambda s: s == "", TAIL, "$"),
        (lambda s: len(s), "abcdefghijkl", "$" * 12),
        (lambda s: s.count("ab"), "abcdefgab" + TAIL, "ab$$$$$ab"),
        (lambda s: s.strip()[:2], "  abcdefghijkl\n", "  ab$$$$$$$$$$\n"),
        (lambda s: s.lower().startswith("get"), "GeT" + TAIL, "GeT"),
        (lambda s: s.upper()[1:3], "abc" + TAIL, "$bc"),
        (lambda s: dict(p.split("=") for p in s.split(";"))["b"], "a=long;b=2;c=long", "a=;b=2;c="),
        (lambda s: "$" in s, "abcdefgh$" + TAIL, "~~~~~~~~$"),
        (lambda s: s.split(b",")[1][:2], b"first,second,\xff\xfe", b",se"),
    ],
)
def test_only_the_observed_ranges_are_kept(function, text, expected):
    assert arrives_as(function, text) == expected


def test_case_is_not_tracked_beyond_ascii():
    text = "İİİ;ID=7" + TAIL
    assert arrives_as(lambda s: s.lower().find(";id="), text) == text


def test_cutting_the_tail_does_not_create_an_equality():
    def consumer(s):
        return s.startswith("ab"), s == "ab"

    assert arrives_as(consumer, "ab" + TAIL) == "ab" + "$" * len(TAIL)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda s: (s.split(",")[0].find("b"), s.split(",")[-1].find("c")), "abc" + TAIL),
        (lambda s: s.split()[0].split(",")[0], ",first second" + TAIL),
        (lambda s: (s.split(" ")[0].split()[1], s.split(" ")[1]), "a\tb c" + TAIL),
        (lambda s: (s.split("aba")[1][:2], s.split("aba")[2]), "xabaabxabay" + TAIL),
        (lambda s: (s.find("a", -3), s[:2]), "aaa" + TAIL + "xyz"),
    ],
)
def test_shrinking_one_part_does_not_disturb_another(function, text):
    assert function(arrives_as(function, text)) == function(text)


def test_a_statement_that_may_see_an_earlier_record_is_still_tracked():
    """Figure 9 of the paper."""

    def consumer(group):
        latest = ""
        for flag, text in group[1]:
            if flag:
                latest = text
            yield latest.find("needle")

    result = compare(consumer, [(True, "a needle" + TAIL), (False, "the needle" + TAIL)])
    assert result.decoded[0] == (True, "$$needle")
    assert result.sizes_after[1] <= 6


def test_constants_travel_as_indexes():
    consumer = beam.Map(lambda s: "a rather long constant" in s)
    records = ["a rather long constant" + TAIL]
    with_table = compare(consumer, records, grouped=False)
    without = compare(consumer, records, grouped=False, techniques=Techniques(constants=False))
    assert (with_table.sizes_after, without.sizes_after) == ([4], [24])


def test_long_text_does_not_decode_to_many_times_its_encoded_size():
    result = compare(beam.Map(len), ["x" * 100_000], grouped=False)
    assert 7 < result.ratio <= 8


def test_overlapping_and_adjacent_ranges_merge():
    assert concretize("abcdefghij", [(3, 5), (1, 2), (2, 4), (8, 8)], "$") == "$bcde$$$"


@settings(deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(["$", "$$$", "$" * 95, "$" * 3000, "\x1b", "abc", "ab", "\n", "é"]))
)
def test_packing_is_lossless(pieces):
    text = "".join(pieces)
    for packer, value in [
        (Packer("$", ["abc", "\x1bab"]), text),
        (Packer(b"$", [b"abc"]), text.encode()),
    ]:
        assert packer.unpack(packer.pack(value)) == value

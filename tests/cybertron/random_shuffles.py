"""Seeded steps that send their records through a second shuffle, to a consumer of documents."""

import random

import apache_beam as beam

from cybertron_transforms import Codec, Shuffle, Step, plan_edge
from cybertron_transforms.wire.marker import Alarm
from tests.cybertron import random_documents
from tests.cybertron.harness import GENERIC_CODER, as_dofn, chain, outcome, watching
from tests.cybertron.random_programs import load

RELAY = """
def relay(group):
    for v in group[1]:
        if {condition}:
            yield {key}, {value}
"""
VALUES = [
    *["v"] * 6,
    "v.copy()",
    "[v, v.get('inner')]",
    "[('kind', v.get('text')), ('inner', v)]",
    "{0: v, 'items': {0: v}}",
    "{**v, 'kind': 'a'}",
    "v.get('inner')",
    "{'kind': v.get('text'), 'inner': v, 'items': [v], 'blob': v.get('blob')}",
]
CODERS = [GENERIC_CODER, beam.coders.MapCoder(beam.coders.StrUtf8Coder(), GENERIC_CODER)]


def shuffled(plan, coder, values, choose):
    """Returns the receiver's codec, what it decodes, and the bytes sent for each value."""
    sender, receiver = Codec(plan, coder), Codec(plan, coder)
    sender.let_markers_pass()
    assert sender.announce_moving()
    ways = [*sender.ways, lambda value, whole: whole]
    sent = [choose(ways)(value, sender.encode_whole(value)) for value in values]
    assert receiver.legend.learn(sender.legend.entries) is None
    return receiver, receiver.decode_all(sent), sent


def check_seed(seed):
    """Returns how many records the first shuffle shrank, and how many there were."""
    rng = random.Random(seed)
    if seed % 5:
        source = random_documents.Program(rng).source()
        records = [random_documents.document(rng, 2) for _ in range(8)]
        condition, value = rng.choice(["True", "v.get('kind') != 'a'"]), rng.choice(VALUES)
        source += RELAY.format(condition=condition, key="str(v.get('number'))", value=value)
        coder = rng.choice(CODERS) if value in ("v", "v.copy()") else GENERIC_CODER
    else:
        source, coder = random_documents.message_source(rng), GENERIC_CODER
        records = [random_documents.message(rng, 2) for _ in range(8)]
        source += RELAY.format(condition="v.name != 'a'", key="0", value="v")
    namespace = load(source)
    namespace["scramble"] = random_documents.scramble
    last = chain(beam.FlatMap(namespace["consume"], ["number", "text"]))
    second = plan_edge(last, grouped=True, coder=coder, may_move=True)
    if not second.uses:
        return 0, len(records)
    onward = {None: [Shuffle("second", second.uses, has_keys=True)]}
    relay = [Step("relay", as_dofn(namespace["relay"]), outputs=onward)]
    first = plan_edge(relay, grouped=True, coder=GENERIC_CODER)
    assert "the analysis failed" not in f"{first}{second}"

    def relayed(values):
        return [value for _, value in namespace["relay"](("key", values))]

    whole, alarm = list(map(GENERIC_CODER.encode, records)), Alarm()
    plain = [coder.decode(coder.encode(v)) for v in relayed(map(GENERIC_CODER.decode, whole))]
    try:
        expected = outcome(last, [("key", plain)])
        _, arrived, sent = shuffled(first, GENERIC_CODER, records, lambda ways: ways[0])
        receiver, arrived, _ = shuffled(second, coder, relayed(arrived), rng.choice)
        with watching(receiver, last):
            assert outcome(last, [("key", arrived)]) == expected, f"{first}\n\n{second}"
        assert alarm.reason() is None
    except BaseException as error:
        error.add_note(f"Seed {seed}:\n{source}")
        raise
    return sum(a != b for a, b in zip(sent, whole, strict=True)), len(records)

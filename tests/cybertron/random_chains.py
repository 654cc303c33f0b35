"""Seeded chains of string operations on text of a few letters, where coincidences are the rule."""

import random

from cybertron_transforms import Techniques
from tests.cybertron.harness import compare
from tests.cybertron.random_programs import load

LETTERS = "aab,,;; \tA$İ"
NEEDLES = ["a", "b", "ab", "aa", ",", ";", " ", ",;", ";;", "a,"]


def narrowing(rng, needle):
    def index():
        return rng.choice([0, 0, 1, 1, 2, -1, -2])

    def bound():
        return rng.choice(["", "", index(), 4, -4])

    separator = rng.choice([needle(), needle(), "None", "','", "' '"])
    split = rng.choice([f".split({separator})"] * 5 + [f".split({separator}, {index()})"])
    split = rng.choice([split] * 6 + [f".rsplit({needle()}, {index()})", f".partition({needle()})"])
    return rng.choice(
        [f"{split}[{index()}]"] * 6
        + [f"{split}[{bound()}:{bound()}][{index()}]", f"[{bound()}:{bound()}]"] * 2
        + [f".{rng.choice(['strip', 'lstrip', 'rstrip'])}({rng.choice(['', needle()])})"]
        + [f".{rng.choice(['removeprefix', 'removesuffix'])}({needle()})", ".lower()"]
    )


def observation(rng, needle, subject):
    method = rng.choice(["find", "rfind", "count", "startswith", "endswith"])
    return rng.choice(
        [subject] * 3
        + [f"{subject}.{method}({needle()})"] * 3
        + [f"len({subject})", f"bool({subject})", f"{subject} == {needle()}", f"{subject} == ''"]
        + [f"{needle()} in {subject}", f"{subject}.find({needle()}, {rng.choice([-3, -1, 2])})"]
        + [
            f"len({subject}.split({rng.choice(['', needle()])}))",
            f"{subject}[{rng.choice([1, -1])}]",
        ]
        + [f"[t.startswith({needle()}) and t[1:] for t in {subject}.split({needle()})]"]
    )


def source_for(rng):
    needles = rng.sample(NEEDLES, 3)

    def needle():
        return repr(rng.choice(needles))

    subjects = ["record['text']"]
    for _ in range(rng.randrange(5)):
        subjects.append(rng.choice(subjects[-2:]) + narrowing(rng, needle))
    if subjects[-1].endswith(")[0]") and rng.random() < 0.6:
        # The same list, indexed from the other end.
        subjects.append(subjects[-1].rpartition("[")[0] + "[-1]")
    lines = ["def consume(record):"]
    for _ in range(rng.randint(1, 3)):
        seen = observation(rng, needle, rng.choice([*subjects[-2:] * 4, *subjects]))
        lines += ["    try:", f"        yield {seen}", "    except Exception as error:"]
        lines.append("        yield repr(error)")
    return "\n".join(lines) + "\n"


def check_seed(seed):
    """Returns how many of the seed's strings were changed, and how many there were."""
    rng = random.Random(seed)
    source = source_for(rng)
    texts = [
        "".join(rng.choices(LETTERS[: rng.randint(7, 12)], k=rng.randrange(14))) for _ in range(80)
    ]
    records = [
        {"text": text, "unused": "so that even short text is worth shrinking"} for text in texts
    ]
    techniques = Techniques(deletion=rng.random() < 0.85)
    try:
        result = compare(load(source)["consume"], records, grouped=False, techniques=techniques)
    except BaseException as error:
        error.add_note(f"Seed {seed}:\n{source}")
        raise
    arrived = (record.get("text") for record in result.decoded)
    return sum(new != old for new, old in zip(arrived, texts, strict=True)), len(texts)

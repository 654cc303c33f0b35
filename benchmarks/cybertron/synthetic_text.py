"""Synthetic text: Zipf-distributed words, and identifiers that are truly random."""

import base64
import itertools
import random
import uuid
from datetime import datetime, timedelta

EPOCH = datetime(2013, 1, 20)
SHARDS = 16
BROWSERS = [
    "Mozilla/5.0 (compatible; MSIE 9.0; Windows NT 6.1; Trident/5.0)",
    "Mozilla/5.0 (Windows NT 6.1; WOW64) AppleWebKit/537.17 Chrome/24.0.1312.52 Safari/537.17",
    "Mozilla/5.0 (Windows NT 5.1; rv:18.0) Gecko/20100101 Firefox/18.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 6_0_1 like Mac OS X) AppleWebKit/536.26 Mobile/10A523",
]


def _vocabulary(size: int) -> list[str]:
    rng = random.Random(0)
    syllables = [c + v for c in "bcdfghklmnprstvw" for v in "aeiou"]
    return ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(size)]


WORDS = _vocabulary(8000)
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def words(rng: random.Random, low: int, high: int) -> list[str]:
    return rng.choices(WORDS, cum_weights=ZIPF, k=rng.randint(low, high))


def guid(rng: random.Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def base64_id(rng: random.Random) -> str:
    return base64.b64encode(rng.randbytes(16)).decode()


def ip_address(rng: random.Random) -> str:
    return ".".join(str(rng.randrange(1, 255)) for _ in range(4))


def moment(rng: random.Random, span: int = 86_400) -> datetime:
    return EPOCH + timedelta(seconds=rng.randrange(span))


def site(rng: random.Random, count: int = 200) -> str:
    return WORDS[100 + int(count * rng.random() ** 3)] + ".example"


def web_url(rng: random.Random, host: str | None = None) -> str:
    path = "/".join("-".join(words(rng, 1, 3)) for _ in range(rng.randint(1, 5)))
    query = f"?sid={rng.getrandbits(64):x}&ref={rng.choice(WORDS)}" if rng.random() < 0.5 else ""
    return f"http://{rng.choice(['www.', ''])}{host or site(rng)}/{path}{query}"


def file_path(rng: random.Random) -> str:
    return "/".join(words(rng, 4, 9)) + rng.choice([".cs", ".dll", ".xml"])

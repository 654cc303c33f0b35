"""The workloads of the Cybertron paper as Beam pipelines.

These are the ten cases of section 5.1 and the examples of Figure 2, Figure 4 and
Table 1. The paper's jobs and logs are not public: the data here is synthetic, and
it and the code are model-written after the paper's descriptions. Field sizes are
guesses, so savings measured here cannot be compared with the paper's numbers.

For the paper's mapper cases (6 to 10 and Figure 2), the raw line crosses the
GroupByKey under a shard number and is parsed after it. No output depends on the
order of the values in a group.
"""

import dataclasses
import itertools
import random
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import apache_beam as beam

from benchmarks.cybertron.synthetic_text import (
    BROWSERS,
    SHARDS,
    WORDS,
    base64_id,
    file_path,
    guid,
    ip_address,
    moment,
    site,
    web_url,
    words,
)
from benchmarks.cybertron.workload import Workload

# Case 1, RevenueByPosition.

POSITIONS = ["ML1", "ML2", "ML3", "SB1", "SB2", "SB3", "BT1"]


def ad_events(n: int, seed: int) -> Iterator[tuple[str, dict[str, Any]]]:
    rng = random.Random(seed)
    for _ in range(n):
        clicked = rng.random() < 0.2
        yield (
            f"campaign-{rng.randrange(40)}",
            {
                "event_id": guid(rng),
                "position": rng.choice(POSITIONS) if rng.random() < 0.99 else "unknown",
                "revenue_cents": rng.randrange(5, 400) if clicked else 0,
                "clicked": clicked,
                "match_type": rng.choice(["exact", "phrase", "broad"]),
                "listing_id": rng.getrandbits(40),
                "market": rng.choice(["en-US", "en-GB", "fr-FR"]),
            },
        )


class RevenueByPosition(beam.DoFn):
    def process(self, element: Any) -> Iterator[Any]:
        campaign, events = element
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for event in events:
            position = event["position"]
            if len(position) != 3:
                continue
            stats = totals[position]
            stats["impressions"] += 1
            stats["revenue"] += event["revenue_cents"]
            if event["clicked"]:
                stats[f"{event['match_type']}_clicks"] += 1
        for position, stats in totals.items():
            yield campaign, position, sorted(stats.items())


def ad_event_needed(event: dict[str, Any]) -> tuple[Any, ...] | None:
    if len(event["position"]) != 3:
        return None
    return (
        event["position"],
        event["revenue_cents"],
        event["match_type"] if event["clicked"] else None,
    )


# Case 2, PageGem.


@dataclasses.dataclass
class ProductMention:
    page_url: str
    page_title: str
    video_url: str
    product: str
    category: str
    rank: float
    snippet: str


def product_mentions(n: int, seed: int) -> Iterator[tuple[str, ProductMention]]:
    rng = random.Random(seed)
    pages = [(web_url(rng), " ".join(words(rng, 4, 9))) for _ in range(n // 8 + 1)]
    for _ in range(n):
        url, title = rng.choice(pages)
        yield (
            url,
            ProductMention(
                page_url=url,
                page_title=title,
                video_url=f"http://video.example/v/{rng.getrandbits(64):x}",
                product=" ".join(words(rng, 2, 4)) + f" {rng.randrange(100, 9999)}",
                category=rng.choice(["camera", "laptop", "phone", "television"]),
                rank=round(rng.random(), 4),
                snippet=" ".join(words(rng, 8, 20)),
            ),
        )


def rank_products(url: str, mentions: Iterable[ProductMention]) -> Any:
    ranked = sorted(mentions, key=lambda m: (-m.rank, m.product, m.category))
    return url, [(m.product, m.category, m.rank) for m in ranked]


# Case 3, InternalSysReport, and Table 1.


class Report(NamedTuple):
    workflow: str
    report_key: str
    payload: str


REPORT_TIME = "%m/%d/%Y %I:%M:%S %p"


def system_reports(n: int, seed: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """As in the paper, 2% of the rows hold a start or an end time."""
    rng = random.Random(seed)
    for _ in range(n):
        workflow = f"{rng.choice(['Build', 'Deploy', 'Index'])}-{rng.randrange(n // 600 + 1)}"
        if rng.random() < 0.02:
            report_key = rng.choice(["StartTime", "EndTime"])
            payload = (moment(rng, 3600) + timedelta(hours=report_key == "EndTime")).strftime(
                REPORT_TIME
            )
        elif rng.random() < 0.6:
            report_key, payload = "FileName", file_path(rng)
        else:
            report_key, payload = "Message", " ".join(words(rng, 8, 30))
        yield (
            workflow,
            {
                "workflow": workflow,
                "event": rng.choice(["compile", "test", "publish"]),
                "machine": f"bld{rng.randrange(500):03d}",
                "activity_id": guid(rng),
                "report_key": report_key,
                "payload": payload,
            },
        )


class EventDurations(beam.DoFn):
    def process(self, element: Any) -> Iterator[Any]:
        workflow, rows = element
        starts, ends = defaultdict(list), defaultdict(list)
        for row in rows:
            if row["report_key"] == "StartTime":
                starts[row["event"]].append(self._parse_time(row["payload"]))
            elif row["report_key"] == "EndTime":
                ends[row["event"]].append(self._parse_time(row["payload"]))
        for event in starts.keys() & ends.keys():
            yield workflow, event, (max(ends[event]) - min(starts[event])).total_seconds()

    @staticmethod
    def _parse_time(text: str) -> datetime:
        return datetime.strptime(text, REPORT_TIME)


def system_report_needed(row: dict[str, Any]) -> tuple[Any, ...] | None:
    if row["report_key"] in ("StartTime", "EndTime"):
        return row["event"], row["report_key"] == "StartTime", row["payload"]
    return None


def workflow_log(n: int, seed: int) -> Iterator[tuple[str, Report]]:
    """Each workflow has a start, an end and some tens of file names."""
    rng = random.Random(seed)

    def rows() -> Iterator[Report]:
        for run in itertools.count():
            name, start = f"Build-{run}", moment(rng)
            yield Report(name, "StartTime", start.strftime(REPORT_TIME))
            for _ in range(rng.randint(2, 60)):
                yield Report(name, "FileName", file_path(rng))
            end = start + timedelta(seconds=rng.randrange(60, 7200))
            yield Report(name, "EndTime", end.strftime(REPORT_TIME))

    return ((row.workflow, row) for row in itertools.islice(rows(), n))


def summarize_workflow(name: str, reports: Iterable[Report]) -> Any:
    start = end = None
    files = 0
    for report in reports:
        if report.report_key == "StartTime":
            start = datetime.strptime(report.payload, REPORT_TIME)
        elif report.report_key == "EndTime":
            end = datetime.strptime(report.payload, REPORT_TIME)
        elif report.report_key == "FileName":
            files += 1
    duration = (end - start).total_seconds() if start and end else None
    return name, duration, files


def report_needed(report: Report) -> Any:
    return (
        0 if report.report_key == "FileName" else (report.report_key == "StartTime", report.payload)
    )


# Case 4, HostRule.


def crawler_log(n: int, seed: int) -> Iterator[tuple[str, str]]:
    rng = random.Random(seed)
    urls = [web_url(rng) for _ in range(n // 20 + 1)]
    for _ in range(n):
        kind = rng.randrange(2)
        tail = (
            [ip_address(rng) for _ in range(rng.randint(20, 80))] if kind else words(rng, 40, 160)
        )
        numbers = [
            kind,
            rng.choice([200] * 8 + [404, 503]),
            rng.randrange(200_000),
            rng.randrange(20, 3000),
        ]
        yield rng.choice(urls), " ".join([*map(str, numbers), *tail])


def crawl_statistics(url: str, entries: Iterable[str]) -> Any:
    fetches = errors = total_bytes = slowest = 0
    for entry in entries:
        status, size, latency = map(int, entry.split()[1:4])
        fetches += 1
        if status >= 400:
            errors += 1
        total_bytes += size
        slowest = max(slowest, latency)
    return {
        "url": url,
        "fetches": fetches,
        "errors": errors,
        "bytes": total_bytes,
        "slowest_ms": slowest,
    }


def crawl_entry_needed(entry: str) -> tuple[Any, ...]:
    status, size, latency = map(int, entry.split()[1:4])
    return status >= 400, size, latency


# Case 5, FollowAnalysis.


class Click(NamedTuple):
    user_id: str
    client_ip: str
    user_agent: str
    url: str
    query: str
    timestamp: int


def search_clicks(n: int, seed: int) -> Iterator[tuple[str, Click]]:
    rng = random.Random(seed)
    users = [(guid(rng), ip_address(rng), rng.choice(BROWSERS)) for _ in range(n // 25 + 1)]
    for _ in range(n):
        user = rng.choice(users)
        host = rng.choice(["shop.example", "reviews.example", site(rng), site(rng)])
        at = 1_358_640_000 + rng.randrange(86_400)
        yield user[0], Click(*user, web_url(rng, host), " ".join(words(rng, 1, 5)), at)


def domain_and_depth(url: str) -> tuple[str, int]:
    parts = url.split("/")
    return parts[2].removeprefix("www."), len(parts) - 3


class FollowAnalysis(beam.DoFn):
    """Finds the clicks on `target` that directly follow a click on `origin`."""

    def __init__(self, origin: str, target: str) -> None:
        self.origin = origin
        self.target = target

    def process(self, element: Any) -> Iterator[Any]:
        user, clicks = element
        trail = sorted((click.timestamp, *domain_and_depth(click.url)) for click in clicks)
        for (before, previous, _), (after, domain, depth) in itertools.pairwise(trail):
            if previous == self.origin and domain == self.target:
                yield user, after - before, depth


# Case 6, FatigueMeasure, and Figure 2: the advertisement log of Figure 1.


def ad_log(n: int, seed: int) -> Iterator[tuple[int, str]]:
    rng = random.Random(seed)
    users = [(f"{rng.getrandbits(64):016x}", ip_address(rng)) for _ in range(n // 40 + 1)]
    for _ in range(n):
        number = rng.randrange(len(users))
        user, ip = users[number]
        event = "CLICK" if rng.random() < 0.1 else "IMPRESSION"
        details = [
            f"ip={ip}",
            f"scheduler={rng.randrange(1000)}",
            f"flags=0x{rng.randrange(4096):03X}",
        ]
        details += [
            f"{name}={rng.getrandbits(32):x}"
            for name in ("action", "ad", "slot")
            if rng.random() < 0.7
        ]
        rng.shuffle(details)
        fields = [guid(rng), str(rng.randrange(100, 120)), "WEB", event]
        fields += [
            moment(rng, 14_400).strftime("%Y-%m-%d %H:%M:%S"),
            site(rng, 6),
            event,
            ";".join(details),
        ]
        data = "/".join(f"{word}.{rng.getrandbits(24):x}" for word in words(rng, 1, 4))
        optional = [
            ("MUID", user),
            ("ANID", guid(rng)),
            ("EXT_DATA", f"len={len(data)};data=v3/{data}"),
        ]
        for pair in optional:
            if rng.random() < 0.95:
                fields += pair
        yield number % SHARDS, ",".join(fields)


class FatigueMeasure(beam.DoFn):
    """Counts impressions and clicks by user, site, and recent impressions of that site."""

    def __init__(self, window_minutes: int = 30) -> None:
        self.window = timedelta(minutes=window_minutes)

    @staticmethod
    def parse(line: str) -> tuple[str, str, str, bool] | None:
        fields = line.split(",")
        properties = dict(zip(fields[8::2], fields[9::2], strict=False))
        if "MUID" not in properties:
            return None
        return properties["MUID"], fields[5], fields[4], fields[3] == "CLICK"

    def process(self, element: Any) -> Iterator[Any]:
        _, lines = element
        history = defaultdict(list)
        for line in lines:
            parsed = self.parse(line)
            if parsed is not None:
                user, site_name, stamp, is_click = parsed
                history[user, site_name].append((datetime.fromisoformat(stamp), is_click))
        for (user, site_name), events in history.items():
            recent: deque[datetime] = deque()
            counts: dict[int, list[int]] = defaultdict(lambda: [0, 0])
            for when, is_click in sorted(events):
                while recent and when - recent[0] > self.window:
                    recent.popleft()
                if not is_click:
                    recent.append(when)
                counts[len(recent)][is_click] += 1
            for level, (impressions, clicks) in counts.items():
                yield user, site_name, level, impressions, clicks


def ip_and_flags(line: str) -> tuple[str | None, str | None]:
    fields = line.split(",")
    flags = ip = None
    for token in fields[7].split(";"):
        if token.startswith("flags="):
            flags = token[8:]
        if token.startswith("ip="):
            ip = token[3:]
    return ip, flags


def extract_ips_and_flags(shard: int, lines: Iterable[str]) -> Iterator[Any]:
    for line in lines:
        yield ip_and_flags(line)


# Case 7, AnswerRelativeness.

DOMAINS = [
    "sports",
    "music",
    "movies",
    "finance",
    "weather",
    "travel",
    "health",
    "news",
    "adult",
    "other",
]
REPORTED_DOMAINS = frozenset(DOMAINS[:8])


def relevance_log(n: int, seed: int) -> Iterator[tuple[int, str]]:
    rng = random.Random(seed)
    for _ in range(n):
        scores = ";".join(f"{d}={rng.random() ** 4:.3f}" for d in rng.sample(DOMAINS, len(DOMAINS)))
        event = rng.choice(["AnswerServed", "AnswerRanked", "AnswerSuppressed"]) + rng.choice(
            ["Web", "Mobile"]
        )
        yield (
            rng.randrange(SHARDS),
            "\t".join([moment(rng).isoformat(), event, str(rng.getrandbits(32)), scores]),
        )


def sum_relevance(shard: int, lines: Iterable[str]) -> list[Any]:
    thousandths: Counter[str] = Counter()
    for line in lines:
        *_, scores = line.split("\t")
        for pair in scores.split(";"):
            domain, score = pair.split("=")
            if domain in REPORTED_DOMAINS:
                thousandths[domain] += round(float(score) * 1000)
    return [(shard, domain, total / 1000) for domain, total in thousandths.items()]


def relevance_needed(line: str) -> tuple[Any, ...]:
    scores = dict(pair.split("=") for pair in line.split("\t")[-1].split(";"))
    return tuple(round(float(scores[domain]) * 1000) for domain in DOMAINS[:8])


# Case 8, AnswersArbitration.

SERVICES = [f"{domain.title()}Answer" for domain in DOMAINS]


def arbitration_log(n: int, seed: int) -> Iterator[tuple[int, str]]:
    rng = random.Random(seed)
    for _ in range(n):
        services = rng.sample(SERVICES, rng.randint(2, 6))
        candidates = "".join(
            f'<Candidate service="{s}" score="{rng.random():.5f}" latency="{rng.randrange(300)}"/>'
            for s in services
        )
        winner = (
            f'<Winner service="{services[0]}" slot="{rng.randrange(4)}"/>'
            if rng.random() < 0.9
            else ""
        )
        yield (
            rng.randrange(SHARDS),
            (
                f'<Arbitration trace="{base64_id(rng)}" impression="{base64_id(rng)}"'
                f' at="{moment(rng)}"><Query text="{" ".join(words(rng, 1, 6))}"/>'
                f"<Candidates>{candidates}</Candidates>{winner}</Arbitration>"
            ),
        )


def winning_service(line: str) -> str | None:
    marker = '<Winner service="'
    start = line.find(marker)
    if start < 0:
        return None
    start += len(marker)
    return line[start : line.index('"', start)]


class JoinWinners(beam.DoFn):
    def process(self, element: Any, owners: dict[str, str]) -> Iterator[Any]:
        shard, lines = element
        wins = Counter(winning_service(line) for line in lines)
        for service, count in wins.items():
            if service is not None:
                yield shard, service, owners.get(service, "unowned"), count


class AnswersArbitration(beam.PTransform):
    def expand(self, grouped: Any) -> Any:
        owners = grouped.pipeline | "Owners" >> beam.Create(
            [(service, f"team-{i % 3}") for i, service in enumerate(SERVICES[:-1])]
        )
        return grouped | beam.ParDo(JoinWinners(), owners=beam.pvalue.AsDict(owners))


# Case 9, DeDupQuery.

STOP_WORDS = frozenset(WORDS[:20])


def performance_log(n: int, seed: int) -> Iterator[tuple[str, str]]:
    """As in the paper, the query column is long: a query and its intermediate analysis."""
    rng = random.Random(seed)
    for _ in range(n):
        machine = f"idx{rng.randrange(SHARDS):02d}"
        analysis = [f"term:{word}:{rng.random():.4f}" for word in words(rng, 20, 60)]
        query = "|".join([" ".join(words(rng, 1, 4)), *analysis])
        timings = ",".join(
            f"{stage}={rng.randrange(9000)}" for stage in ("parse", "match", "rank", "caption")
        )
        columns = [
            machine,
            moment(rng, 600).isoformat(),
            str(rng.randrange(65536)),
            guid(rng),
            query,
            timings,
        ]
        yield machine, "\t".join(columns)


FEATURE = re.compile(r"term:(\w+):0\.9")


def query_features(line: str) -> tuple[str, tuple[str, ...]]:
    _machine, timestamp, _pid, _trace, query, _timings = line.split("\t")
    features = set(FEATURE.findall(query.lower())) - STOP_WORDS
    return timestamp[:16], tuple(sorted(features))


def distinct_queries(machine: str, lines: Iterable[str]) -> Iterator[Any]:
    for minute, features in {query_features(line) for line in lines}:
        yield machine, minute, features


# Case 10, MentionGraph.


def tweets(n: int, seed: int) -> Iterator[tuple[int, str]]:
    rng = random.Random(seed)
    handles = [f"{rng.choice(WORDS)}{rng.randrange(100)}" for _ in range(n // 10 + 2)]
    for _ in range(n):
        text = words(rng, 4, 18)
        for _ in range(rng.choice([0, 0, 0, 1, 1, 2])):
            text.insert(rng.randrange(len(text)), "@" + rng.choice(handles))
        if rng.random() < 0.25:
            text.append(f"http://t.example/{rng.getrandbits(40):x}")
        author = rng.randrange(len(handles))
        yield author % SHARDS, f"{handles[author]}\t{moment(rng)}\t{' '.join(text)}"


class MentionEdges(beam.DoFn):
    def process(self, element: tuple[int, Iterable[str]]) -> Iterator[tuple[str, str]]:
        for line in element[1]:
            author, _, text = line.split("\t", 2)
            for word in text.split(" "):
                if word.startswith("@"):
                    yield author, word[1:]


def tweet_needed(line: str) -> tuple[Any, ...] | None:
    author, _, text = line.split("\t", 2)
    mentioned = [word[1:] for word in text.split(" ") if word.startswith("@")]
    return (author, *mentioned) if mentioned else None


# Figure 4.


@dataclasses.dataclass
class Anchor:
    target_url: str
    anchor_info: str
    extra_score: int


def anchors(n: int, seed: int) -> Iterator[tuple[str, Anchor]]:
    rng = random.Random(seed)
    targets = [web_url(rng) for _ in range(n // 30 + 1)]
    for _ in range(n):
        target = rng.choice(targets)
        attributes = rng.sample(
            ["en", "nofollow", "footer", f"crawl={rng.getrandbits(32):x}"], rng.randint(0, 3)
        )
        tokens = [
            rng.choice(["internal", "external"]),
            str(rng.randrange(100)),
            web_url(rng),
            *attributes,
        ]
        yield (
            target,
            Anchor(target, ";".join([*tokens, " ".join(words(rng, 1, 4))]), rng.randrange(1000)),
        )


class AnchorReducer(beam.DoFn):
    """The paper keeps the first text seen for a domain; this keeps the smallest."""

    def process(self, element: Any) -> Iterator[Any]:
        target, links = element
        scores: dict[str, int] = {}
        samples: dict[str, str] = {}
        for anchor in links:
            tokens = anchor.anchor_info.split(";")
            anchor_type, anchor_text = tokens[0], tokens[-1]
            domain = self.get_domain(tokens[2])
            score = int(tokens[1])
            if domain in scores:
                scores[domain] += score
                samples[domain] = min(samples[domain], anchor_text)
            else:
                scores[domain] = score
                samples[domain] = anchor_text
            if anchor_type == "external":
                scores[domain] += anchor.extra_score
        for domain, score in scores.items():
            yield target, domain, score, samples[domain]

    def get_domain(self, url: str) -> str:
        if "://" in url:
            url = url[url.index("://") + 3 :]
        if url.startswith("www."):
            url = url[4:]
        return url.split("/")[0]


def anchor_needed(anchor: Anchor) -> tuple[Any, ...]:
    kind, score, url, *_, text = anchor.anchor_info.split(";")
    return (
        domain_and_depth(url)[0],
        int(score) + (anchor.extra_score if kind == "external" else 0),
        text,
    )


WORKLOADS: dict[str, Workload] = {
    "revenue_by_position": Workload(
        ad_events, lambda: beam.ParDo(RevenueByPosition()), ad_event_needed
    ),
    "page_gem": Workload(
        product_mentions,
        lambda: beam.MapTuple(rank_products),
        lambda m: (m.product, m.category, m.rank),
    ),
    "internal_sys_report": Workload(
        system_reports, lambda: beam.ParDo(EventDurations()), system_report_needed
    ),
    "host_rule": Workload(crawler_log, lambda: beam.MapTuple(crawl_statistics), crawl_entry_needed),
    "follow_analysis": Workload(
        search_clicks,
        lambda: beam.ParDo(FollowAnalysis("reviews.example", "shop.example")),
        lambda click: (click.timestamp, *domain_and_depth(click.url)),
    ),
    "fatigue_measure": Workload(ad_log, lambda: beam.ParDo(FatigueMeasure()), FatigueMeasure.parse),
    "answer_relativeness": Workload(
        relevance_log, lambda: beam.FlatMapTuple(sum_relevance), relevance_needed
    ),
    "answers_arbitration": Workload(arbitration_log, AnswersArbitration, winning_service),
    "dedup_query": Workload(
        performance_log, lambda: beam.FlatMapTuple(distinct_queries), query_features
    ),
    "mention_graph": Workload(tweets, lambda: beam.ParDo(MentionEdges()), tweet_needed),
    "figure_2": Workload(ad_log, lambda: beam.FlatMapTuple(extract_ips_and_flags), ip_and_flags),
    "figure_4": Workload(anchors, lambda: beam.ParDo(AnchorReducer()), anchor_needed),
    "table_1": Workload(workflow_log, lambda: beam.MapTuple(summarize_workflow), report_needed),
}

"""Ten grouped jobs in the styles that are common in users' pipelines.

The code and the synthetic data are model-written. No output depends on the order of the values in
a group.
"""

import csv
import json
import random
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pydantic
from apache_beam.transforms.userstate import CombiningValueStateSpec
from google.protobuf import type_pb2

from benchmarks.cybertron.synthetic_text import (
    BROWSERS,
    SHARDS,
    file_path,
    guid,
    ip_address,
    moment,
    web_url,
    words,
)
from benchmarks.cybertron.workload import Workload

Record = dict[str, Any]
COUNTRIES = ["KR", "US", "DE", "BR", "IN", "FR"]


def sentence(rng: random.Random, low: int, high: int) -> str:
    return " ".join(words(rng, low, high))


# NumPy, and columns that are chosen by the DoFn's arguments.


def sensor_readings(n: int, seed: int) -> Iterator[tuple[str, Record]]:
    rng = random.Random(seed)
    measures = ["temperature", "humidity", "pressure", "voltage", "wind_speed", "rainfall"]
    for _ in range(n):
        reading: Record = {"reading_id": guid(rng), "taken_at": moment(rng).isoformat()}
        reading |= {name: round(rng.uniform(0, 100), 2) for name in measures}
        reading |= {"firmware": f"4.{rng.randrange(9)}.1", "quality": rng.randrange(100)}
        yield f"station-{rng.randrange(60)}", reading


def is_reliable(reading: Record, column: str) -> bool:
    return bool(reading[column] >= 10)


class ColumnStatistics(beam.DoFn):
    def __init__(self, columns: list[str], quality_column: str) -> None:
        self.columns = columns
        self.quality_column = quality_column

    def process(self, element: Any) -> Iterator[Any]:
        station, readings = element
        good = [reading for reading in readings if is_reliable(reading, self.quality_column)]
        if not good:
            return
        for column in self.columns:
            values = np.fromiter((reading[column] for reading in good), dtype=float)
            yield station, column, float(np.median(values)), float(values.max())


# A loop over a list in the record.


def orders(n: int, seed: int) -> Iterator[tuple[str, Record]]:
    rng = random.Random(seed)
    for _ in range(n):
        lines = [
            {
                "sku": f"SKU-{rng.randrange(10**6):06d}",
                "title": sentence(rng, 3, 8),
                "category": rng.choice(["books", "garden", "toys", "food"]),
                "quantity": rng.randint(1, 4),
                "unit_cents": rng.randrange(100, 9000),
                "returned": rng.random() < 0.05,
            }
            for _ in range(rng.randint(1, 6))
        ]
        address = {"street": sentence(rng, 2, 4), "country": rng.choice(COUNTRIES)}
        order = {"order_id": guid(rng), "shipping": address, "lines": lines}
        yield f"customer-{rng.randrange(n // 20 + 1)}", order


def spend_by_category(customer: str, history: Iterable[Record]) -> Any:
    spent: Counter[str] = Counter()
    for order in history:
        for line in order.get("lines", []):
            if not line["returned"]:
                spent[line["category"]] += line["quantity"] * line["unit_cents"]
    return customer, sorted(spent.items())


def order_needed(order: Record) -> Any:
    kept = (line for line in order["lines"] if not line["returned"])
    return [(line["category"], line["quantity"] * line["unit_cents"]) for line in kept]


# Copies with changed keys.


def page_views(n: int, seed: int) -> Iterator[tuple[str, Record]]:
    rng = random.Random(seed)
    for _ in range(n):
        view = {
            "at": 1_358_640_000 + rng.randrange(86_400),
            "country": rng.choice(COUNTRIES),
            "load_ms": rng.randrange(40, 4000),
            "url": web_url(rng),
            "referrer": web_url(rng),
            "user_agent": rng.choice(BROWSERS),
            "client_ip": ip_address(rng),
        }
        yield f"user-{rng.randrange(n // 25 + 1)}", view


def anonymize(user: str, views: Iterable[Record]) -> Iterator[Record]:
    views = list(views)
    first = min(view["at"] for view in views)
    for view in views:
        row = view.copy()
        del row["client_ip"]
        row.pop("user_agent", None)
        row["seconds_in"] = row.pop("at") - first
        yield {**row, "url": None, "referrer": None, "views": len(views)}


# JSON, CSV and a regular expression, each parsed after the shuffle.


def json_events(n: int, seed: int) -> Iterator[tuple[str, str]]:
    rng = random.Random(seed)
    for _ in range(n):
        event = {
            "id": guid(rng),
            "type": rng.choice(["view", "view", "cart", "purchase"]),
            "time": moment(rng).isoformat(),
            "device": {"os": rng.choice(["ios", "android"]), "agent": rng.choice(BROWSERS)},
            "page": web_url(rng),
            "value_cents": rng.randrange(20_000),
        }
        yield f"shop-{rng.randrange(50)}", json.dumps(event)


class RevenueByPlatform(beam.DoFn):
    def process(self, element: Any) -> Iterator[Any]:
        shop, lines = element
        revenue: Counter[str] = Counter()
        for line in lines:
            try:
                event = json.loads(line)
            except ValueError:
                yield shop, "unreadable", line
                continue
            if event["type"] == "purchase":
                revenue[event["device"]["os"]] += event.get("value_cents", 0)
        for platform, cents in revenue.items():
            yield shop, platform, cents


def json_event_needed(line: str) -> Any:
    event = json.loads(line)
    return (event["device"]["os"], event["value_cents"]) if event["type"] == "purchase" else None


TICKET_COLUMNS = ["id", "opened", "customer", "subject", "body", "priority", "minutes", "agent"]


def tickets(n: int, seed: int) -> Iterator[tuple[str, str]]:
    rng = random.Random(seed)
    for _ in range(n):
        cells = [guid(rng), moment(rng).isoformat(), f'"{sentence(rng, 1, 1)}, Ltd"']
        cells += [sentence(rng, 3, 7), f'"{sentence(rng, 5, 15)}, {sentence(rng, 5, 15)}"']
        cells += [rng.choice(["low", "high", "urgent"]), str(rng.randrange(900)), guid(rng)[:8]]
        yield f"team-{rng.randrange(30)}", ",".join(cells)


def minutes_by_priority(team: str, lines: Iterable[str]) -> Any:
    minutes: Counter[str] = Counter()
    for line in lines:
        ticket = dict(zip(TICKET_COLUMNS, next(csv.reader([line])), strict=False))
        minutes[ticket["priority"]] += int(ticket["minutes"])
    return team, sorted(minutes.items())


def ticket_needed(line: str) -> Any:
    cells = next(csv.reader([line]))
    return cells[5], int(cells[6])


ACCESS_LINE = re.compile(
    r'(?P<ip>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<method>[A-Z]+) (?P<path>\S+) [^"]*" '
    r'(?P<status>\d{3}) (?P<size>\d+) "(?P<referrer>[^"]*)" "(?P<agent>[^"]*)"'
)


def access_log(n: int, seed: int) -> Iterator[tuple[int, str]]:
    rng = random.Random(seed)
    for _ in range(n):
        request = f"{rng.choice(['GET', 'GET', 'POST'])} /{file_path(rng)} HTTP/1.1"
        yield (
            rng.randrange(SHARDS),
            f'{ip_address(rng)} - - [{moment(rng):%d/%b/%Y:%H:%M:%S} +0000] "{request}" '
            f"{rng.choice([200, 200, 200, 404, 500])} {rng.randrange(90_000)} "
            f'"{web_url(rng)}" "{rng.choice(BROWSERS)}"',
        )


def traffic_by_status(shard: int, lines: Iterable[str]) -> Iterator[Any]:
    traffic: Counter[tuple[str, str]] = Counter()
    for line in lines:
        if match := ACCESS_LINE.match(line):
            traffic[match.group("method"), match.group("status")] += int(match["size"])
    for (method, status), size in traffic.items():
        yield shard, method, status, size


def access_needed(line: str) -> Any:
    match = ACCESS_LINE.match(line)
    return match and (match["method"], int(match["status"]), int(match["size"]))


# Pydantic models, read by a helper object and by private methods.


class Merchant(pydantic.BaseModel):
    name: str
    country: str
    website: str


class Payment(pydantic.BaseModel):
    payment_id: str
    cents: int
    card_present: bool
    description: str
    merchant: Merchant


def payments(n: int, seed: int) -> Iterator[tuple[str, Payment]]:
    rng = random.Random(seed)
    for _ in range(n):
        shop = Merchant(
            name=sentence(rng, 1, 3), country=rng.choice(COUNTRIES), website=web_url(rng)
        )
        payment = Payment(
            payment_id=guid(rng),
            cents=rng.randrange(100, 90_000),
            card_present=rng.random() < 0.6,
            description=sentence(rng, 3, 10),
            merchant=shop,
        )
        yield f"card-{rng.randrange(n // 30 + 1)}", payment


class RiskModel:
    def __init__(self, home: str) -> None:
        self.home = home

    def score(self, payment: Payment) -> int:
        return payment.cents * self.__weight(payment)

    def __weight(self, payment: Payment) -> int:
        if payment.card_present:
            return 1
        return 2 if payment.merchant.country == self.home else 5


class ScoreCards(beam.DoFn):
    def __init__(self, model: RiskModel) -> None:
        self.model = model

    def process(self, element: Any) -> Iterator[Any]:
        card, history = element
        yield card, self.__typical(history)

    def __typical(self, history: Iterable[Payment]) -> float:
        return statistics.median(self.model.score(payment) for payment in history)


def payment_needed(payment: Payment) -> Any:
    return payment.cents, payment.card_present, payment.merchant.country == "KR"


# Records that go on to a window and a combiner.


class MeanLoadTime(beam.CombineFn):
    def create_accumulator(self) -> tuple[int, int]:
        return 0, 0

    def add_input(self, accumulator: tuple[int, int], view: Record) -> tuple[int, int]:
        total, count = accumulator
        return total + view["load_ms"], count + 1

    def merge_accumulators(self, accumulators: Iterable[tuple[int, int]]) -> tuple[int, int]:
        totals, counts = zip(*accumulators, strict=True)
        return sum(totals), sum(counts)

    def extract_output(self, accumulator: tuple[int, int]) -> float:
        return accumulator[0] / accumulator[1]


def views_of_regulars(user: str, views: Iterable[Record]) -> Iterator[Any]:
    views = list(views)
    if len(views) >= 5:
        for view in views:
            yield beam.window.TimestampedValue((view["country"], view), view["at"])


class HourlyLoadTimes(beam.PTransform):
    def expand(self, grouped: Any) -> Any:
        return (
            grouped
            | beam.FlatMapTuple(views_of_regulars)
            | beam.WindowInto(beam.window.FixedWindows(3600))
            | beam.CombinePerKey(MeanLoadTime())
            | "Unwindow" >> beam.WindowInto(beam.window.GlobalWindows())
        )


# Records that go on to a stateful DoFn, by way of a second shuffle.


def by_country(user: str, views: Iterable[Record]) -> Iterator[Any]:
    for view in views:
        yield view["country"], view


class CountSlowViews(beam.DoFn):
    SLOW = CombiningValueStateSpec("slow", sum)

    def process(self, element: Any, slow: Any = beam.DoFn.StateParam(SLOW)) -> Iterator[Any]:
        country, view = element
        if view["load_ms"] > 3000:
            slow.add(1)
            yield country, slow.read()


class SlowViewAlerts(beam.PTransform):
    def expand(self, grouped: Any) -> Any:
        keyed = grouped | beam.FlatMapTuple(by_country).with_output_types(tuple[str, Any])
        return keyed | beam.ParDo(CountSlowViews())


# Protocol buffers. The message comes with the library, so that nothing has to be compiled.


def schemas(n: int, seed: int) -> Iterator[tuple[str, type_pb2.Type]]:
    rng = random.Random(seed)
    for _ in range(n):
        schema = type_pb2.Type(name=".".join(words(rng, 3, 5)))
        schema.source_context.file_name = file_path(rng)
        for number in range(1, rng.randint(2, 7)):
            name = words(rng, 1, 3)
            schema.fields.add(
                number=number,
                name="_".join(name),
                json_name="".join(name),
                cardinality=rng.choice([1, 1, 1, 3]),
                type_url=f"types.example/{'.'.join(words(rng, 2, 4))}",
            )
        yield f"service-{rng.randrange(40)}", schema


def repeated_fields(service: str, types: Iterable[type_pb2.Type]) -> Any:
    names = set()
    for schema in types:
        for field in schema.fields:
            if field.cardinality == 3:
                names.add(field.name)
    return service, sorted(names)


def schema_needed(schema: type_pb2.Type) -> Any:
    return [field.name for field in schema.fields if field.cardinality == 3]


EVERYDAY: dict[str, Workload] = {
    "column_statistics": Workload(
        sensor_readings,
        lambda: beam.ParDo(ColumnStatistics(["temperature", "humidity"], "quality")),
        lambda r: (r["temperature"], r["humidity"]) if r["quality"] >= 10 else None,
    ),
    "order_lines": Workload(orders, lambda: beam.MapTuple(spend_by_category), order_needed),
    "changed_copies": Workload(
        page_views,
        lambda: beam.FlatMapTuple(anonymize),
        lambda view: (view["at"], view["country"], view["load_ms"]),
    ),
    "json_events": Workload(
        json_events, lambda: beam.ParDo(RevenueByPlatform()), json_event_needed
    ),
    "csv_tickets": Workload(tickets, lambda: beam.MapTuple(minutes_by_priority), ticket_needed),
    "access_log": Workload(access_log, lambda: beam.FlatMapTuple(traffic_by_status), access_needed),
    "card_risk": Workload(
        payments, lambda: beam.ParDo(ScoreCards(RiskModel("KR"))), payment_needed
    ),
    "hourly_combine": Workload(
        page_views, HourlyLoadTimes, lambda view: (view["at"], view["country"], view["load_ms"])
    ),
    "stateful_alerts": Workload(
        page_views, SlowViewAlerts, lambda view: (view["country"], view["load_ms"] > 3000)
    ),
    "proto_schemas": Workload(schemas, lambda: beam.MapTuple(repeated_fields), schema_needed),
}

"""The jobs on PySpark's RDDs: `python -m benchmarks.suite.on_spark JOB OUTPUT INPUT...`."""

import json
import sys
from operator import add
from typing import Any

from pyspark import SparkConf, SparkContext

from benchmarks.suite import functions as f


def word_count(spark: Any, text: str) -> Any:
    return _totals(spark.textFile(text).flatMap(f.words).map(lambda word: (word, 1)))


def combine(spark: Any, events: str) -> Any:
    return _totals(_read_events(spark, events).filter(f.is_purchase).map(f.user_and_cents))


def group(spark: Any, events: str) -> Any:
    return _read_events(spark, events).map(f.by_user).groupByKey().map(lambda row: f.journey(*row))


def join(spark: Any, events: str, users: str) -> Any:
    profiles = spark.textFile(users).map(f.parse_user)
    joined = profiles.cogroup(_read_events(spark, events).map(f.by_user))
    return joined.flatMap(lambda row: f.spending(row[0], *row[1]))


def side_input(spark: Any, events: str, users: str) -> Any:
    table = spark.broadcast(spark.textFile(users).map(f.parse_user).collectAsMap())
    rows = _read_events(spark, events)
    return _totals(rows.map(lambda event: (table.value[event["user"]][1], event["cents"])))


def _read_events(spark: Any, events: str) -> Any:
    return spark.textFile(events).map(json.loads)


def _totals(pairs: Any) -> Any:
    return pairs.reduceByKey(add).map(lambda row: f.format_total(*row))


def main(job: str, output: str, *inputs: str) -> None:
    settings = SparkConf().setMaster("local[*]").set("spark.ui.enabled", "false")
    with SparkContext(conf=settings) as spark:
        globals()[job](spark, *inputs).saveAsTextFile(output)


if __name__ == "__main__":
    main(*sys.argv[1:])

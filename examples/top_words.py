"""Prints the commonest words of some text files: an ordinary Beam pipeline, for any runner.

python examples/top_words.py 'docs/*.md' --runner=OnyxRunner
"""

import re
import sys

import apache_beam as beam


def show(ranking: list[tuple[str, int]]) -> None:
    for word, count in ranking:
        print(f"{count:8} {word}")


def main(pattern: str, *flags: str) -> None:
    with beam.Pipeline(argv=list(flags)) as pipeline:
        _ = (
            pipeline
            | "Read" >> beam.io.ReadFromText(pattern)
            | "Split" >> beam.FlatMap(lambda line: re.findall(r"[^\W\d_]+", line.lower()))
            | "Count" >> beam.combiners.Count.PerElement()
            | "Rank" >> beam.combiners.Top.Of(10, key=lambda row: row[::-1])
            | "Show" >> beam.Map(show)
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Small jobs to try policies on, and their expected output."""

import random
import zlib

import apache_beam as beam


def sums(pipeline):
    return (
        pipeline
        | "Start" >> beam.Impulse()
        | "Numbers" >> beam.FlatMap(lambda _: range(200))
        | "Spread" >> beam.Reshuffle()
        | "Double" >> beam.Map(lambda n: 2 * n)
        | "Key" >> beam.Map(lambda n: (n % 50, n))
        | "Group" >> beam.GroupByKey()
        | "Sum" >> beam.MapTuple(lambda key, values: (key, sum(values)))
        | "Last" >> beam.Map(tuple)
    )


SUMS = [(key, sum(range(key, 400, 50))) for key in range(0, 50, 2)]


def noise(seed, records=500, keys=40):
    """Returns keyed random bytes that will not compress: half a megabyte by default."""
    rng = random.Random(seed)
    return [(number % keys, rng.randbytes(1000)) for number in range(records)]


def checksum(key, values):
    return key, sum(map(zlib.crc32, values))


def grouped_noise(pipeline, producers=4, **shape):
    return (
        pipeline
        | "Seeds" >> beam.Create(range(producers))
        | "Noise" >> beam.FlatMap(noise, **shape)
        | "Group" >> beam.GroupByKey()
        | "Check" >> beam.MapTuple(checksum)
    )


def noise_checksums(producers=4, **shape):
    groups = {}
    for key, value in (pair for seed in range(producers) for pair in noise(seed, **shape)):
        groups.setdefault(key, []).append(value)
    return sorted(checksum(*group) for group in groups.items())

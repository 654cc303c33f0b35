"""RunInference with scikit-learn: boosted trees, which use OpenMP, classify the rows of a CSV."""

from benchmarks.libraries import commands  # isort: split

import hashlib
import pickle
from pathlib import Path

import apache_beam as beam
import numpy as np
from apache_beam.ml.inference.base import KeyedModelHandler, PredictionResult, RunInference
from apache_beam.ml.inference.sklearn_inference import SklearnModelHandlerNumpy
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

_ROWS = 1_600_000
_FEATURES = 20
_CLASSES = 4


def prepare(data: Path, scale: float) -> None:
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(5000, _FEATURES))
    labels = np.sin(samples @ rng.normal(size=(_FEATURES, _CLASSES)) / 3).argmax(axis=1)
    model = HistGradientBoostingClassifier(max_iter=200, early_stopping=False, random_state=0)
    with threadpool_limits(1):  # More threads would only wait for each other on a busy machine.
        (data / "model.pickle").write_bytes(pickle.dumps(model.fit(samples, labels)))
    count = max(int(scale * _ROWS), 1)
    rows = np.column_stack([np.arange(count), rng.normal(size=(count, _FEATURES))])
    np.savetxt(data / "rows.csv", rows, ["%d", *["%.4f"] * _FEATURES], ",")


def parse(line: str) -> tuple[str, np.ndarray]:
    key, *features = line.split(",")
    return key, np.array(features, float)


def as_line(key: str, result: PredictionResult) -> str:
    return f"{key},{result.inference}"


def run(data: Path, output: Path, flags: list[str]) -> None:
    handler = SklearnModelHandlerNumpy(str(data / "model.pickle"))
    with beam.Pipeline(argv=flags) as pipeline:
        _ = (
            pipeline
            | beam.io.ReadFromText(str(data / "rows.csv"))
            | beam.Map(parse)
            | RunInference(KeyedModelHandler(handler))
            | beam.MapTuple(as_line)
            | beam.io.WriteToText(str(output / "classes"))
        )


def digest(output: Path) -> str:
    lines = sorted(line for shard in output.iterdir() for line in shard.read_bytes().splitlines())
    return f"{len(lines)} {hashlib.sha256(b' '.join(lines)).hexdigest()}"


if __name__ == "__main__":
    commands.obey(prepare, run, digest)

"""A tensorflow-datasets build: photos are decoded, resized, encoded, shuffled and written."""

from benchmarks.libraries import commands  # isort: split

import hashlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from apache_beam.options.pipeline_options import PipelineOptions
from PIL import Image

_PHOTOS = 15_000
_PER_ARCHIVE = 50
_LABELS = 10
_SIZE = 128


def prepare(data: Path, scale: float) -> None:
    rng = np.random.default_rng(0)
    for archive in range(max(int(scale * _PHOTOS / _PER_ARCHIVE), 2)):
        photos = {}
        for number in range(_PER_ARCHIVE):
            blobs = Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype=np.uint8))
            blobs.resize((400, 300), Image.Resampling.BILINEAR).save(jpeg := io.BytesIO(), "JPEG")
            photos[f"{archive}-{number}"] = np.frombuffer(jpeg.getvalue(), np.uint8)
        np.savez(data / f"{archive:05}.npz", **photos)


def examples_in(archive: str) -> Iterator[tuple[str, dict[str, Any]]]:
    with np.load(archive) as photos:
        for name, jpeg in photos.items():
            photo = tf.io.decode_jpeg(jpeg.tobytes())
            small = tf.cast(tf.image.resize(photo, (_SIZE, _SIZE), antialias=True), tf.uint8)
            yield name, {"name": name, "image": small.numpy(), "label": len(jpeg) % _LABELS}


class Photos(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, archives: Path, **options: Any) -> None:
        super().__init__(**options)
        self._archives = archives

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "name": tfds.features.Text(),
            "image": tfds.features.Image(shape=(_SIZE, _SIZE, 3), encoding_format="jpeg"),
            "label": tfds.features.ClassLabel(num_classes=_LABELS),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, _: object) -> dict[str, Any]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> beam.PTransform:
        return beam.Create(sorted(map(str, self._archives.iterdir()))) | beam.FlatMap(examples_in)


def run(data: Path, output: Path, flags: list[str]) -> None:
    config = tfds.download.DownloadConfig(
        beam_options=PipelineOptions(flags), try_download_gcs=False, num_shards=8
    )
    Photos(archives=data, data_dir=output).download_and_prepare(download_config=config)


def digest(output: Path) -> str:
    """Of each shard's examples, in order. A protocol buffer's own bytes may differ by process."""
    total, count = hashlib.sha256(), 0
    for shard in sorted(output.rglob("*.tfrecord-*")):
        total.update(shard.name.encode())
        for record in tf.data.TFRecordDataset(str(shard)).as_numpy_iterator():
            total.update(tf.train.Example.FromString(record).SerializeToString(deterministic=True))
            count += 1
    if not count:
        raise SystemExit("The build wrote no example.")
    return f"{count} {total.hexdigest()}"


if __name__ == "__main__":
    commands.obey(prepare, run, digest)

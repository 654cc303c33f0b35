"""An xarray-beam rechunk: a Zarr store of hourly maps becomes one of regions over five days."""

from benchmarks.libraries import commands  # isort: split

import hashlib
from pathlib import Path

import apache_beam as beam
import dask.array
import numpy as np
import xarray
import xarray_beam as xbeam

_HOURS = 2160
_GRID = {"latitude": 180, "longitude": 360}
_VARIABLES = ("temperature", "pressure")


def prepare(data: Path, scale: float) -> None:
    sizes = {"time": max(int(scale * _HOURS), 8), **_GRID}
    rng = dask.array.random.default_rng(0)
    shape, chunks = tuple(sizes.values()), (1, -1, -1)
    fields = {
        name: (tuple(sizes), rng.normal(280, 10, shape, chunks=chunks).round(1).astype(np.float32))
        for name in _VARIABLES
    }
    coordinates = {name: np.arange(size) for name, size in sizes.items()}
    xarray.Dataset(fields, coordinates).to_zarr(data / "maps.zarr")


def run(data: Path, output: Path, flags: list[str]) -> None:
    dataset, source = xbeam.open_zarr(str(data / "maps.zarr"))
    target = {"time": min(120, dataset.sizes["time"]), "latitude": 30, "longitude": 45}
    with beam.Pipeline(argv=flags) as pipeline:
        _ = (
            pipeline
            | xbeam.DatasetToChunks(dataset, source, split_vars=True)
            | xbeam.Rechunk(dataset.sizes, source, target, itemsize=4, max_mem=64 << 20)
            | xbeam.ChunksToZarr(str(output), xbeam.make_template(dataset), target)
        )


def digest(output: Path) -> str:
    total, dataset = hashlib.sha256(), xarray.open_zarr(output, chunks=None)
    for name in _VARIABLES:
        if np.isnan(values := dataset[name].values).any():
            raise SystemExit(f"A chunk of {name} is missing.")
        total.update(values.tobytes())
    return total.hexdigest()


if __name__ == "__main__":
    commands.obey(prepare, run, digest)

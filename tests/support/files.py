"""Writing folders of files and wheels, and reading a sink's output."""

import textwrap
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]  # The top of the checkout.


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def write_wheel(folder, name, files, version="1.0", requires=()):
    path = folder / f"{name}-{version}-py3-none-any.whl"
    about = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"]
    about += [f"Requires-Dist: {requirement}\n" for requirement in requires]
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
        wheel.writestr(f"{info}/METADATA", "".join(about))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


def read_shards(prefix):
    """The lines of every file whose path starts with `prefix`, in order of file name."""
    prefix = Path(prefix)
    shards = sorted(prefix.parent.glob(f"{prefix.name}*"))
    return [line for shard in shards for line in shard.read_text().splitlines()]


def write_shards(prefix, count, suffix=""):
    """Leaves an earlier result, with the line "old" in each shard. Returns the files."""
    files = [Path(f"{prefix}-{shard:05}-of-{count:05}{suffix}") for shard in range(count)]
    files[0].parent.mkdir(parents=True, exist_ok=True)
    for file in files:
        file.write_text("old\n")
    return files

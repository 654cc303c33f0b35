"""What this machine, or the container that we are in, has to offer."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_MEMORY_FILE_SYSTEMS = ("tmpfs", "ramfs")


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [text.split() for text in _cgroup_values("cpu.max")]
    old_style = _cgroup_values("cpu/cpu.cfs_quota_us"), _cgroup_values("cpu/cpu.cfs_period_us")
    quotas += map(list, zip(*old_style, strict=False))
    limits = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return min([allowed or 1, *limits])


def usable_memory() -> int:
    limits = [*_cgroup_values("memory.max"), *_cgroup_values("memory/memory.limit_in_bytes")]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def disk_temp_dir() -> Path:
    """A writable temporary folder, on a real disk if possible, so that spilling frees memory."""
    home = os.path.expanduser("~")  # `Path.home` raises for a user with none, as in a container.
    candidates = [Path(tempfile.gettempdir()), Path("/var/tmp"), Path(home), Path.cwd()]
    on_disk = (path for path in candidates if os.access(path, os.W_OK) and not _is_in_memory(path))
    return next(on_disk, candidates[0])


def _is_in_memory(path: Path) -> bool:
    mounts = {fields[1]: fields[2] for fields in map(str.split, _lines(Path("/proc/mounts")))}
    path = path.resolve()
    kinds = (mounts[str(folder)] for folder in (path, *path.parents) if str(folder) in mounts)
    return next(kinds, None) in _MEMORY_FILE_SYSTEMS


def _cgroup_values(name: str) -> Iterator[str]:
    """A setting's values in our control group and each above it. Any can set the limit."""
    own = [line[3:] for line in _lines(Path("/proc/self/cgroup")) if line.startswith("0::")]
    group = Path(own[0] if own else "/").relative_to("/")
    for folder in (group, *group.parents):
        yield from _lines(_CGROUP / folder / name)


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(errors="replace").splitlines()
    return []

"""From the options to a job's actors. Importing this imports Ray."""

from pathlib import Path

from onyx_beam_runner import PRELOAD
from onyx_beam_runner.on_ray.user_code import user_code
from onyx_beam_runner.options import RaySettings, Settings
from onyx_runtime.containers.base import ExecutorSpec
from onyx_runtime.containers.executor_file import read_executor_file
from onyx_runtime.containers.ray_cluster import cluster_api, sizing
from onyx_runtime.containers.ray_cluster.manager import RayContainers, RayRequest

_SAME_EVERYWHERE = ("apache-beam", "onyx-beam-runner")


def ray_containers(settings: Settings, ray: RaySettings) -> RayContainers:
    cluster_api.connect(ray.address)
    code = user_code(ray.setup)
    request = RayRequest(
        specs=_specs(settings, cluster_api.settled_nodes()),
        grows=settings.executors is None,
        memory=settings.memory,
        patience=ray.wait_seconds,
        code=code,
        preload=PRELOAD,
        distributions=_SAME_EVERYWHERE,
        temp_dir=settings.temp_dir,
    )
    return RayContainers(request)


def _specs(settings: Settings, nodes: list[sizing.Node]) -> list[ExecutorSpec]:
    if settings.executors is None:
        return sizing.whole_cluster(nodes, settings.memory)
    if isinstance(settings.executors, Path):
        specs = read_executor_file(settings.executors, settings.memory or 0)
        return [sizing.with_memory(spec, nodes) for spec in specs]
    return sizing.counted(settings.executors, nodes, settings.memory)

"""A shuffle between Ray nodes in three network namespaces, over uneven throttled links.

scripts/isolated python -m benchmarks.sites
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam

from benchmarks.harness import print_table
from onyx_runtime.master.record import JobRecord

RAY, HEAD_IP = str(Path(sys.executable).with_name("ray")), "10.99.0.1"
RECORD_BYTES, TASKS_AT_A_SITE = 2000, 4
WIRE_PER_PAYLOAD = 1514 / 1448  # `tbf` also counts each packet's Ethernet, IP and TCP headers.


class Place(NamedTuple):
    name: str
    megabytes: float
    up_mbit: float
    down_mbit: float


UNEVEN = [Place("a", 40, 12, 20), Place("b", 18, 8, 6), Place("c", 4, 2, 1)]
LOPSIDED = [Place("a", 18, 12, 12), Place("b", 2, 12, 12)]


def shell(script: str) -> None:
    subprocess.run(["bash", "-ec", script], check=True, stdout=subprocess.DEVNULL)


def start_cluster() -> dict[str, int]:
    """Returns a process in each node's namespace, by the node's zone."""
    size = "--memory=4000000000 --object-store-memory=100000000"
    shell(f"""
        ip link add cluster address 02:00:00:00:00:01 type bridge
        ip address add {HEAD_IP}/24 dev cluster && ip link set cluster up
        {RAY} get-auth-token --generate
        {RAY} start --head --port=6379 --node-ip-address={HEAD_IP} --num-cpus=0 {size} \
            --include-dashboard=false
    """)
    holders = {}
    for number, place in enumerate(UNEVEN, 2):
        command = ["unshare", "--net", "sh", "-c", "echo && exec sleep infinity"]
        holder = subprocess.Popen(command, stdout=subprocess.PIPE)
        holder.stdout.readline()
        inside, holders[place.name] = f"nsenter --net --target {holder.pid}", holder.pid
        shell(f"""
            ip link add to-{place.name} type veth peer eth0 netns {holder.pid}
            ip link set to-{place.name} master cluster up
            {inside} ip link set lo up
            {inside} ip address add 10.99.0.{number}/24 dev eth0 && {inside} ip link set eth0 up
            {inside} {RAY} start --address={HEAD_IP}:6379 --node-ip-address=10.99.0.{number} \
                --num-cpus=2 {size} --labels=ray.io/availability-zone={place.name}
        """)
    return holders


def throttle(places: list[Place], holders: dict[str, int]) -> None:
    for place in places:
        shape = "root tbf burst 32kb latency 100ms rate"
        shell(f"""
            tc qdisc replace dev to-{place.name} {shape} {place.down_mbit}mbit
            nsenter --net --target {holders[place.name]} \
                tc qdisc replace dev eth0 {shape} {place.up_mbit}mbit
        """)


def records(part: int, place: Place):
    rng = random.Random(f"{place.name} {part}")
    for _ in range(int(place.megabytes * 1e6 / RECORD_BYTES / TASKS_AT_A_SITE)):
        yield rng.randrange(20_000), rng.randbytes(RECORD_BYTES)


def run(places: list[Place], policy: str) -> tuple[float, JobRecord, str]:
    """Returns the seconds from the first task's start, the job's record, and the answer."""
    entries = [
        {"site": one.name, "capacity": 2, "up_mbit": one.up_mbit, "down_mbit": one.down_mbit}
        for one in places
    ]
    with tempfile.TemporaryDirectory() as folder:
        executors, answer = Path(folder, "executors.json"), Path(folder, "answer")
        executors.write_text(json.dumps(entries))
        flags = ["--runner=OnyxRunner", "--onyx_cluster=ray", f"--onyx_ray_address={HEAD_IP}:6379"]
        p = beam.Pipeline(argv=[*flags, f"--onyx_executors={executors}", f"--onyx_policy={policy}"])
        parts = p | beam.Create(range(TASKS_AT_A_SITE))
        made = [
            parts | one.name >> beam.FlatMap(records, one).with_resource_hints(onyx_site=one.name)
            for one in places
        ]
        groups = made | beam.Flatten() | beam.GroupByKey()
        sums = groups | beam.MapTuple(lambda key, values: key * sum(map(zlib.crc32, values)))
        _ = sums | beam.CombineGlobally(sum) | beam.Map(lambda n: answer.write_text(str(n)))
        record = p.run().record
        began = max(executor.joined for executor in record.executors.values())
        ended = max(attempt.end for attempt in record.attempts.values())
        return ended - began, record, answer.read_text()


def bound(places: list[Place]) -> float:
    """The least time in which the links could carry the shuffle, whichever share each site read."""
    total = sum(one.megabytes for one in places)
    for tenths in range(1, 10_000):
        seconds = tenths / 10
        least = [max(1 - seconds * one.up_mbit / 8 / one.megabytes, 0) for one in places]
        most = [seconds * one.down_mbit / 8 / (total - one.megabytes) for one in places]
        if all(map(float.__le__, map(float, least), most)) and sum(least) <= 1 <= sum(most):
            break
    return seconds


def main() -> None:
    if not os.environ.get("ONYX_TESTS_ISOLATED"):
        raise SystemExit(__doc__)
    holders, rows = start_cluster(), []
    for title, places in (("Three uneven sites", UNEVEN), ("Nine tenths at one of two", LOPSIDED)):
        throttle(places, holders)
        runs = {policy: run(places, policy) for policy in ("pull", "sites")}
        if len({answer for _, _, answer in runs.values()}) > 1:
            raise SystemExit(f"{title}: the answers differ.")
        for policy, (seconds, record, _) in runs.items():
            totals, least = record.totals(), bound(places)
            share = f"{totals['cross_site_bytes'] / totals['wire_bytes']:.0%}"
            rows.append([title, policy, seconds, least, least * WIRE_PER_PAYLOAD, share])
    titles = ["Case", "Policy", "Seconds", "Bound, s", "With headers, s", "Bytes that cross"]
    print_table(titles, rows)


if __name__ == "__main__":
    main()

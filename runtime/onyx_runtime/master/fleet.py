"""A job's executors: asking for them, talking to them, and replacing those that go."""

import logging
import random
from collections.abc import Callable, Iterator

import cloudpickle

from onyx_ir.needs import Machine
from onyx_runtime.containers.base import ContainerManager
from onyx_runtime.errors import OnyxError
from onyx_runtime.master.console import DriverConsole
from onyx_runtime.master.link import Bulletin, Link
from onyx_runtime.master.record import ExecutorRecord, JobRecord
from onyx_runtime.plugins import Plugins
from onyx_runtime.protocol import events as e
from onyx_runtime.protocol import lifecycle as c
from onyx_runtime.protocol.ids import Address, ExecutorId
from onyx_runtime.protocol.messages import JobSetup, PeerGone

_LOGGER = logging.getLogger(__name__)

# How long the first executors wait for the rest, since pushes are routed to those known first.
_GATHERING_SECONDS = 1.0
_MOST_FAILED_STARTS_EACH = 5
# The pause after a failed start, for its cause, such as a dying fork server, to pass.
_RESTART_SECONDS = 0.2


class Fleet:
    def __init__(
        self,
        containers: ContainerManager,
        plugins: Plugins,
        setup: JobSetup,
        record: JobRecord,
        deliver: Callable[[object], None],
    ) -> None:
        self.links: dict[ExecutorId, Link] = {}
        self._containers, self._setup, self._record = containers, setup, record
        self._deliver = deliver
        self._plugins = cloudpickle.dumps(plugins)
        self._credentials = containers.credentials()
        self._network = containers.network(plugins, self._credentials)
        self._bulletin = Bulletin()
        self._console = DriverConsole()
        self._gathering: list[e.ExecutorJoined] | None = []
        self._poisoned_at: dict[ExecutorId, float] = {}
        self._starts_at: dict[ExecutorId, float] = {}
        self._evicted: set[ExecutorId] = set()
        self._replaced: set[ExecutorId] = set()
        self._failed_starts = 0

    def start(self) -> list[e.Event]:
        return [self._request(spec) for spec in self._containers.specs]

    def on(self, event: c.ContainerEvent) -> Iterator[e.Event]:
        match event:
            case c.ContainerReady(address, machine):
                yield from self._join(address, machine)
            case c.ContainerOffered(spec):
                yield self._request(spec)
            case c.ContainerDraining(executor):
                yield from self._end_gathering()
                yield e.ExecutorDraining(executor)
                yield from self._replace(executor)
            case c.ContainerExited(executor):
                yield from self._lose(event)
                if event.replace:
                    yield from self._replace(executor)
            case c.ContainerFailed(reason):
                raise OnyxError(reason)

    def tick(self, now: float) -> Iterator[e.Event]:
        if self._gathering:
            first = self._record.executors[self._gathering[0].executor].joined or 0
            has_all = len(self._gathering) >= len(self._containers.specs)
            if has_all or now > first + _GATHERING_SECONDS:
                yield from self._end_gathering()
        for executor in _take_due(self._starts_at, now):
            self._start(executor)
        for executor in _take_due(self._poisoned_at, now):
            self._evicted.add(executor)
            self.kill(executor)

    def send(self, executor: ExecutorId, message: object) -> None:
        if link := self.links.get(executor):
            link.send(message)

    def broadcast(self, message: object) -> None:
        for link in self.links.values():
            link.send(message)

    def kill(self, executor: ExecutorId) -> None:
        self._containers.kill(executor)

    def close(self) -> None:
        for link in self.links.values():
            link.close()
        self._network.close()
        self._containers.close()
        self._console.close()

    def _request(self, spec: c.ExecutorSpec) -> e.ExecutorExpected:
        executor = len(self._record.executors)
        self._record.executors[executor] = ExecutorRecord(spec)
        if self._failed_starts:
            self._starts_at[executor] = self._record.now() + _RESTART_SECONDS
        else:
            self._start(executor)
        return e.ExecutorExpected(executor, spec.type)

    def _start(self, executor: ExecutorId) -> None:
        spec = self._record.executors[executor].spec
        boot = c.Boot(executor, spec, self._credentials, self._plugins)
        self._containers.start(boot, self._deliver)

    def _replace(self, executor: ExecutorId) -> Iterator[e.Event]:
        if executor not in self._replaced:
            self._replaced.add(executor)
            yield self._request(self._record.executors[executor].spec)

    def _join(self, address: Address, machine: Machine) -> Iterator[e.Event]:
        executor, found = address.executor, self._record.executors[address.executor]
        found.joined = self._record.now()
        self._failed_starts = 0
        self._bulletin.directory.append(address)
        self.links[executor] = Link(
            self._network,
            address,
            self._bulletin,
            self._console,
            self._deliver,
            self._setup.has_sites,
        )
        self.send(executor, self._setup)
        if seconds := found.spec.poison_seconds:
            # Not the shared generator, whose sequence the user's script may have seeded.
            delay = seconds * random.SystemRandom().uniform(0.5, 1.5)
            self._poisoned_at[executor] = found.joined + delay
        spec = found.spec
        found.site = site = spec.site or machine.zone
        joined = e.ExecutorJoined(executor, spec.type, spec.slots, machine, spec.gpu_slots, site)
        if self._gathering is None:
            yield joined
        else:
            self._gathering.append(joined)

    def _end_gathering(self) -> Iterator[e.Event]:
        gathered, self._gathering = self._gathering, None
        yield from sorted(gathered or (), key=lambda joined: joined.executor)

    def _lose(self, event: c.ContainerExited) -> Iterator[e.Event]:
        executor = event.executor
        evicted = event.evicted or executor in self._evicted
        is_expected = evicted or executor in self._replaced
        cause = "was evicted" if is_expected else event.cause
        level = logging.INFO if is_expected else logging.WARNING
        _LOGGER.log(level, "Executor %d %s.", executor, cause)
        self._poisoned_at.pop(executor, None)
        self._record.note_lost(executor, cause)
        if link := self.links.pop(executor, None):
            link.close()
            self._network.disconnect(link.address)
            self.broadcast(PeerGone(link.address))
        elif event.replace and not evicted:
            self._failed_starts += 1
            if self._failed_starts > _MOST_FAILED_STARTS_EACH * len(self._containers.specs):
                raise OnyxError(f"Executors keep failing to start: the last one {cause}.")
        yield e.ExecutorLost(executor, cause, evicted)


def _take_due(times: dict[ExecutorId, float], now: float) -> list[ExecutorId]:
    due = [executor for executor, when in times.items() if when <= now]
    for executor in due:
        del times[executor]
    return due

"""One task of a streaming job. It stays in its worker, and runs a bundle in each of its turns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from apache_beam.pvalue import SideInputData

from onyx_beam_runner.engine.edges.wire import Wire
from onyx_beam_runner.engine.receiving import receive
from onyx_beam_runner.engine.residuals.input_station import InputStation
from onyx_beam_runner.engine.residuals.parcels import Parcels
from onyx_beam_runner.engine.stage import LiveStage
from onyx_beam_runner.engine.steps.precombine import PrecombineStep
from onyx_beam_runner.engine.streaming.inlet import OWN, SIDES, Inlet, LanePlace, least
from onyx_beam_runner.engine.streaming.irreversible import FilesInlet, WholeInputInlet
from onyx_beam_runner.engine.streaming.script import ScriptInlet
from onyx_beam_runner.engine.streaming.splits import SplitsInlet
from onyx_beam_runner.engine.streaming.stateful import StatefulInlet
from onyx_beam_runner.engine.streaming.views import StreamedView
from onyx_beam_runner.engine.streaming.waiting import WaitingRoom
from onyx_beam_runner.engine.streaming.windows import WindowsInlet
from onyx_beam_runner.model.properties import KEEPS, Keeps
from onyx_ir.dag import MAIN, Edge, Vertex
from onyx_ir.properties import IS_STREAM
from onyx_runtime.data.frames import Records
from onyx_runtime.data.state_store import StateStore
from onyx_runtime.executor.engine import Task
from onyx_runtime.protocol.streams import EARLIEST, LATEST, Advance, LaneStatus, Restore, Save

_INLETS: Mapping[Keeps, type[Inlet]] = {
    Keeps.WINDOWS: WindowsInlet,
    Keeps.STATE: StatefulInlet,
    Keeps.SPLITS: SplitsInlet,
    Keeps.SCRIPT: ScriptInlet,
    Keeps.FILES: FilesInlet,
    Keeps.WHOLE_INPUT: WholeInputInlet,
    Keeps.WAITING: Inlet,
}
_STORE_SHARE = 16  # Of the pool, for the pages of each lane's store.


class BoundedLane(LiveStage):
    """A bounded stage of a streaming job. It runs in the first epoch, as in a batch job."""

    def run(self, task: Task) -> None:
        super().run(task)
        task.reply = LaneStatus()

    def _wire(self, edge: Edge) -> Wire:
        wire = super()._wire(edge)
        wire.may_pack = False  # A packed record needs a legend, which kept records would outlive.
        return wire


class Lane(BoundedLane):
    """A stage that keeps nothing is fed just as in a batch job."""

    _order: Advance
    _frames: Iterator[Records]

    def __init__(self, task: Task, *stage_arguments: Any) -> None:
        self._views: list[StreamedView] = []
        super().__init__(task.stage, *stage_arguments)
        self._keeper: Inlet | None = None
        self._room: WaitingRoom | None = None
        self._held_since = EARLIEST
        self._precombines = {
            channel: step
            for step in self.steps.values()
            for channel, sender in self._senders.items()
            if isinstance(step, PrecombineStep) and sender in step.out.consumers
        }
        if keeps := task.stage.vertices[0].get(KEEPS, None):
            with self._running(self._first):
                self._set_up_keeper(task, keeps)

    def run(self, task: Task) -> None:
        assert task.work.turn is not None
        self._reset_counts()
        match action := task.work.turn.action:
            case Advance():
                for channel, step in self._precombines.items():
                    step.watermark, step.late = action.ahead[channel], 0
                status = LaneStatus()
                if self._keeper:
                    status = self._advance(task, action, self._keeper)
                elif action.filled:
                    super().run(task)
                late = sum(step.late for step in self._precombines.values())
                task.reply = replace(status, late=status.late + late)
            case Save():
                with self._running(self._first):
                    for table in self._place.tables:
                        table.write()
                        table.tidy()
                task.reply = self._place.store.save()
            case Restore(bytes(part), is_own):
                self._place.store.restore(part, None if is_own else self._owner(task))

    def teardown(self) -> None:
        super().teardown()
        if self._keeper:
            self._place.store.close()

    def _set_up_keeper(self, task: Task, keeps: Keeps) -> None:
        store = StateStore(task.scratch, task.pool.size // _STORE_SHARE, task.attempt.task)
        wire = self._input[0]
        place = LanePlace(self._first, self._inlet, wire, self._components, store, task.pool, [])
        self._place, self._keeper = place, _INLETS[keeps](place)
        for number, view in enumerate(self._views, SIDES):
            assert wire is not None
            view.attach(place.table(number, view), wire.windowing.allowed_lateness.micros)
        if self._views and keeps is not Keeps.WHOLE_INPUT:
            self._room = WaitingRoom(place, self._views)

    def _advance(self, task: Task, order: Advance, keeper: Inlet) -> LaneStatus:
        keeper.late = 0
        with self._running(self._first):
            for view in self._views:
                view.take_in(task, order)
            frames, self._order = self._admitted(task, order), order
            wants_bundle = keeper.wants_bundle(self._held_back(order), frames)
        if wants_bundle:
            self._frames = frames or iter(())
            super().run(task)
        with self._running(self._first):
            return self._status(order, keeper)

    def _admitted(self, task: Task, order: Advance) -> Iterator[Records] | None:
        """The records for this turn, or None if there are none."""
        main = [n for n in self._positions(task.stage.vertices[0], MAIN) if n in order.filled]
        frames: Iterator[Records] = (records for n in main for records in task.read(n))
        if room := self._room:
            room.late, self._held_since = 0, min(order.before, room.hold)
            frames = room.admit(frames, self._held_since)
        first = next(frames, None)
        return None if first is None else chain([first], frames)

    def _held_back(self, order: Advance) -> Advance:
        """For the keeper, time does not pass the records that wait for a side input."""
        if self._room is None:
            return order
        watermark = min(order.watermark, self._room.hold)
        return replace(order, before=self._held_since, watermark=watermark)

    def _status(self, order: Advance, keeper: Inlet) -> LaneStatus:
        own, place = self._held_back(order), self._place
        status = keeper.status(own)
        wake, late = status.wake_watermark, keeper.late
        if not keeper.needs_sides:
            # Any lane's views may have to serve the waiting records of all, after a restart.
            expiries = [view.expire(order.passed) for view in self._views]
            wake = least(wake, *(at for at in expiries if at is not None and at > own.watermark))
        if self._room:
            late += self._room.late
            if (hold := self._room.hold) < LATEST:
                status = replace(status, awaits_sides=True)
                wake = None if wake is None or wake > hold else wake
            if hold < status.hold:
                holder = f"{self._first.name!r}, which waits for a side input"
                status = replace(status, hold=hold, holder=holder)
        for table in place.tables:
            table.tidy()
        has_changed = place.store.has_changed or any(table.has_changed for table in place.tables)
        return replace(status, wake_watermark=wake, late=late, has_changed=has_changed)

    def _feed(self, parcels: Parcels, waiting: InputStation, wire: Wire | None) -> None:
        task, keeper = parcels.task, self._keeper
        if keeper is None:
            super()._feed(parcels, waiting, wire)
        elif isinstance(keeper, WholeInputInlet):
            assert wire is not None
            stored = replace(task, read=lambda _: keeper.take_all())
            receive(stored, [0], wire, self._inlet, self._first.end_key, waiting, None)
        elif self._room:
            # Which records wait is known only once all have been seen, so time moves afterwards.
            order = self._held_back(self._order)
            keeper.feed(task, replace(order, watermark=order.before), self._frames)
            if isinstance(keeper, StatefulInlet):
                keeper.feed(task, self._held_back(self._order), iter(()))
        else:
            keeper.feed(task, self._order, self._frames)

    def _owner(self, task: Task) -> Any:
        keeper, room, lane, lanes = (
            self._keeper,
            self._room,
            task.attempt.task,
            task.work.parallelism,
        )

        def owns(old_lane: int, space: int, key: bytes) -> bool:
            router = keeper if space == OWN else room
            return (
                old_lane == 0 if space >= SIDES or not router else router.route(key) % lanes == lane
            )

        return owns

    def _open_side_input(self, vertex: Vertex, tag: str, data: SideInputData) -> Any:
        positions = self._positions(vertex, tag)
        edges = [self._stage.inputs[position].edge for position in positions]
        if not any(IS_STREAM in edge for edge in edges):
            return super()._open_side_input(vertex, tag, data)
        self._views.append(StreamedView(data, self._wire(edges[0]), positions))
        return self._views[-1]

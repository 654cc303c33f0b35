"""One stage's steps, wired together in a worker. Each task is one bundle."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

from apache_beam.pvalue import SideInputData

from cybertron_transforms.usercode.guards import StepObjects
from cybertron_transforms.wire.marker import DroppedFieldError
from onyx_beam_runner.compat.metrics import Cursor
from onyx_beam_runner.engine.codegen.code import Port
from onyx_beam_runner.engine.edges.contexts import INITIAL
from onyx_beam_runner.engine.edges.guarding import InputGuard
from onyx_beam_runner.engine.edges.sending import Sender
from onyx_beam_runner.engine.edges.shrinking import SOME_SHRUNK, Shrinker
from onyx_beam_runner.engine.edges.wire import Wire
from onyx_beam_runner.engine.errors import blame
from onyx_beam_runner.engine.pacers import Pacers
from onyx_beam_runner.engine.receiving import receive
from onyx_beam_runner.engine.residuals.cuts import INPUT
from onyx_beam_runner.engine.residuals.input_station import InputStation
from onyx_beam_runner.engine.residuals.parcels import Parcels
from onyx_beam_runner.engine.side_inputs import SideInput
from onyx_beam_runner.engine.splitting import StageStations
from onyx_beam_runner.engine.steps.base import LiveStep, StepPlace
from onyx_beam_runner.engine.steps.factory import make_step
from onyx_beam_runner.engine.steps.par_do import DoStep
from onyx_beam_runner.engine.steps.precombine import PrecombineStep
from onyx_beam_runner.engine.steps.read import ReadStep
from onyx_beam_runner.engine.task_results import TaskResults
from onyx_beam_runner.engine.views.sharing import SideInputShelf
from onyx_beam_runner.engine.written_shards import WrittenShards
from onyx_beam_runner.model.components import Components
from onyx_beam_runner.model.encodings import Encoding
from onyx_beam_runner.model.operators import Impulse
from onyx_beam_runner.model.properties import CYBERTRON
from onyx_beam_runner.shipping.state.random_streams import STREAMS
from onyx_ir.dag import MAIN, Edge, Vertex
from onyx_ir.plan import Channel, Stage
from onyx_ir.properties import CACHING
from onyx_runtime.executor.engine import Task

_LOGGER = logging.getLogger(__name__)


class LiveStage:
    def __init__(
        self,
        stage: Stage,
        channels: Sequence[Channel],
        components: Components,
        cursor: Cursor,
        shelf: SideInputShelf,
    ) -> None:
        self._shelf = shelf
        self.steps: dict[int, LiveStep] = {}
        self._stage, self._components, self._cursor = stage, components, cursor
        self._inlet = Port(cursor, None)
        self._set_up: list[LiveStep] = []
        parents = {edge.dst: edge for edge in stage.edges}
        for vertex in stage.vertices:
            edge = parents.get(vertex.id)
            self._add(vertex, self.steps[edge.src].ports[edge.output] if edge else self._inlet)
        self._first = self._inlet.owner = self.steps[stage.vertices[0].id]
        self._guarded = dict(self._user_objects())
        self._senders = {
            number: self._add_sender(channels[number].edge) for number in stage.outputs
        }
        self._pacers = Pacers(self._inlet, list(self.steps.values()))
        self._stations = StageStations(stage, self.steps, components, self._pacers.interrupt)
        self._shards = WrittenShards(stage.vertices, self.steps)

    def run(self, task: Task) -> None:
        with self._running(self._first):
            wire, guard = self._input
        with guard.around(task):
            self._run(task, wire, guard)

    @cached_property
    def _input(self) -> tuple[Wire | None, InputGuard]:
        main = self._stage.main_inputs
        wire = self._wire(main[0].edge) if main else None
        return wire, InputGuard(wire, self._guarded)

    def _user_objects(self) -> Iterator[tuple[str, StepObjects]]:
        for step in self.steps.values():
            if isinstance(step, DoStep):
                yield step.name, StepObjects(step.dofn.fn, step.dofn.args, step.dofn.kwargs)
            elif isinstance(step, PrecombineStep):
                yield step.name, StepObjects(step.fn, (), {})

    def _run(self, task: Task, wire: Wire | None, guard: InputGuard) -> None:
        parcels = Parcels(task)
        steps, waiting = self._stations.steps_from(parcels.entry), InputStation(parcels)
        self._reset_counts()
        self._pacers.start(task)
        for number, sender in self._senders.items():
            is_plain = number in task.work.plain_channels
            sender.start(task.writers[number], is_plain, SOME_SHRUNK in task.work.legend)
            if is_plain and sender.shrinker and sender.shrinker.has_markers:
                guard.step_back_for("a later shuffle, to which its records go on, stepped back")
        # From the sinks up, so that whatever a step emits finds its consumers ready.
        new = [step for step in reversed(steps) if step not in self._set_up]
        with STREAMS.starting(task, [step.name for step in steps], is_new=bool(new)):
            for step in new:
                with self._running(step):
                    step.setup()
                self._set_up.append(step)
        guard.check()
        for step in reversed(steps):
            with self._running(step):
                step.start(task)
        guard.check()
        with self._stations.splitting(parcels, waiting):
            with self._running(steps[0]):
                self._feed(parcels, waiting, wire)
            guard.check(thorough=True)
            for step in steps:
                with self._running(step):
                    step.finish(task)
        metrics = [info for step in steps for info in step.take_metrics()]
        shrinkers = {n: sender.shrinker for n, sender in self._senders.items() if sender.shrinker}
        task.legends = {
            n: found for n, sender in self._senders.items() if (found := sender.legend())
        }
        savings = {n: shrinker.saving() for n, shrinker in shrinkers.items()}
        task.results = TaskResults(metrics, savings, self._shards.take())
        task.results.columns.update(self._pacers.uses(self.steps))

    def _reset_counts(self) -> None:
        self._inlet.reset()
        for step in self.steps.values():
            step.seconds = 0.0
            for port in step.ports.values():
                port.reset()

    def finalizers(self) -> list[Callable[[], None]]:
        return [finalize for step in reversed(self._set_up) for finalize in step.finalizers()]

    def teardown(self) -> None:
        """Tears the steps down. Their results stand by now, so a failure is only logged."""
        while self._set_up:
            self._cursor.step = step = self._set_up.pop()
            try:
                step.teardown()
            except DroppedFieldError:  # Its task has stepped back, and must not fail instead.
                _LOGGER.info("The teardown of %r met a record that was shrunk.", step.name)
            except Exception:
                _LOGGER.exception("The teardown of %r failed.", step.name)

    def _feed(self, parcels: Parcels, waiting: InputStation, wire: Wire | None) -> None:
        task = parcels.task
        if parcels.entry != INPUT:
            self._stations.enter(parcels, waiting)
        elif wire:
            positions = self._positions(self._stage.vertices[0], MAIN)
            positions = [len(task.stage.inputs)] if task.work.cut else positions
            wire.learn_templates(task.work.legend)
            pacer = None if SOME_SHRUNK in task.work.legend else self._pacers.of_input
            receive(task, positions, wire, self._inlet, self._first.end_key, waiting, pacer)
        elif isinstance(self._first, ReadStep):
            self._first.read(task, waiting)
        elif isinstance(self._stage.vertices[0].operator, Impulse) and task.attempt.task == 0:
            self._inlet.count = 1
            self._inlet.send(b"", INITIAL)

    @contextmanager
    def _running(self, step: LiveStep) -> Iterator[None]:
        self._cursor.step = step
        try:
            yield
        except BaseException as error:
            raise step.blame(error)  # noqa: B904 - As in Beam, the original stays the context.

    def _add(self, vertex: Vertex, inlet: Port) -> None:
        open_side_input = partial(self._open_side_input, vertex)
        place = StepPlace(vertex, inlet, self._components, self._cursor, open_side_input)
        try:
            step = self.steps[vertex.id] = make_step(place)
        except Exception as error:
            raise blame(error, vertex.name, as_dofn=False) from None
        inlet.consumers.append(step)

    def _add_sender(self, edge: Edge) -> Sender:
        producer = self.steps[edge.src]
        wire = self._wire(edge)
        codec = wire.cybertron
        shrinker = Shrinker(codec, edge[CYBERTRON]) if codec else None
        sender = Sender(wire, producer, shrinker)
        producer.ports[edge.output].consumers.append(sender)
        return sender

    def _open_side_input(self, vertex: Vertex, tag: str, data: SideInputData) -> SideInput:
        positions = self._positions(vertex, tag)
        edges = [self._stage.inputs[position].edge for position in positions]
        is_cached = all(edge[CACHING] for edge in edges)
        return SideInput(data, self._wire(edges[0]), positions, is_cached, self._shelf)

    def _positions(self, vertex: Vertex, port: str) -> list[int]:
        edges = enumerate(found.edge for found in self._stage.inputs)
        return [position for position, edge in edges if (edge.dst, edge.port) == (vertex.id, port)]

    def _wire(self, edge: Edge) -> Wire:
        assert isinstance(edge.encoding, Encoding)
        plan = edge[CYBERTRON].plan if CYBERTRON in edge else None
        return Wire(edge.encoding, self._components, plan)

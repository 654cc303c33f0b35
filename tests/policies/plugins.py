"""Plug-ins for the tests, written against the public API alone."""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from pathlib import Path

from onyx_beam_runner import extend
from onyx_beam_runner.extend import commands, events

LOG = "ONYX_TEST_LOG"


def log(line):
    with open(os.environ[LOG], "a") as file:
        file.write(f"{line}\n")


def logged(prefix):
    lines = Path(os.environ[LOG]).read_text().splitlines()
    return [line.split()[1:] for line in lines if line.startswith(prefix)]


class LoggingStore(extend.DataStore):
    """Logs each call with its process and channel."""

    name = "logging"

    def __init__(self, context):
        super().__init__(context)
        self._frames = {}

    def append(self, piece, frames):
        self._frames.setdefault(piece, []).extend(frames)
        if frames:
            log(f"append {os.getpid()} {piece.channel} {piece.task}")

    def read(self, piece, partitions, receipt):
        log(f"read {os.getpid()} {piece.channel} {piece.task}")
        return [frame for n in partitions for frame in self._frames[piece] if frame.partition == n]

    def drop(self, channel):
        log(f"drop {os.getpid()} {channel}")


class BrokenStore(LoggingStore):
    name = "broken"

    def read(self, piece, partitions, receipt):
        raise LookupError("the store has a fault")


class SocketEnvironment(extend.MessageEnvironment):
    """A connection for each call, with no gRPC. Logs each call's process and handler."""

    def serve(self, executor, host, handlers):
        listener = Listener((host, 0), backlog=64, authkey=self.credentials.secret)
        _in_background(self._accept, listener, handlers)
        return extend.Address(executor, "{}:{}".format(*listener.address))

    def call(self, address, handler, requests):
        log(f"call {os.getpid()} {handler}")
        host, port = address.location.split(":")
        try:
            with Client((host, int(port)), authkey=self.credentials.secret) as connection:
                connection.send(handler)
                _in_background(_send_all, connection, requests)
                yield from iter(connection.recv, None)
        except (OSError, EOFError, AuthenticationError) as error:
            raise extend.UnreachableError(str(error)) from None

    def disconnect(self, address):
        pass

    def close(self):
        pass

    def _accept(self, listener, handlers):
        while True:
            _in_background(self._answer, listener.accept(), handlers)

    def _answer(self, connection, handlers):
        _send_all(connection, handlers[connection.recv()](iter(connection.recv, None)))


def _send_all(connection, messages):
    with suppress(OSError, EOFError):
        for message in messages:
            connection.send(message)
        connection.send(None)


def _in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


class OneTaskAtATime(extend.Scheduler):
    """Gives each stage one task, and runs them in turn. It neither reads files nor recovers."""

    def __init__(self, plan, rules):
        self._plan, self._blocks, self._executor, self._stage = plan, {}, None, 0

    def handle(self, *happened):
        orders = []
        for event in happened:
            if isinstance(event, events.ExecutorJoined) and self._executor is None:
                self._executor = event.executor
                orders += self._next()
            elif isinstance(event, events.TaskFinished):
                self._blocks |= {channel: found.block for channel, found in event.outputs.items()}
                self._stage += 1
                orders += [commands.Commit(event.attempt, self._executor), *self._next()]
            elif isinstance(event, events.TaskEnded):
                return [commands.Fail(extend.Failure(str(event)))]
        return orders

    def _next(self):
        if self._stage == len(self._plan.stages):
            return [commands.Finish()]
        stage = self._plan.stages[self._stage]
        inputs = [
            extend.Manifest(extend.ManifestId(found.channel, 0), (self._blocks[found.channel],))
            for found in stage.inputs
        ]
        counts = [self._plan.channels[found.channel].partitions for found in stage.main_inputs]
        work = commands.Work(partitions=range(max(counts, default=1)))
        launch = commands.Launch(extend.Attempt(stage.id, 0), self._executor, work, inputs)
        return [commands.StageSized(stage.id, [0]), launch]


@dataclass(frozen=True)
class Modulo(extend.Partitioner):
    divisor: int

    def partition(self, keys, partitions):
        return [key % self.divisor for key in keys.decoded()]


class AllToTheLast(extend.KeyAssignment):
    def assign(self, partitions, tasks):
        return [*[[]] * (tasks - 1), partitions]


class Forgetful(extend.KeyAssignment):
    def assign(self, partitions, tasks):
        return [partitions[1:]]

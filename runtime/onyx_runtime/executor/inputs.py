"""Gathering a task's input, in an order that does not depend on where its blocks are."""

import heapq
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, count, islice
from operator import itemgetter
from typing import TypeVar

from onyx_runtime.errors import DamagedBlockError
from onyx_runtime.executor.block_manager import CACHED
from onyx_runtime.executor.peers import InputLostError, Peers, Wanted
from onyx_runtime.executor.spool import Spool
from onyx_runtime.protocol.blocks import Frame, Manifest, ManifestId, lane_of
from onyx_runtime.protocol.ids import ExecutorId, PieceId
from onyx_runtime.protocol.messages import RunTask

T = TypeVar("T")

_MOST_ASKED_AT_ONCE = 16


@dataclass
class _Copy:
    piece: PieceId | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Inputs:
    def __init__(self, peers: Peers) -> None:
        self.manifests: dict[ManifestId, Manifest] = {}
        self._peers = peers
        self._copies: dict[tuple[ManifestId, tuple[int, ...]], _Copy] = {}
        self._copy_numbers = count()

    def manifests_for(self, order: RunTask) -> list[Manifest]:
        passing = {manifest.id: manifest for manifest in order.passing}
        return [passing.get(name) or self.manifests[name] for name in order.inputs]

    def frames(
        self, manifest: Manifest, partitions: Sequence[int] = (0,), relay: ExecutorId | None = None
    ) -> Iterator[bytes]:
        setup = self._peers.blocks.channels[manifest.id.channel]
        if not setup.is_shuffle:
            partitions = (0,)
        if setup.caching and self._needs_network(manifest):
            return self._cached(manifest, partitions, relay)
        return self._gathered(manifest, partitions)

    def fetched_ahead(
        self,
        manifest: Manifest,
        partitions: Sequence[int],
        distant: Collection[ExecutorId],
        spool: Spool,
    ) -> Iterator[bytes]:
        """The same frames of a shuffle as `frames`, but its `distant` holders start to send now."""
        inline, wanted = self._located(manifest, partitions)
        early = [
            spool.drain(self._peers.fetch(holder, pieces, len(wanted)))
            for holder, pieces in wanted.items()
            if holder in distant
        ]
        near = {holder: pieces for holder, pieces in wanted.items() if holder not in distant}
        return self._merged(manifest, [iter(inline), *early], near)

    def forget(self, channel: int) -> None:
        self.manifests = {name: m for name, m in self.manifests.items() if name.channel != channel}
        for key in list(self._copies):
            if key[0].channel == channel:
                self._copies.pop(key, None)

    def _needs_network(self, manifest: Manifest) -> bool:
        here = {self._peers.me}
        return any(b.inline is None and set(b.homes) != here for b in manifest.blocks)

    def _gathered(self, manifest: Manifest, partitions: Sequence[int]) -> Iterator[bytes]:
        inline, wanted = self._located(manifest, partitions)
        return self._merged(manifest, [iter(inline)], wanted)

    def _located(
        self, manifest: Manifest, partitions: Sequence[int]
    ) -> tuple[list[tuple[PieceId, bytes]], dict[ExecutorId | None, list[Wanted]]]:
        """The frames that came with the manifest, and what to ask each holder for."""
        channel = manifest.id.channel
        total = self._peers.blocks.channels[channel].partitions

        @cache
        def by_lane(lanes: int) -> dict[int, list[int]]:
            found = defaultdict(list)
            for partition in sorted(partitions):
                found[lane_of(partition, total, lanes)].append(partition)
            return found

        inline: list[tuple[PieceId, bytes]] = []
        wanted: dict[ExecutorId | None, list[Wanted]] = defaultdict(list)
        mine = set(partitions)
        for block in manifest.blocks:
            piece = PieceId(channel, block.task, block.attempt)
            if block.inline is not None:
                frames = sorted(block.inline, key=itemgetter(0))
                inline += [(piece, data) for partition, data in frames if partition in mine]
                continue
            for lane, some in by_lane(len(block.homes) or 1).items():
                holder = block.homes[lane] if block.homes else None
                wanted[holder].append((piece._replace(lane=lane), some, block.receipt))
        return inline, wanted

    def _merged(
        self,
        manifest: Manifest,
        at_hand: Sequence[Iterator[tuple[PieceId, bytes]]],
        wanted: Mapping[ExecutorId | None, Sequence[Wanted]],
    ) -> Iterator[bytes]:
        """Yields frames in producer order. Nothing `wanted` is fetched before the first is read."""
        streams: list[Iterator[tuple[PieceId, bytes]]] = [
            self._peers.fetch(holder, pieces, len(wanted)) for holder, pieces in wanted.items()
        ]
        if len(wanted.keys() - {self._peers.me}) > 1:
            streams = _begun(streams)
        ranks = {block.task: rank for rank, block in enumerate(manifest.blocks)}
        merged = heapq.merge(
            *at_hand, *streams, key=lambda item: (ranks[item[0].task], item[0].lane)
        )
        yield from map(itemgetter(1), merged)

    def _cached(
        self, manifest: Manifest, partitions: Sequence[int], relay: ExecutorId | None
    ) -> Iterator[bytes]:
        blocks = self._peers.blocks
        copy = self._copies.setdefault((manifest.id, tuple(partitions)), _Copy())
        with copy.lock:
            if copy.piece is None:
                piece = PieceId(manifest.id.channel, CACHED, next(self._copy_numbers))
                if relay is None:
                    frames = self._gathered(manifest, partitions)
                else:
                    frames = self._peers.relayed(relay, manifest)
                for data in frames:
                    blocks.append(piece, [Frame(0, data)])
                blocks.seal(piece)
                copy.piece = piece
            piece = copy.piece
        try:
            yield from (frame.data for frame in blocks.read(piece, [0]))
        except DamagedBlockError as error:
            copy.piece = None
            raise InputLostError(str(error), [], None) from None


def _begun(streams: list[Iterator[T]]) -> list[Iterator[T]]:
    """Asks all holders at once, or each link would stand idle until those before had answered."""
    with ThreadPoolExecutor(_MOST_ASKED_AT_ONCE) as threads:
        firsts = threads.map(lambda stream: list(islice(stream, 1)), streams)
        return list(map(chain, firsts, streams))

"""Laying the stages out in layers. The browser spaces each layer and draws the links."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from onyx_beam_runner.reports.model import EdgeRow, Report, StageRow


@dataclass(eq=False)
class Card:
    """A box of stages in the drawing. One with no stages is a point that links pass through."""

    id: str
    stages: list[StageRow] = field(default_factory=list)
    inputs: dict["Card", list[EdgeRow]] = field(default_factory=dict)  # By the sending card.
    above: dict["Card", "Card"] = field(default_factory=dict)  # Where each one's link comes from.
    layer: int = 0


def layers(report: Report) -> list[list[Card]]:
    cards = _cards(report)
    _assign_layers(cards)
    rows: dict[int, list[Card]] = defaultdict(list)
    trails = {card: [card] for card in cards}
    for card in cards:
        rows[card.layer].append(card)
        for source in card.inputs:
            trail = trails[source]
            while (layer := trail[-1].layer + 1) < card.layer:
                trail.append(Card(f"{source.id}-{layer}", above={source: trail[-1]}, layer=layer))
                rows[layer].append(trail[-1])
            card.above[source] = trail[card.layer - source.layer - 1]
    places: dict[Card, float] = {}
    for layer in sorted(rows):
        row = rows[layer]
        row.sort(key=lambda node: float(np.mean([places[up] for up in node.above.values()] or [1])))
        for node in row:
            order = sorted(node.inputs, key=lambda source: places[node.above[source]])
            node.inputs = {source: node.inputs[source] for source in order}
        places |= {node: (place + 0.5) / len(row) for place, node in enumerate(row)}
    return [rows[layer] for layer in sorted(rows)]


def _cards(report: Report) -> list[Card]:
    """The cards, each after those it reads. Stages that publish one sink's files share one."""
    into: dict[int, list[EdgeRow]] = defaultdict(list)
    for edge in report.edges:
        into[edge.to_stage].append(edge)
    card_of: dict[int, Card] = {}
    publishers: dict[str, Card] = {}
    for stage in report.stages:
        card = Card(f"stage-{stage.id}")
        if stage.chore == "publish":
            card = publishers.setdefault(stage.name, card)
        card_of[stage.id] = card
        card.stages.append(stage)
        for edge in into[stage.id]:
            if (source := card_of[edge.from_stage]) is not card:
                card.inputs.setdefault(source, []).append(edge)
                # Add no more stages to a card that has a reader, or that could make a cycle.
                publishers.pop(source.stages[0].name, None)
    return sorted(set(card_of.values()), key=lambda card: card.stages[-1].id)


def _assign_layers(cards: list[Card]) -> None:
    readers: dict[Card, list[Card]] = defaultdict(list)
    for card in cards:
        card.layer = max((source.layer + 1 for source in card.inputs), default=0)
        for source in card.inputs:
            readers[source].append(card)
    for card in reversed(cards):  # Lower each to just above its first reader, for short links.
        card.layer = min((reader.layer - 1 for reader in readers[card]), default=card.layer)

"""Prints results as the Markdown tables that docs/cybertron.md holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence


def print_table(
    title: str, columns: Sequence[str], rows: Mapping[str, Sequence[float | str]]
) -> None:
    print(f"\n{title}\n")
    print(f"| Workload | {' | '.join(columns)} |")
    print("|---" + "|--:" * len(columns) + "|")
    for name, cells in rows.items():
        shown = (cell if isinstance(cell, str) else f"{cell:.1f}" for cell in cells)
        print(f"| {name} | {' | '.join(shown)} |", flush=True)

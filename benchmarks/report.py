"""Printing tables, keeping count of the floors, and drawing the chart."""

import gc
import html
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

missed: list[str] = []
"""The floors that this run has not met."""

_COLOURS = ("#8c959f", "#54aeff", "#0550ae", "#d4a72c", "#bc4c00")
_BAR, _LEFT, _WIDTH = 13, 250, 460


def start_turn() -> None:
    """Keeps the garbage collector off all that exists, so that no contender pays for going through another's."""
    gc.freeze()


def seconds_for(function: Callable[..., object], *arguments: Any) -> float:
    gc.collect()
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def against_floor(name: str, value: float, floor: float) -> str:
    if value < floor:
        missed.append(f"{name}: {value:.2f}, and the floor is {floor}")
        return f"{value:.2f} (floor {floor}, MISSED)"
    return f"{value:.1f} (floor {floor})"


def against_limit(name: str, value: float, limit: float, shown: str) -> str:
    if value > limit:
        missed.append(f"{name}: {value:.2f}, and the limit is {limit}")
    return shown + (" MISSED" if value > limit else "")


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(titles)
    print("|" + "---|" * len(titles))


def draw(target: Path, title: str, groups: dict[str, dict[str, float]]) -> None:
    """A bar for each contender in each group. Each group has a scale of its own, and each bar its figure."""
    shapes, top = [f'<text x="10" y="22" font-weight="600">{html.escape(title)}</text>'], 40
    for group, speeds in groups.items():
        shapes.append(f'<text x="10" y="{top + 11}" font-weight="600">{html.escape(group)}</text>')
        for colour, (name, speed) in zip(_COLOURS, speeds.items(), strict=False):
            top += _BAR + 3
            length = _WIDTH * speed / max(speeds.values())
            shapes += [
                f'<text x="{_LEFT - 8}" y="{top + 11}" text-anchor="end">{html.escape(name)}</text>',
                f'<rect x="{_LEFT}" y="{top}" width="{length:.0f}" height="{_BAR}" fill="{colour}"/>',
                f'<text x="{_LEFT + length + 6:.0f}" y="{top + 11}">{speed:.1f}</text>',
            ]
        top += 2 * _BAR
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{top}" font-family="sans-serif" font-size="12">'
    )
    page = [head, '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>", ""]
    target.write_text("\n".join(page), encoding="utf-8")

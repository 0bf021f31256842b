"""Prints results as Markdown."""

from __future__ import annotations

from collections.abc import Iterable, Mapping


def span(seconds: float) -> str:
    scale, unit = next((each for each in [(1.0, "s"), (1e-3, "ms")] if seconds >= each[0] * 0.9995), (1e-6, "µs"))
    return f"{seconds / scale:.3g} {unit}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def times(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 100 else 1 if ratio >= 1 else 2}f}×"


def table(title: str, columns: Mapping[str, Mapping[str, str]]) -> None:
    """Each column has its cells by row."""
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rows = dict.fromkeys(row for column in columns.values() for row in column)
    print(line([title, *columns]), "|---" * (len(columns) + 1) + "|", sep="\n")
    print(*(line([row, *(column.get(row, "") for column in columns.values())]) for row in rows), "", sep="\n", flush=True)

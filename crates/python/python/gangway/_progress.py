"""Telling the caller how far a load or a save has got."""

import sys
from collections.abc import Callable

_BAR_WIDTH = 30


class Progress:
    """Adds up the bytes that were moved, for a callback or for a bar on standard error."""

    def __init__(self, report: bool | Callable[[int, int], object]) -> None:
        self._report = report if callable(report) else self._draw
        self._done = 0
        self._drawn_percent: int | None = None
        self.total = 0

    def add(self, size: int) -> None:
        self._done = min(self._done + size, self.total)
        self._report(self._done, self.total)

    def close(self) -> None:
        if self._drawn_percent is not None:
            print(file=sys.stderr, flush=True)

    def _draw(self, done: int, total: int) -> None:
        percent = 100 * done // total
        if percent != self._drawn_percent:
            self._drawn_percent = percent
            bar = "#" * (_BAR_WIDTH * done // total)
            line = f"{percent:3}% [{bar:<{_BAR_WIDTH}}] of {total / 1e6:,.1f} MB"
            print("\r" + line, end="", file=sys.stderr, flush=True)

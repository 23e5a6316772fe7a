"""What graphing needs of a device. All the rest is plain PyTorch, which runs on the CPU too."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

Launch = Callable[[int, list[int]], None]
"""Queues one run of a graph on a stream, with its inputs at these addresses."""


class Capture(Protocol):
    """The work of one call, captured and not run."""

    result: Any

    def link(
        self,
        other: Any,
        inputs: list[tuple[int, int, int]],
        draws: bool,
        owner: object,
    ) -> tuple[Launch, list[int]]:
        """Makes the inputs movable, by comparing this capture with another of the same work.

        Each input is its address here, its address there and its size. `draws` says whether the
        work uses a random generator, and `owner` is kept until the last run has ended. Also returns
        the inputs that no node points to. Raises Gangway's error if the captures do not compare.
        """

    def launch_in_place(self, stream: int, addresses: list[int]) -> None:
        """A `Launch` for a capture that was not linked, whose inputs are where they were."""


class Engine(Protocol):
    """One function's way to one device."""

    device: torch.device
    device_type: str
    """`device.type`, which is slow to ask for."""

    def generator(self) -> torch.Generator:
        """The device's default one."""

    def enter(self) -> int | None:
        """The current stream, which has been made to follow that of the previous call. `None` if it
        is being captured."""

    def warm_up(self, run: Callable[[], Any]) -> Any:
        """Calls `run` eagerly, as `capture` is going to."""

    def capture(
        self, run: Callable[[], Any], generators: Sequence[torch.Generator], after: Any
    ) -> Capture:
        """Captures `run`. It may reuse the memory of the capture that it comes `after`, if any."""

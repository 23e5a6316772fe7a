"""One load from start to end, which every loading call of the package is built on."""

import atexit
import contextlib
import weakref
from collections.abc import Generator, Iterator, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _native
from ._errors import Error
from ._frameworks import Framework
from ._options import Options, Paths, check_keywords, open_plan, positive
from ._progress import Progress

if TYPE_CHECKING:
    from typing_extensions import Self

    from .torch._ranks import Ranks

Placement: TypeAlias = tuple[str, int, list[int], str]
Block: TypeAlias = tuple[int, list[Placement]]
Targets: TypeAlias = list[tuple[str, _native.Tensor]]

_DEFAULT_HOST_BUDGET = 128 << 20

_jobs: "weakref.WeakSet[_native.Job]" = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A daemon thread's load, or an unfinished iterator's, must not outlive the driver."""
    for job in list(_jobs):
        job.close()


class Load:
    """A context manager. When it ends, nothing is running and nothing is held.

    With a process group, whatever is raised inside it is raised on every rank. So all that one rank
    can fail at alone belongs inside, from the checking of arguments on.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self._job = _native.Job()
        _jobs.add(self._job)
        report = options.get("progress")
        self._progress = Progress(report) if report else None
        self._devices: set[_native.Device] = set()
        # The framework's block of memory and the place in it, for each tensor that is on its way.
        self._pending: dict[str, tuple[Any, int, list[int], str]] = {}
        self._ranks: Ranks | None = None
        if (group := options.get("process_group")) is not None:
            from .torch import _ranks

            self._ranks = _ranks.Ranks(group, self._job, options.get("timeout"))

    def __enter__(self) -> "Self":
        return self

    def __exit__(
        self,
        type_: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if self._ranks:
                self._ranks.finish(error)
        finally:
            self.stop()
            self._pending.clear()
            self._ranks = None
            while self._devices:
                # This frees a framework's memory that was adopted and never written. If it fails,
                # the device has faulted, and the load or the next call says so.
                with contextlib.suppress(Error):
                    self._devices.pop().synchronize()
            if self._progress:
                self._progress.close()

    def stop(self) -> None:
        """Stops the loading, from any thread."""
        self._job.close()

    def use(self, device: _native.Device | None) -> None:
        """Names a device that the load goes to. Ranks exchange data on the first."""
        if device is not None and device not in self._devices:
            if self._ranks and not self._devices:
                self._ranks.move_to(device, self._host_budget())
            self._devices.add(device)

    def open(self, paths: Paths) -> _native.Plan:
        """The checkpoint, as the options select, cut and convert it."""
        check_keywords(self._options)
        if self._ranks:
            self._ranks.check_timeout()
        return open_plan(paths, self._options, self._ranks.place if self._ranks else None)

    def fill(self, plan: _native.Plan, targets: Targets) -> list[str]:
        """Writes the plan into tensors that exist, and returns the names of those that it lacks."""
        settings = self._begin(plan.blocks())
        if self._ranks:
            self._ranks.is_any_loading(True)
        missing = self._load_into(plan, targets, settings)
        self._serve_others(settings)
        return missing

    def save(
        self,
        tensors: Targets,
        path: str,
        is_folder: bool,
        shard_size: int | None,
        metadata: dict[str, str],
        durable: bool,
    ) -> None:
        """A save has a load's progress and budget, and stops as a load does."""
        settings = self._begin([(tensor.nbytes, []) for _, tensor in tensors])
        _native.save(self._job, tensors, path, is_folder, shard_size, metadata, durable, settings)
        self._job.check()

    def stream(
        self, plan: _native.Plan, framework: Framework, budget: int | None
    ) -> Generator[tuple[str, Any], None, None]:
        """The plan's tensors, as the framework's. A device starts to load them at once.

        With no `budget`, all are allocated as fast as the framework can, while the first ones load.
        """
        for name, (shape, dtype) in plan.tensors().items():
            framework.check(name, shape, dtype)
        self.use(framework.device)
        blocks = plan.blocks()
        settings = self._begin(blocks)

        def allocate(size: int, placements: list[Placement]) -> _native.Tensor:
            memory, block = framework.allocate(size)
            for name, offset, shape, dtype in placements:
                self._pending[name] = block, offset, shape, dtype
            return memory

        def load_batch(batch: list[Block]) -> list[str]:
            targets: Targets = []
            try:
                for size, placements in batch:
                    targets += _views(allocate(size, placements), placements)
                names = [name for name, _ in targets]
                if self._ranks:
                    self._ranks.is_any_loading(True)
                self._load_into(plan.only(names), targets, settings)
                return names
            finally:
                targets.clear()  # A traceback would keep the memory.

        def in_batches() -> Iterator[str]:
            for batch in _batches(blocks, budget):
                yield from load_batch(batch)
            self._serve_others(settings)

        if framework.device is None or self._ranks:
            names = in_batches()
        else:
            self._job.start(plan, framework.device, budget, allocate, settings)
            names = iter(lambda: self._job.next(settings), None)
        return ((name, framework.tensor(*self._pending.pop(name))) for name in names)

    def _host_budget(self) -> int:
        return positive("host_budget", self._options.get("host_budget"), _DEFAULT_HOST_BUDGET)

    def _begin(self, blocks: list[Block]) -> _native.Settings:
        if self._progress:
            self._progress.total = sum(size for size, _ in blocks)
        return _native.Settings(
            self._host_budget(),
            positive("threads", self._options.get("threads"), 0) or None,
            bool(self._options.get("direct")),
            self._progress.add if self._progress else None,
        )

    def _serve_others(self, settings: _native.Settings) -> None:
        """Takes part, wanting nothing, for as long as other ranks have batches left."""
        while self._ranks and self._ranks.is_any_loading(False):
            self._load_into(_native.Plan.of_tensors([]), [], settings)

    def _load_into(
        self, plan: _native.Plan, targets: Targets, settings: _native.Settings
    ) -> list[str]:
        if self._ranks:
            missing = self._ranks.load_into(plan, targets, settings)
        else:
            missing = self._job.load_into(plan, targets, settings, None)
        self._job.check()
        return missing


def _views(memory: _native.Tensor, placements: Sequence[Placement]) -> Targets:
    return [(name, memory._view(offset, shape, dtype)) for name, offset, shape, dtype in placements]


def _batches(blocks: list[Block], budget: int | None) -> Iterator[list[Block]]:
    """Runs of blocks that fit the budget together. A block that is larger comes alone."""
    batch: list[Block] = []
    total = 0
    for block in blocks:
        if batch and budget is not None and total + block[0] > budget:
            yield batch
            batch, total = [], 0
        batch.append(block)
        total += block[0]
    if batch:
        yield batch

"""Sharing a load among the ranks of a `torch.distributed` group.

The Rust library runs the load, and asks this module for all-gathers of bytes. Around each batch
the ranks vote, which is also where a failure of one rank's Python code reaches the others.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from numbers import Real

import torch
import torch.distributed as dist

from .. import _native
from .._errors import Error, InvalidArgumentError, RankError, TimedOutError
from . import _memory

_DEFAULT_TIMEOUT = 300.0
# After Ctrl-C, a rank waits so many seconds more for the chance to tell the others.
_GRACE = 2.0
_LONGEST_NAP = 0.002

# The bits of a vote.
_IS_LOADING, _IS_ON_GPU = 1, 2


class _Transport:
    """All-gathers through buffers that PyTorch owns, as a collective that was given up keeps them."""

    def __init__(self, group: dist.ProcessGroup, job: _native.Job, device: torch.device) -> None:
        self._group, self._job = group, job
        self.device = device
        self._buffer = torch.empty(0, dtype=torch.uint8, device="cpu")

    def reserve(self, size: int) -> torch.Tensor:
        if len(self._buffer) < size or self._buffer.device != self.device:
            # It is used on another thread, where inference mode and the current stream differ.
            with torch.inference_mode(False), self._on_default_stream():
                self._buffer = torch.empty(size, dtype=torch.uint8, device=self.device)
        return self._buffer[:size]

    def all_gather(self, output: _native.Tensor, input_: _native.Tensor, timeout: float) -> None:
        sizes = [output.nbytes, input_.nbytes]
        received, sent = self.reserve(sum(sizes)).split_with_sizes(sizes)
        _native.copy(_memory.adopt_bytes(sent, writable=True), input_)
        try:
            with self._on_default_stream():
                gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
                self._wait(gather(received, sent, group=self._group, async_op=True), timeout)
        except RuntimeError as error:
            raise RankError(f"the process group failed, as when a rank dies: {error}") from error
        _native.copy(output, _memory.adopt_bytes(received, writable=False))

    def _on_default_stream(self) -> contextlib.AbstractContextManager[object]:
        if self.device.type == "cpu":
            return contextlib.nullcontext()
        return torch.cuda.stream(torch.cuda.default_stream(self.device))

    def _wait(self, work: dist.Work, timeout: float) -> None:
        """Polls, because NCCL's own wait only makes a stream wait, and perhaps for ever."""
        start = time.monotonic()
        while not work.is_completed():
            waited = time.monotonic() - start
            if self._job.is_stopping:
                timeout = min(timeout, waited + _GRACE)
            if waited >= timeout:
                self._group.abort()
                raise TimedOutError(
                    f"rank {self._group.rank()} of {self._group.size()} waited {waited:.1f} s "
                    "for the others; one may have died"
                )
            time.sleep(min(waited / 8, _LONGEST_NAP))
        work.wait()


class Ranks:
    """This rank's part in one load."""

    def __init__(self, group: dist.ProcessGroup, job: _native.Job, timeout: object) -> None:
        if not isinstance(group, dist.ProcessGroup):
            message = f"process_group= must be a group that this process is in, and is {group!r}"
            raise InvalidArgumentError(message)
        self._group, self._job = group, job
        # A wrong timeout is raised later, when the other ranks can be told of it.
        self._given_timeout, self._timeout = timeout, _DEFAULT_TIMEOUT
        if isinstance(timeout, Real) and 0 < float(timeout) <= threading.TIMEOUT_MAX:
            self._timeout = float(timeout)
        self._process = os.getpid()
        self._is_in_step = True
        self.place = group.rank(), group.size()

        backends = dict(it.split(":") for it in dist.get_backend_config(group).split(","))
        self._has_nccl = backends.get("cuda") == "nccl"
        # Votes need nothing that one rank could lack: they use neither its device nor its files.
        self._voting_device = _memory.resolve("cpu" if "cpu" in backends else "cuda")
        self._votes = self._data = self._connect(None, _Transport(group, job, self._voting_device))
        self._gpu_transport: _Transport | None = None

    def check_timeout(self) -> None:
        if (given := self._given_timeout) not in (None, self._timeout):
            message = f"timeout= must be a positive, finite number of seconds, and is {given!r}"
            raise InvalidArgumentError(message)

    def move_to(self, device: _native.Device, budget: int) -> None:
        """Makes the data pass through a device's memory, and not through the host's."""
        transport = _Transport(self._group, self._job, self._voting_device)
        backend, _, index = device.name.partition(":")
        if self._has_nccl and backend in ("cuda", "hip"):
            transport.device = torch.device("cuda", int(index))
            # Running out in the midst of a collective could not be told to the others.
            transport.reserve(budget)
            self._gpu_transport = transport
        self._data = self._connect(device, transport)

    def is_any_loading(self, is_loading: bool) -> bool:
        """Whether any rank has a batch to load next. If so, all must call `load_into`."""
        own = _IS_LOADING * is_loading | _IS_ON_GPU * (self._gpu_transport is not None)
        with self._collective():
            votes = self._job.agree(self._votes, None, own)
        if self._gpu_transport and not all(vote & _IS_ON_GPU for vote in votes):
            self._gpu_transport.device = self._voting_device
        return any(vote & _IS_LOADING for vote in votes)

    def load_into(
        self,
        plan: _native.Plan,
        targets: list[tuple[str, _native.Tensor]],
        settings: _native.Settings,
    ) -> list[str]:
        with self._collective():
            return self._job.load_into(plan, targets, settings, self._data)

    def finish(self, error: BaseException | None) -> None:
        """The last vote. It tells the other ranks of `error`, or raises theirs."""
        if not self._is_in_step or self._process != os.getpid() or sys.is_finalizing():
            return
        if error is None:
            self._job.agree(self._votes, None, 0)
            self._job.check()
            return
        text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        with contextlib.suppress(Error):
            self._job.agree(self._votes, (error, text.removesuffix(": ")), 0)
        prefix = "rank {} of {}".format(*self.place)
        if isinstance(error, Error):
            error.args, error.rank = (f"{prefix}: {error}",), self.place[0]
        elif hasattr(error, "add_note"):
            error.add_note(f"This is {prefix}, and the other ranks were told.")

    def _connect(
        self, device: _native.Device | None, transport: _Transport
    ) -> _native.Communicator:
        return _native.Communicator(device, *self.place, transport.all_gather, self._timeout)

    @contextlib.contextmanager
    def _collective(self) -> Iterator[None]:
        """If a collective step fails, every rank knows already, or the group is broken."""
        self._is_in_step = False
        yield
        self._is_in_step = True

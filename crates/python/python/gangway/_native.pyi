"""The Rust half of the package. Apart from `Tensor`, it is private.

Sizes are in bytes, and element types are spelled as in safetensors.
"""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, final

from typing_extensions import Self

__all__ = [
    "VERSION",
    "Communicator",
    "Device",
    "ImportedGraph",
    "Job",
    "Plan",
    "Settings",
    "Tensor",
    "adopt_host",
    "copy",
    "devices",
    "host_zeros",
    "import_dlpack",
    "save",
]

VERSION: str

# A tensor's name, offset in its block of memory, shape and type.
_Placement: TypeAlias = tuple[str, int, list[int], str]

@final
class Tensor:
    """A tensor in Gangway's memory, which any library takes through DLPack with no copy."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
    def tobytes(self) -> bytes: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def _view(self, offset: int, shape: Sequence[int], dtype: str) -> Tensor: ...

@final
class Device:
    def __new__(cls, name: str) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def reserved(self) -> int: ...
    def empty(self, size: int) -> Tensor: ...
    def adopt(self, stream: int, address: int, size: int, writable: bool, owner: object) -> Tensor:
        """A framework's device memory, as bytes.

        Unsafe: the bytes last as long as `owner`. The framework's unfinished work on them is on
        `stream`, which is never destroyed and is not being captured. The framework leaves the
        bytes alone while Gangway works on them.
        """

    def synchronize(self) -> None: ...

@final
class Plan:
    def __new__(cls, paths: Sequence[str | PathLike[str]]) -> Self: ...
    @staticmethod
    def of_tensors(tensors: Sequence[tuple[str, Tensor]]) -> Plan: ...
    def tensors(self) -> dict[str, tuple[list[int], str]]: ...
    def folder(self) -> Path | None: ...
    def first_file(self) -> Path | None: ...
    def blocks(self) -> list[tuple[int, list[_Placement]]]: ...
    def select(self, patterns: Sequence[str]) -> Plan: ...
    def only(self, names: Sequence[str]) -> Plan: ...
    def rename(self, names: dict[str, str]) -> Plan: ...
    def convert_floats(self, dtype: str) -> Plan: ...
    def convert(self, dtypes: dict[str, str]) -> Plan: ...
    def shard(self, dims: dict[str, int], rank: int, count: int) -> Plan: ...

@final
class Settings:
    def __new__(
        cls,
        host_budget: int,
        threads: int | None,
        direct: bool,
        progress: Callable[[int], None] | None,
    ) -> Self: ...

@final
class Communicator:
    def __new__(
        cls,
        device: Device | None,
        rank: int,
        count: int,
        all_gather: Callable[[Tensor, Tensor, float], None],
        timeout: float,
    ) -> Self: ...

@final
class ImportedGraph:
    """Two captures of the same work, as one graph whose inputs can move.

    The captures are live `CUgraph`s, and each input is its address in each and its size. No other
    memory starts right at an input's end. `owner` keeps the first capture's other memory alive.
    """

    def __new__(
        cls,
        device: Device,
        captures: tuple[int, int],
        inputs: Sequence[tuple[int, int, int]],
        owner: object,
    ) -> Self: ...
    @property
    def unused(self) -> list[int]:
        """The inputs that no node points to."""
    def replay(self, stream: int, addresses: Sequence[int]) -> None:
        """Queues one run. Each address is of memory that lasts until the run has ended, and an input
        that the work also finds through memory has the address that it had in the first capture."""

@final
class Job:
    def __new__(cls) -> Self: ...
    @property
    def is_stopping(self) -> bool: ...
    def check(self) -> None: ...
    def load_into(
        self,
        plan: Plan,
        targets: Sequence[tuple[str, Tensor]],
        settings: Settings,
        communicator: Communicator | None,
    ) -> list[str]: ...
    def agree(
        self, communicator: Communicator, failure: tuple[BaseException, str] | None, vote: int
    ) -> bytes: ...
    def start(
        self,
        plan: Plan,
        device: Device,
        budget: int | None,
        allocate: Callable[[int, list[_Placement]], Tensor],
        settings: Settings,
    ) -> None: ...
    def next(self, settings: Settings) -> str | None: ...
    def close(self) -> None: ...

def adopt_host(address: int, size: int, writable: bool, owner: object) -> Tensor:
    """A framework's host memory, as bytes.

    Unsafe: the bytes last as long as `owner`, and the framework leaves them alone while Gangway
    works on them.
    """

def host_zeros(size: int) -> Tensor: ...
def copy(target: Tensor, source: Tensor) -> None: ...
def devices() -> list[dict[str, Any]]: ...
def import_dlpack(export: Callable[[int | None], object], device: Device | None) -> Tensor: ...
def save(
    job: Job,
    tensors: Sequence[tuple[str, Tensor]],
    path: str | PathLike[str],
    is_folder: bool,
    shard_size: int | None,
    metadata: dict[str, str],
    durable: bool,
    settings: Settings,
) -> None: ...

"""What a load needs of each framework: memory to load into, and tensors over that memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from . import _dtypes, _native
from ._errors import InvalidArgumentError

FrameworkName: TypeAlias = Literal["torch", "paddle", "numpy", "dlpack"]


class Framework(ABC):
    """A framework, on the device that a load goes to."""

    device: _native.Device | None = None
    """`None` is the host."""

    @abstractmethod
    def check(self, name: str, shape: Sequence[int], dtype: str) -> None:
        """Refuses a tensor that the framework cannot hold."""

    @abstractmethod
    def allocate(self, size: int) -> tuple[_native.Tensor, Any]:
        """A block of memory as Gangway sees it, and as the framework does."""

    @abstractmethod
    def tensor(self, block: Any, offset: int, shape: Sequence[int], dtype: str) -> Any:
        """A tensor in a block that has been loaded."""


def find(name: FrameworkName, device: object) -> Framework:
    """Imports the framework, and opens the device."""
    match name:
        case "torch":
            from .torch._memory import Torch

            return Torch(device)
        case "paddle":
            return Paddle(device)
        case "numpy":
            return NumPy(device)
        case "dlpack":
            return Dlpack(device)
    raise InvalidArgumentError(f"framework= is torch, paddle, numpy or dlpack, and not {name!r}")


class Dlpack(Framework):
    """Gangway's own tensors."""

    def __init__(self, device: object) -> None:
        # A context of the load's own closes with its last tensor, and so leaves nothing cached.
        self.device = None if str(device) == "cpu" else _native.Device(str(device))

    def check(self, name: str, shape: Sequence[int], dtype: str) -> None:
        """It holds every type."""

    def allocate(self, size: int) -> tuple[_native.Tensor, Any]:
        memory = self.device.empty(size) if self.device else _native.host_zeros(size)
        return memory, memory

    def tensor(self, block: Any, offset: int, shape: Sequence[int], dtype: str) -> Any:
        return block._view(offset, shape, dtype)


class Paddle(Dlpack):
    """Paddle's tensors over Gangway's memory."""

    _DTYPES = ("BOOL", "U8", "I8", "I16", "I32", "I64", "C64", "F8_E4M3", "F8_E5M2")

    def __init__(self, device: object) -> None:
        import paddle

        self._paddle = paddle
        kind, colon, index = str(device).partition(":")
        if kind in ("gpu", "cuda") and paddle.is_compiled_with_cuda():
            kind = "hip" if paddle.is_compiled_with_rocm() else "cuda"
        elif str(device) != "cpu":
            raise InvalidArgumentError(f"this build of Paddle has no tensors on {device!r}")
        super().__init__(kind + colon + index)

    def check(self, name: str, shape: Sequence[int], dtype: str) -> None:
        if dtype not in self._DTYPES + _dtypes.WIDE_FLOATS:
            raise _dtypes.lacking("Paddle", name, dtype)

    def tensor(self, block: Any, offset: int, shape: Sequence[int], dtype: str) -> Any:
        return self._paddle.from_dlpack(super().tensor(block, offset, shape, dtype))


class NumPy(Framework):
    """Arrays over NumPy's own memory."""

    def __init__(self, device: object) -> None:
        import numpy

        if str(device) != "cpu":
            raise InvalidArgumentError(f"NumPy needs device='cpu', and not {device!r}")
        self._numpy = numpy

    def check(self, name: str, shape: Sequence[int], dtype: str) -> None:
        if dtype.startswith(("BF16", "F4", "F6_", "F8_")):
            raise _dtypes.lacking("NumPy", name, dtype)

    def allocate(self, size: int) -> tuple[_native.Tensor, Any]:
        block = self._numpy.empty(size, "uint8")
        return _native.adopt_host(block.ctypes.data, size, True, block), block

    def tensor(self, block: Any, offset: int, shape: Sequence[int], dtype: str) -> Any:
        return self._numpy.ndarray(shape, _dtypes.COMMON_NAMES[dtype], block, offset)

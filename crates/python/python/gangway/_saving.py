"""Saving any framework's tensors as safetensors."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from . import _dtypes, _native
from ._devices import shared_device
from ._errors import DTypeError, Error, UnsupportedError
from ._load import Load
from ._options import Path, positive

# DLPack's types of device. Pinned memory is the host's.
_ON_HOST = (1, 3, 11)
_BACKENDS = {2: "cuda", 10: "hip"}


def save(
    tensors: Mapping[str, Any],
    path: Path,
    *,
    metadata: Mapping[str, str] | None = None,
    shard_size: int | None = None,
    durable: bool = True,
    progress: bool | Callable[[int, int], object] | None = None,
) -> None:
    """Writes tensors as safetensors. The old checkpoint stays whole until the new one is.

    Tensors that share memory are each written in full. PyTorch's are saved as the work on its
    current stream leaves them. Ctrl-C stops the save, and leaves the old files as they were.

    Args:
        tensors: PyTorch's, Paddle's, NumPy's or any with `__dlpack__`, by name, on any devices.
        path: The file. A folder, or a path that ends with a slash, gets `model.safetensors`.
        metadata: Free text for each file's header. `format` is `pt` unless this says otherwise.
        shard_size: Makes `path` a folder of shards, each with up to so many bytes, and their index.
        durable: Whether to wait until the data is on the disk.
        progress: `True` for a bar on standard error, or a function of the bytes done and the total.
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save takes a dict of tensors by name, and not a {type(tensors).__name__}")
    path = os.fsdecode(path)
    is_folder = os.path.isdir(path) or path.endswith(("/", os.sep))
    shard_size = positive("shard_size", shard_size, 0) or None
    borrowed = _borrow_all(tensors)
    named = [(name, borrowed[name]) for name in tensors]
    with Load({"progress": progress}) as job:
        job.save(named, path, is_folder, shard_size, dict(metadata or {}), durable)


def _borrow_all(tensors: Mapping[str, Any]) -> dict[str, _native.Tensor]:
    borrowed: dict[str, _native.Tensor] = {}
    if of_torch := {name: it for name, it in tensors.items() if _is_a(it, "torch", "Tensor")}:
        from .torch import _memory

        borrowed = _memory.borrow_to_read(of_torch)
    for name, tensor in tensors.items():
        try:
            borrowed[name] = borrowed.get(name) or _borrow(tensor)
        except Error as error:
            error.args = (f"{name!r}: {error}",)
            raise
    return borrowed


def _is_a(value: object, module: str, name: str) -> bool:
    """Imports nothing: no value is of a module that has not been imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _borrow(tensor: Any) -> _native.Tensor:
    if isinstance(tensor, _native.Tensor):
        return tensor
    if _is_a(tensor, "numpy", "ndarray") or _is_a(tensor, "numpy", "generic"):
        array = sys.modules["numpy"].require(tensor, tensor.dtype.newbyteorder("<"), "CA")
        memory = _native.adopt_host(array.ctypes.data, array.nbytes, False, array)
        return memory._view(0, array.shape, _dtypes.parse(array.dtype))
    if _is_a(tensor, "paddle", "Tensor"):
        tensor = tensor.detach().contiguous()
    if not hasattr(tensor, "__dlpack__"):
        raise DTypeError(f"a {type(tensor).__name__} is not a tensor")

    def export(stream: int | None) -> object:
        try:
            return tensor.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # The library is from before DLPack 1.
            return tensor.__dlpack__(stream=stream)

    kind, index = tensor.__dlpack_device__()
    if kind in _ON_HOST:
        return _native.import_dlpack(export, None)
    if kind not in _BACKENDS:
        raise UnsupportedError(f"Gangway has no backend for DLPack's type of device {kind}")
    return _native.import_dlpack(export, shared_device(f"{_BACKENDS[kind]}:{index}"))

"""PyTorch's devices, streams and memory, as Gangway's."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from .. import _dtypes, _native
from .._devices import shared_device
from .._errors import DeviceError, DTypeError, InvalidArgumentError, StateError, UnsupportedError
from .._frameworks import Framework

_TORCH_DTYPES: dict[str, torch.dtype] = {
    own: getattr(torch, name) for own, name in _dtypes.COMMON_NAMES.items() if hasattr(torch, name)
}


def resolve(device: Any) -> torch.device:
    """The host, or a GPU with its index. Gangway's `hip` is PyTorch's `cuda` too."""
    if isinstance(device, str) and torch.version.hip:
        device = device.replace("hip", "cuda")
    try:
        found = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except RuntimeError:
        message = f"PyTorch has no device {device!r}; framework='dlpack' takes any of Gangway's"
        raise InvalidArgumentError(message) from None
    if found.type == "cpu":
        return torch.device("cpu")
    if found.type != "cuda":
        raise UnsupportedError(f"PyTorch's tensors must be on 'cpu' or 'cuda', and not '{found}'")
    if (found.index or 0) >= (count := torch.cuda.device_count()):
        raise DeviceError(f"there is no '{found}': PyTorch sees {count} GPUs")
    return torch.device("cuda", torch.cuda.current_device() if found.index is None else found.index)


def context(device: torch.device) -> _native.Device | None:
    """Gangway's context on a device that has been resolved. The host needs none."""
    if device.type == "cpu":
        return None
    return shared_device(f"{'hip' if torch.version.hip else 'cuda'}:{device.index}")


def current_stream(device: torch.device) -> int:
    """The number of PyTorch's current stream on a GPU, which Gangway is about to adopt."""
    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            raise StateError("this call cannot be made while a CUDA graph is being captured")
        return int(torch.cuda.current_stream().cuda_stream)


def adopt(
    device: torch.device, address: int, size: int, writable: bool, owner: object
) -> _native.Tensor:
    """Bytes that `owner` keeps alive. On a GPU they follow the work on the current stream."""
    if (opened := context(device)) is None:
        return _native.adopt_host(address, size, writable, owner)
    return opened.adopt(current_stream(device), address, size, writable, owner)


def adopt_bytes(tensor: torch.Tensor, writable: bool) -> _native.Tensor:
    """The bytes of a tensor whose elements have no gaps between them."""
    # A storage that has had a Python object is freed with the GIL held, so the owner is an alias.
    return adopt(tensor.device, tensor.data_ptr(), tensor.nbytes, writable, tensor.detach())


def wait_for_pinned(tensors: Iterable[torch.Tensor], gpu: torch.device | None = None) -> None:
    """Lets `non_blocking` copies on the current stream finish with these host tensors.

    PyTorch's own copies would follow those in the stream, but Gangway's threads use the bytes at once.
    """
    has_started = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    if has_started and any(it.is_cpu and it.is_pinned() for it in tensors):
        gpu = gpu or resolve("cuda")
        current_stream(gpu)  # Refuses a capture, which a wait would ruin.
        torch.cuda.current_stream(gpu).synchronize()


def borrow(tensors: Mapping[str, torch.Tensor], writable: bool) -> dict[str, _native.Tensor]:
    """Contiguous tensors as Gangway's. Those that overlap share a storage there too."""
    on_devices = defaultdict[torch.device, list[tuple[str, torch.Tensor]]](list)
    for name, tensor in tensors.items():
        on_devices[resolve(tensor.device)].append((name, tensor))
    borrowed = {}
    for device, named in on_devices.items():
        for start, end, run in overlapping_runs(named):
            owners = [tensor.untyped_storage() for _, tensor in run]
            memory = adopt(device, start, end - start, writable, owners)
            for name, tensor in run:
                borrowed[name] = memory._view(tensor.data_ptr() - start, *_layout(name, tensor))
    return borrowed


def borrow_to_read(tensors: Mapping[str, torch.Tensor]) -> dict[str, _native.Tensor]:
    """Tensors of any strides as Gangway's. Only those that are not plain memory are copied."""
    for name, tensor in tensors.items():
        check_plain(name, tensor)
        if tensor.is_meta:
            raise InvalidArgumentError(f"{name!r} is on the meta device, and has no data")
    wait_for_pinned(tensors.values())
    plain = {n: it.detach().resolve_conj().resolve_neg().contiguous() for n, it in tensors.items()}
    return borrow(plain, writable=False)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its storage holds its elements, unlike a sparse tensor's or a `DTensor`'s."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    is_special = tensor.is_quantized or tensor.is_nested or torch.nn.parameter.is_lazy(tensor)
    return tensor.layout == torch.strided and not is_wrapper and not is_special


def check_plain(name: str, tensor: torch.Tensor) -> None:
    if not is_plain(tensor):
        raise UnsupportedError(f"{name!r} is not a plain dense tensor")


def overlapping_runs(
    named: Sequence[tuple[str, torch.Tensor]],
) -> list[tuple[int, int, list[tuple[str, torch.Tensor]]]]:
    """Groups one device's contiguous tensors. Each group has its first and last address."""
    runs: list[tuple[int, int, list[tuple[str, torch.Tensor]]]] = []
    for name, tensor in sorted(named, key=lambda it: it[1].data_ptr()):
        start, end = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
        if runs and start < runs[-1][1]:
            first, last, run = runs[-1]
            run.append((name, tensor))
            runs[-1] = first, max(last, end), run
        else:
            runs.append((start, end, [(name, tensor)]))
    return runs


def _layout(name: str, tensor: torch.Tensor) -> tuple[list[int], str]:
    try:
        shape, dtype = list(tensor.shape), _dtypes.parse(tensor.dtype)
    except DTypeError as error:
        raise DTypeError(f"{name!r}: {error}") from None
    if dtype == "F4":  # PyTorch counts these in pairs.
        shape = [*shape[:-1], 2 * (shape[-1] if shape else 1)]
    return shape, dtype


class Torch(Framework):
    """Tensors from PyTorch's own allocator."""

    def __init__(self, device: object) -> None:
        self.place = resolve(device)
        if self.place.type == "cuda":
            current_stream(self.place)  # PyTorch starts CUDA first, and refuses a capture.
        self.device = context(self.place)

    def check(self, name: str, shape: Sequence[int], dtype: str) -> None:
        if dtype not in _TORCH_DTYPES:
            raise _dtypes.lacking("this PyTorch", name, dtype)
        if dtype == "F4" and (not shape or shape[-1] % 2):
            raise _dtypes.lacking("PyTorch", name, "F4 with an odd last dimension")

    def allocate(self, size: int) -> tuple[_native.Tensor, Any]:
        storage = torch.empty(size, dtype=torch.uint8, device=self.place).untyped_storage()
        return adopt(self.place, storage.data_ptr(), size, True, storage), storage

    def tensor(self, block: Any, offset: int, shape: Sequence[int], dtype: str) -> torch.Tensor:
        if dtype == "F4":
            shape = [*shape[:-1], shape[-1] // 2]
        tensor = torch.empty(0, dtype=torch_dtype(dtype), device=self.place)
        return tensor.set_(block, offset // tensor.itemsize, shape)  # type: ignore[no-any-return, call-overload]


def torch_dtype(dtype: str) -> torch.dtype:
    return _TORCH_DTYPES[dtype]

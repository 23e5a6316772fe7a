"""Moving a module to a device: all of it, or none."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

import torch

from .. import _native
from .._load import Load
from . import _memory

Module = TypeVar("Module", bound=torch.nn.Module)

# Giving so much host memory back takes longer than starting a thread for that.
_SLOW_TO_FREE = 64 << 20
# Freeing pauses for so many seconds after each tensor of so many elements.
_PAUSE, _LARGE = 1e-4, 1 << 20


def sync_parameters(
    module: Module, device: object, *, progress: bool | Callable[[int, int], object] = False
) -> Module:
    """Does what `module.to(device)` does, but faster, and after a failure or Ctrl-C not at all.

    Parameters keep their identity, so optimizers still have them. Gradients and buffers move too,
    and strides are kept as `to` keeps them. The old and the new memory are both held until all has
    arrived. The old host memory is then freed on another thread, as that takes longer than the move.

    Args:
        module: It is changed in place, and returned.
        device: `"cpu"` or a GPU.
        progress: As for `gangway.load`. It counts the bytes that go from the host to a GPU.
    """
    target = _memory.Torch(device)
    parameters = list(module.parameters())
    gradients = [it.grad for it in parameters if it.grad is not None]
    tensors = [
        it for it in (*parameters, *gradients, *module.buffers()) if it.device != target.place
    ]
    # These keep the old memory, both to undo a commit and to choose where it is freed.
    old = [tensor.data for tensor in tensors]
    moved: dict[int, torch.Tensor] = {}
    try:
        _copy(tensors, target, moved, progress)
        _commit(module, moved, target.place, list(zip(tensors, old, strict=True)))
    finally:
        moved.clear()

    del parameters, gradients, tensors
    if sum(it.nbytes for it in old if it.is_cpu and _memory.is_plain(it)) >= _SLOW_TO_FREE:
        old = [tensor for tensor in old if tensor.is_cpu]
        threading.Thread(target=_drop_each, args=(old,), name="gangway-free").start()
    return module


def _copy(
    tensors: list[torch.Tensor],
    target: _memory.Torch,
    moved: dict[int, torch.Tensor],
    progress: bool | Callable[[int, int], object],
) -> None:
    """Fills `moved` with a copy of each tensor, by the original's id."""
    uploads: dict[str, torch.Tensor] = {}
    for tensor in tensors:
        if id(tensor) in moved:
            continue
        if _is_dense(tensor) and tensor.is_cpu:
            uploads[str(id(tensor))] = tensor
        elif _is_dense(tensor) and tensor.is_cuda and target.device is None:
            copy = moved[id(tensor)] = torch.empty_like(tensor, device=target.place)
            _native.copy(_memory.adopt_bytes(copy, True), _memory.adopt_bytes(tensor, False))
        else:
            with torch.set_grad_enabled(_is_tracked(tensor)):
                moved[id(tensor)] = tensor.to(target.place)
    if not uploads:
        return

    _memory.wait_for_pinned(uploads.values(), target.place)
    plan = _native.Plan.of_tensors(
        [(k, _memory.adopt_bytes(it, False)) for k, it in uploads.items()]
    )
    with Load({"progress": progress}) as loading:
        for key, data in loading.stream(plan, target, None):
            source = uploads[key]
            copy = moved[id(source)] = torch.empty(0, dtype=source.dtype, device=target.place)
            copy.set_(data.untyped_storage(), 0, source.shape, source.stride())


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is just a run of bytes, in any order of its dimensions."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not _memory.is_plain(tensor):
        return False
    if _is_tracked(tensor) or tensor.is_conj() or tensor.is_neg():
        return False
    by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.is_contiguous() or tensor.detach().permute(by_stride).is_contiguous()


def _is_tracked(tensor: torch.Tensor) -> bool:
    """Whether `module.to` has autograd record its move, as it does for no parameter."""
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.is_grad_enabled() and tensor.requires_grad and not is_parameter


def _commit(
    module: torch.nn.Module,
    moved: dict[int, torch.Tensor],
    device: torch.device,
    old_data: list[tuple[torch.Tensor, torch.Tensor]],
) -> None:
    """Swaps the copies in by the method that `to` uses, which some modules extend."""
    tables = [
        (it, dict(it)) for each in module.modules() for it in (each._parameters, each._buffers)
    ]
    gradients = [(it, it.grad) for it in module.parameters()]

    def replacement(tensor: torch.Tensor) -> torch.Tensor:
        copy = moved.get(id(tensor))
        return tensor.to(device) if copy is None or tensor.device == device else copy

    try:
        module._apply(replacement)  # type: ignore[no-untyped-call]
    except BaseException:
        for table, entries in tables:
            table.update(entries)  # type: ignore[arg-type]
        for tensor, data in old_data:
            tensor.data = data
        for parameter, gradient in gradients:
            parameter.grad = gradient
        raise


def _drop_each(tensors: list[torch.Tensor]) -> None:
    while tensors:
        size = tensors.pop().numel()
        if size >= _LARGE:
            # PyTorch frees some tensors with the GIL held, and other threads would starve.
            time.sleep(_PAUSE)

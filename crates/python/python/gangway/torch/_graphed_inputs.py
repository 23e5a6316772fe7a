"""The inputs of a graph, and stand-ins that are laid out as a call's tensors are."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ._graphed_arguments import ALIGNMENT, Arguments, alignment


@dataclass(frozen=True)
class Input:
    """One tensor of a call, or several that overlap and so can only move together."""

    offsets: dict[int, int]
    """For the index of each tensor, how far into the input it starts. The first is at 0."""
    size: int

    @property
    def first(self) -> int:
        return next(iter(self.offsets))


def inputs_of(call: Arguments) -> list[Input]:
    groups = {index: {index: 0} for index in range(len(call.tensors))}
    for index, first, offset in call.overlaps:
        groups[first][index] = offset
        del groups[index]
    return [
        Input(offsets, max(offset + call.spans[index] for index, offset in offsets.items()))
        for offsets in groups.values()
    ]


def view_at(owner: Tensor, address: int, like: Tensor) -> Tensor:
    """A tensor with the type, shape and strides of `like`, at an address in `owner`'s storage."""
    storage = owner.untyped_storage()
    view = torch.empty(0, dtype=like.dtype, device=owner.device)
    offset = (address - storage.data_ptr()) // like.itemsize
    view.set_(storage, offset, like.shape, like.stride())
    return view


def elements(tensor: Tensor) -> Tensor:
    """Each element once, in a view that can be written with autograd none the wiser."""
    strides = tensor.stride()
    shape = [
        size if step else min(size, 1) for size, step in zip(tensor.shape, strides, strict=True)
    ]
    return tensor.data.as_strided(shape, strides)


def assign(to: Tensor, source: Tensor) -> None:
    """Copies between tensors whose `elements` have one shape, whatever mode they were made in."""
    with torch.inference_mode():
        elements(to).copy_(elements(source))


def stand_ins(call: Arguments, inputs: Sequence[Input], turn: int = 0) -> list[Tensor]:
    """The call's tensors, with fresh memory that holds the same values for those of `inputs`.

    All are as aligned as their originals. Sets of an odd and an even `turn` differ in the lowest
    bit of their addresses that can. So a small field that a library wrote over a stale pointer,
    in a struct's padding, does not pass for a pointer.
    """
    tensors = list(call.tensors)
    # Inference tensors would not count their in-place changes.
    with torch.inference_mode(False), torch.no_grad():
        for it in inputs:
            aligned = max(alignment(call.addresses[index]) for index in it.offsets)
            wanted = call.addresses[it.first] + turn * min(2 * aligned, ALIGNMENT)
            # The spare room also keeps all other memory from starting right at the input's end.
            room, device = 2 * ALIGNMENT, call.tensors[it.first].device
            buffer = torch.zeros(it.size + room, dtype=torch.uint8, device=device)
            start = buffer.data_ptr() + (wanted - buffer.data_ptr()) % room
            for index, offset in it.offsets.items():
                original = call.tensors[index]
                tensors[index] = view_at(buffer, start + offset, original)
                assign(tensors[index], original)
                tensors[index].requires_grad_(original.requires_grad)
    return tensors


def spoil(tensor: Tensor, original: Tensor, with_nan: bool) -> None:
    """Makes every element unlike the original's, so that work which still reads it goes wrong.

    A comparison can hide a NaN, and a sum can hide a small number, so floats are spoilt in two
    ways. Integers may be indices, so they become only 0 or 1.
    """
    with torch.inference_mode():
        to, values = elements(tensor), elements(original)
        if not (to.is_floating_point() or to.is_complex()):
            to.copy_(values == 0)
        elif to.itemsize == 1:
            # There is no arithmetic on these. The first bit is the sign, and 0x7f is a NaN.
            bits = values.view(torch.uint8)
            to.view(torch.uint8).copy_(bits | 0x7F if with_nan else bits ^ 0xA0)
        elif with_nan:
            to.fill_(float("nan"))
        else:
            to.copy_(torch.where(torch.real(values) > 0, -1 - values, 1 - values).nan_to_num())

"""A quick test that a call can use the previous call's graph. Making its key takes several
microseconds, during which the GPU may be idle."""

from bisect import bisect_right
from collections.abc import Callable, Hashable
from typing import Any

import torch

from ._graphed_arguments import ALIGNMENT, Arguments, alignment, find_overlaps
from ._graphed_plan import Plan

_address = torch.Tensor.data_ptr


class Shortcut:
    """Recognizes calls whose arguments are all positional, and all distinct tensors."""

    def __init__(
        self, plan: Plan, call: Arguments, modes: Hashable, are_alike: Callable[..., bool]
    ) -> None:
        self.plan, self._modes, self._are_alike = plan, modes, are_alike
        self._spans, self._overlaps = call.spans, call.overlaps
        # Tensors that were apart and are only read can as well overlap.
        self._overlap_matters = bool(call.overlaps or plan.written)
        # The low bits of an address that has the same alignment: which count, and their value.
        aligned = enumerate(map(alignment, call.addresses))
        self._bits = [(index, (2 * it - 1) % ALIGNMENT, it % ALIGNMENT) for index, it in aligned]

    @staticmethod
    def to(plan: Plan, call: Arguments, modes: Hashable) -> "Shortcut | None":
        is_flat = list(map(id, call.args)) == list(map(id, call.tensors)) and not call.kwargs
        if not is_flat or plan.has_copies:
            return None
        # This is how `torch.compile` compares tensors' classes, types, devices, shapes, strides and
        # flags in one call. It is private, so without it every call just makes its key.
        try:
            guards = torch._C._dynamo.guards.TensorGuards(
                *call.tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
            )
            return Shortcut(plan, call, modes, guards.check)
        except (AttributeError, TypeError):
            return None

    def addresses(self, args: tuple[Any, ...], modes: Hashable) -> list[int] | None:
        """Where the arguments are, if the plan can run on them there."""
        if len(args) != len(self._bits) or modes != self._modes or not self._are_alike(*args):
            return None
        addresses, bounds = list(map(_address, args)), self.plan.bounds
        for index, mask, bits in self._bits:
            if (address := addresses[index]) & mask != bits or bisect_right(bounds, address) & 1:
                return None
        if self._overlap_matters and find_overlaps(addresses, self._spans) != self._overlaps:
            return None
        return addresses

"""One captured graph, and the running of it on a call's tensors."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from ._graphed_arguments import Arguments, map_tensors, tensors_in
from ._graphed_engine import Launch
from ._graphed_inputs import Input, assign, stand_ins, view_at


def storage_bounds(tensor: Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


class Results:
    """What a capture returned. It holds none of the tensors that it was captured on."""

    def __init__(self, result: Any, captured: Arguments, inputs: Sequence[Input]) -> None:
        self._views: dict[int, tuple[int, int | None, bool]] = {}
        """For the placeholder of each result that lies in an argument: that argument's index, how
        far from its start (`None` if it is that very object), and whether it is conjugated."""
        owners = {storage_bounds(captured.tensors[it.first]): it.first for it in inputs}
        indices = {id(tensor): index for index, tensor in enumerate(captured.tensors)}

        def keep(tensor: Tensor) -> Tensor:
            if (first := owners.get(storage_bounds(tensor))) is None:
                return tensor
            shape, strides, dtype = tensor.shape, tensor.stride(), tensor.dtype
            placeholder = torch.empty_strided(shape, strides, dtype=dtype, device="meta")
            # An empty view has no address.
            offset = tensor.data_ptr() - captured.addresses[first] if tensor.numel() else 0
            index = indices.get(id(tensor))
            is_conj = tensor.is_conj()
            view = (first, offset, is_conj) if index is None else (index, None, is_conj)
            self._views[id(placeholder)] = view
            return placeholder

        self._result = map_tensors(result, keep)
        self.own = [it for it in tensors_in(self._result) if id(it) not in self._views]

    def of(self, tensors: Sequence[Tensor], clone: bool) -> Any:
        """The results of a run on these tensors, in containers of their own."""

        def make(tensor: Tensor) -> Tensor:
            if (view := self._views.get(id(tensor))) is None:
                return tensor.clone() if clone else tensor.detach()
            index, offset, is_conj = view
            if offset is None:
                return tensors[index]
            made = view_at(tensors[index], tensors[index].data_ptr() + offset, tensor)
            return made.conj() if is_conj else made

        return map_tensors(self._result, make)


class Plan:
    """A graph that has been checked, for the calls of one key."""

    def __init__(
        self,
        launch: Launch,
        inputs: Sequence[Input],
        results: Results,
        *,
        copies: dict[int, Tensor],
        written: Collection[int],
        written_state: Sequence[Tensor],
        overwritten: Collection[tuple[int, int]],
    ) -> None:
        """`copies` has the graph's own tensor for each argument that it cannot be pointed to.
        `written` are the arguments that it changes, and `overwritten` the bounds of its results."""
        self._launch, self._inputs, self._results = launch, inputs, results
        is_grouped = any(len(it.offsets) > 1 for it in inputs)
        self._firsts = [it.first for it in inputs] if is_grouped else None
        self._copies, self.has_copies, self.written = copies, bool(copies), written
        self._written_state = written_state
        self.bounds = [bound for bounds in sorted(overwritten) for bound in bounds]
        """An address lies in a result if an odd number of these are at or below it."""

    def run(self, stream: int, call: Arguments, clone: bool) -> Any:
        tensors = call.tensors
        # An earlier result may have come back as an argument, and this run would overwrite it.
        starts = call.addresses
        if fed := [it for it in self._inputs if bisect_right(self.bounds, starts[it.first]) & 1]:
            tensors = stand_ins(call, fed)
        for index, own in self._copies.items():
            assign(own, tensors[index])
        addresses = [self._copies.get(index, it).data_ptr() for index, it in enumerate(tensors)]
        return self.run_at(stream, tensors, addresses, clone)

    def run_at(
        self, stream: int, tensors: Sequence[Tensor], addresses: list[int], clone: bool
    ) -> Any:
        """The rest of `run`, once the graph can use the tensors at these addresses."""
        firsts = self._firsts
        self._launch(stream, addresses if firsts is None else [addresses[it] for it in firsts])
        # Work that finds a tensor through memory can also write it, which nothing would show.
        for index, own in self._copies.items():
            assign(tensors[index], own)
        # Autograd must notice if it saved one of these for a backward pass.
        if changed := [*(tensors[index] for index in self.written), *self._written_state]:
            torch.autograd.graph.increment_version(changed)
        return self._results.of(tensors, clone)

"""What a function changes besides its arguments: undoing that, and comparing two runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import compress
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn import Module

from .._errors import DTypeError, InvalidArgumentError
from ._graphed_arguments import leaves, tensors_in
from ._graphed_inputs import assign, elements

Mutable = Tensor | Module | Generator


def as_mutables(mutates: Mutable | Iterable[Mutable]) -> tuple[Mutable, ...]:
    is_one = isinstance(mutates, (Tensor, Module, Generator)) or not isinstance(mutates, Iterable)
    items: tuple[Any, ...] = (mutates,) if is_one else tuple(mutates)  # type: ignore[arg-type]
    for item in items:
        if not isinstance(item, (Tensor, Module, Generator)):
            kind = type(item).__name__
            raise DTypeError(f"`mutates` takes tensors, modules and generators, not a {kind}")
    return items


def _attributes(mutables: Iterable[Mutable]) -> Iterator[tuple[str, object, str]]:
    """Each attribute that holds a tensor of the state, or may come to: a name for messages, its
    owner, and its name there."""
    for item in mutables:
        tensors = [("a tensor", item)] if isinstance(item, Tensor) else []
        for prefix, module in item.named_modules() if isinstance(item, Module) else ():
            for name, tensor in (module._parameters | module._buffers).items():
                path = f"`{prefix}.{name}`" if prefix else f"`{name}`"
                yield path, module, name
                tensors += [] if tensor is None else [(path, tensor)]
        for path, tensor in tensors:
            if tensor.is_leaf and tensor.requires_grad:
                yield f"the gradient of {path}", tensor, "grad"


def bits(tensor: Tensor) -> Tensor:
    """Its elements' bytes, by which a NaN equals itself."""
    plain = elements(tensor).resolve_conj().resolve_neg()
    return plain.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)


def snapshot(tensor: Tensor) -> Tensor:
    """A copy of its elements, for `assign` and `agreement`."""
    return elements(tensor).clone()


class State:
    """The tensors and generators that a function may change, and what they held before it ran."""

    def __init__(self, mutables: Sequence[Mutable], generators: Iterable[Generator]) -> None:
        self._attributes = [(*it, getattr(*it[1:])) for it in _attributes(mutables)]
        held = [*mutables, *(tensor for *_, tensor in self._attributes)]
        self.tensors = list({id(it): it for it in held if isinstance(it, Tensor)}.values())
        named = (it for it in mutables if isinstance(it, Generator))
        self.generators = list(dict.fromkeys([*generators, *named]))
        self.aliases = [it.data for it in self.tensors]
        self.saved = [snapshot(it) for it in self.tensors]
        self.saved_draws = self.draws()

    def draws(self) -> list[Tensor]:
        return [it.get_state() for it in self.generators]

    def check_in_place(self) -> None:
        """A replay runs no Python, so it can write to a tensor but not put another in its place."""
        for path, owner, name, tensor in self._attributes:
            if getattr(owner, name) is not tensor:
                raise InvalidArgumentError(
                    f"the function assigns a new tensor to {path}, which a graph cannot repeat: "
                    "make the tensor beforehand, and change it in place"
                )
        for tensor, alias in zip(self.tensors, self.aliases, strict=True):
            if (tensor.data_ptr(), tensor.shape) != (alias.data_ptr(), alias.shape):
                raise InvalidArgumentError(
                    "the function gives a tensor of `mutates` other memory or another shape, which "
                    "a graph cannot repeat: change its values in place"
                )

    def restore(self) -> None:
        for tensor, alias, saved in zip(self.tensors, self.aliases, self.saved, strict=True):
            if (tensor.data_ptr(), tensor.shape) != (alias.data_ptr(), alias.shape):
                tensor.data = alias
            assign(tensor, saved)
        for _, owner, name, original in self._attributes:
            if getattr(owner, name) is not original:
                setattr(owner, name, original)
        for generator, state in zip(self.generators, self.saved_draws, strict=True):
            generator.set_state(state)


class Agreement(IntEnum):
    NONE = 0
    CLOSE = 1
    """As two runs do whose sums are taken in different orders."""
    EXACT = 2


def agreement(seen: Sequence[Tensor], expected: Sequence[Tensor]) -> Agreement:
    """How well the worst pair of tensors agrees."""
    if len(seen) != len(expected):
        return Agreement.NONE
    with torch.inference_mode():
        return min(map(_agreement, seen, expected), default=Agreement.EXACT)


def _agreement(seen: Tensor, expected: Tensor) -> Agreement:
    seen, expected = elements(seen), elements(expected)
    if (seen.shape, seen.dtype, seen.device) != (expected.shape, expected.dtype, expected.device):
        return Agreement.NONE
    if torch.equal(bits(seen), bits(expected)):
        return Agreement.EXACT
    if not (seen.is_floating_point() or seen.is_complex()) or seen.itemsize == 1:
        return Agreement.NONE
    tolerance = torch.finfo(seen.dtype).eps ** 0.5
    scale = expected.abs().nan_to_num(0, 0, 0).max().item()
    is_close = torch.allclose(seen, expected, 0, tolerance * scale, equal_nan=True)
    return Agreement.CLOSE if is_close else Agreement.NONE


def _differs(now: Tensor, before: Tensor) -> bool:
    return agreement([now], [before]) != Agreement.EXACT


def _constants(result: Any) -> list[tuple[str, str]]:
    return [(path, repr(leaf)) for path, leaf in leaves(result) if not isinstance(leaf, Tensor)]


class Expectation:
    """All that one run of a function did, which later runs on equal inputs must do too."""

    def __init__(
        self,
        run: Callable[[], Any],
        tensors: Sequence[Tensor],
        originals: Sequence[Tensor],
        state: State,
    ) -> None:
        """`run` calls the function on `tensors`, which now hold the values of `originals`."""
        watched, before = [*tensors, *state.tensors], [*originals, *state.saved]
        versions = [None if it.is_inference() else it._version for it in watched]
        result = run()
        # A custom kernel can write without PyTorch counting it, and a write can change nothing.
        is_written = [
            (version is not None and now._version != version) or _differs(now, was)
            for now, was, version in zip(watched, before, versions, strict=True)
        ]
        self.written = [index for index in range(len(tensors)) if is_written[index]]
        self.written_state = list(compress(state.tensors, is_written[len(tensors) :]))
        self.draws = any(map(_differs, state.draws(), state.saved_draws))
        """Whether it uses a random generator."""
        after = zip(watched, before, is_written, strict=True)
        self._tensors = [
            *map(snapshot, tensors_in(result)),
            *(snapshot(now) if written else was for now, was, written in after),
            *state.draws(),
        ]
        self._constants, self._state, self.needed = _constants(result), state, Agreement.EXACT

    def settle(self, result: Any, tensors: Sequence[Tensor]) -> bool:
        """Whether a run with nothing moved agrees at all. No later run need agree any better."""
        self.needed = min(self.needed, self.compare(result, tensors))
        return self.needed > Agreement.NONE

    def compare(self, result: Any, tensors: Sequence[Tensor]) -> Agreement:
        if _constants(result) != self._constants:
            return Agreement.NONE
        seen = [*tensors_in(result), *tensors, *self._state.tensors, *self._state.draws()]
        return agreement(seen, self._tensors)

"""Walking nested arguments and results, and the key that says which graph a call can use."""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import DTypeError, UnsupportedError

ALIGNMENT = 256
"""Libraries choose kernels by how aligned an address is, up to this many bytes."""

Overlaps = tuple[tuple[int, int, int], ...]
"""For each tensor that starts within others: its index, that of their first, and its distance."""

_CONSTANTS = frozenset({int, bool, str, type(None)})
_TENSORS = frozenset({Tensor, torch.nn.Parameter})


def _children(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """What a container holds, each with its index, key or field. `None` for anything else."""
    if isinstance(value, (tuple, list)):
        return enumerate(value)
    if isinstance(value, dict):
        return value.items()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(it.name, getattr(value, it.name)) for it in dataclasses.fields(value)]
    return None


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """All that is not a container, each with its path, such as `[0]['mask']`."""
    if (children := _children(value)) is None:
        yield path, value
        return
    for name, child in children:
        yield from leaves(child, f"{path}[{name!r}]")


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, Tensor)]


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """New containers of the same types, with each tensor changed."""
    if isinstance(value, Tensor):
        return change(value)
    if (children := _children(value)) is None:
        return value
    changed = {name: map_tensors(child, change) for name, child in children}
    if isinstance(value, tuple):
        return getattr(type(value), "_make", type(value))(list(changed.values()))
    rebuilt = copy.copy(value)
    for name, child in changed.items():
        if isinstance(value, (list, dict)):
            rebuilt[name] = child
        else:
            object.__setattr__(rebuilt, name, child)
    return rebuilt


def span(tensor: Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    if tensor.is_contiguous():
        return tensor.nbytes
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return (1 + sum((size - 1) * stride for size, stride in steps)) * tensor.itemsize


def alignment(address: int) -> int:
    bits = address | ALIGNMENT
    return bits & -bits


def find_overlaps(addresses: Sequence[int], spans: Sequence[int]) -> Overlaps:
    found = []
    first = end = 0
    for index in sorted(range(len(addresses)), key=addresses.__getitem__):
        start, size = addresses[index], spans[index]
        if size and start < end:
            found.append((index, first, start - addresses[first]))
            end = max(end, start + size)
        elif size:
            first, end = index, start + size
    return tuple(found)


class Arguments:
    """One call's arguments. Two calls with equal keys differ only in where their tensors are, and
    in what those hold. This is on the path of every call."""

    __slots__ = ("_seen", "addresses", "args", "key", "kwargs", "overlaps", "spans", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.tensors: list[Tensor] = []
        """Each once, however often it was passed."""
        self.addresses: list[int] = []
        self.spans: list[int] = []
        self._seen: dict[int, int] = {}
        described = tuple(map(self._describe, args)), self._describe(kwargs) if kwargs else None
        self.overlaps = find_overlaps(self.addresses, self.spans) if len(self.spans) > 1 else ()
        self.key: Hashable = described, self.overlaps

    def _describe(self, value: Any) -> Hashable:
        kind: Any = type(value)
        if kind in _TENSORS:
            # A function can tell whether two arguments are one object, as attention layers do.
            if (index := self._seen.setdefault(id(value), len(self.spans))) < len(self.spans):
                return index
            try:
                address, strides, shape = value.data_ptr(), value.stride(), value.shape
            except RuntimeError:
                raise UnsupportedError("a graphed function takes only dense tensors") from None
            if value.is_conj() or value.is_neg():
                raise UnsupportedError("call `resolve_conj` or `resolve_neg` on the argument first")
            self.tensors.append(value)
            self.addresses.append(address)
            self.spans.append(span(value))
            where = value.device, alignment(address)
            return shape, strides, value.dtype, where, value.requires_grad
        if kind in _CONSTANTS:
            return kind, value
        if isinstance(value, (float, complex)):
            # 0.0 equals -0.0, and a NaN equals nothing.
            return kind, repr(value)
        if (children := _children(value)) is not None:
            return kind, tuple([(name, self._describe(child)) for name, child in children])
        if isinstance(value, Tensor):
            raise UnsupportedError(f"a graphed function takes plain tensors, not {kind.__name__}")
        if isinstance(value, torch.nn.Module):
            # This is `self`, if a method is graphed.
            return kind, value, value.training
        try:
            hash(value)
        except TypeError:
            raise DTypeError(
                f"a graphed function cannot take a {kind.__name__}: an argument is a tensor, a "
                "hashable constant, or a tuple, list, dict or dataclass of those"
            ) from None
        return kind, value

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Arguments":
        """The same call, with other tensors in the places of its own."""
        both = self.args, self.kwargs
        return Arguments(*map_tensors(both, lambda old: tensors[self._seen[id(old)]]))

    def name(self, index: int) -> str:
        """What a message calls one of its tensors."""
        named = [*leaves(self.args, "args"), *leaves(self.kwargs, "kwargs")]
        return next(path for path, leaf in named if leaf is self.tensors[index])

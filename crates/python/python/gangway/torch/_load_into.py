"""Filling a module's parameters and buffers from a checkpoint."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .. import _dtypes, _native
from .._errors import InvalidArgumentError, MissingNameError
from .._load import Load
from .._options import Options, Paths
from . import _memory

if TYPE_CHECKING:
    from typing_extensions import Unpack

_NAMES_SHOWN = 5


class NameReport(NamedTuple):
    """The names that only one side has, as `load_state_dict` reports them. Both are sorted."""

    missing_keys: list[str]
    """The module's tensors that were not written, and its buffers that are still on `meta`."""
    unexpected_keys: list[str]
    """The checkpoint's tensors that the module lacks. They were not read."""


def load_into(
    module: torch.nn.Module,
    path: Paths,
    device: object = None,
    *,
    strict: bool = False,
    **options: "Unpack[Options]",
) -> NameReport:
    """Writes a checkpoint into a module's own tensors, and reports the names that did not match.

    Tensors keep their addresses and types: floats are converted as they load. Tied weights stay
    tied, and the checkpoint needs only one of their names. Shapes and types are checked before
    anything is written. A failure after that leaves a mixture of old and new values.

    Tensors on the meta device are replaced with new ones once all have loaded, and stay as they
    were after a failure.

    Args:
        module: Its tensors can be on the host, on any GPUs and on `meta`.
        path: As for `gangway.load`.
        device: Where meta tensors go. The default is where the module's other parameters are, or
            else PyTorch's default device.
        strict: Whether names that do not match are an error, raised before anything is written.
        options: As for `gangway.load`. `dtype` gives the type of floats that were on `meta`.
    """
    filling = _Filling(module)
    try:
        with Load(options) as loading:
            plan = loading.open(path)
            report = filling.match(plan, device, convert=options.get("dtype") is not None)
            if strict and any(report):
                raise MissingNameError(_describe(report))
            filling.write(plan, loading)
        filling.commit()
    finally:
        filling.clear()
    return report


class _Filling:
    """Which of a module's tensors a checkpoint gives, and the memory that they are written to."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        # The tensors that get the checkpoint's, which for meta tensors are new.
        self._targets: dict[str, torch.Tensor] = {}
        # What takes the place of each meta tensor, by the old one's id.
        self._replacements: dict[int, torch.Tensor] = {}

    def match(self, plan: _native.Plan, device: object, convert: bool) -> NameReport:
        stored, state = plan.tensors(), self._module.state_dict(keep_vars=True)
        # A state dict's hooks can add values that the module does not keep.
        own = {id(tensor) for _, _, tensor in _slots(self._module)}
        tensors = {name: it for name, it in state.items() if id(it) in own}
        for name, tensor in tensors.items():
            _memory.check_plain(name, tensor)

        # Of two names for the same bytes the later counts, as in `load_state_dict`.
        written = _outermost({name: it for name, it in tensors.items() if name in stored})
        covered = _covered(tensors, written)
        if on_meta := {name: it for name, it in covered.items() if it.is_meta}:
            floats = {name: stored[name][1] for name in written} if convert else {}
            self._materialise(on_meta, self._place(device), floats)
        self._targets = {name: self._replacements.get(id(it), it) for name, it in written.items()}

        buffers = self._module.named_buffers(remove_duplicate=False)
        left = (name for name, it in buffers if it.is_meta and id(it) not in self._replacements)
        missing = (state.keys() - covered.keys()).union(left)
        return NameReport(sorted(missing), sorted(stored.keys() - tensors.keys()))

    def write(self, plan: _native.Plan, loading: Load) -> None:
        stored = plan.tensors()
        dtypes = {name: _dtypes.parse(it.dtype) for name, it in self._targets.items()}
        plan = plan.only(list(dtypes))
        plan = plan.convert({name: it for name, it in dtypes.items() if it != stored[name][1]})
        # Gangway writes rows in order, so a tensor of other strides gets a copy afterwards.
        staged = {
            name: torch.empty(it.shape, dtype=it.dtype, device=it.device)
            for name, it in self._targets.items()
            if not it.is_contiguous() or it.is_conj() or it.is_neg()
        }
        borrowed = list(_memory.borrow(self._targets | staged, writable=True).items())
        try:
            for name, shape in ((name, list(it.shape)) for name, it in borrowed):
                if shape != stored[name][0]:
                    raise InvalidArgumentError(
                        f"{name!r} has shape {stored[name][0]} in the checkpoint, "
                        f"and {shape} in the module"
                    )
            _memory.wait_for_pinned(self._targets.values())
            for tensor in self._targets.values():
                loading.use(_memory.context(tensor.device))
                # Autograd must notice that what it saved has changed.
                torch.autograd.graph.increment_version(tensor)
            loading.fill(plan, borrowed)
            borrowed.clear()
            for name, rows in staged.items():
                with torch.inference_mode(self._targets[name].is_inference()):
                    self._targets[name].detach().copy_(rows)
        finally:
            borrowed.clear()
            staged.clear()

    def commit(self) -> None:
        for table, name, old in list(_slots(self._module)):
            table[name] = self._replacements.get(id(old), old)

    def clear(self) -> None:
        """Lets go of new memory, which a traceback would otherwise keep."""
        self._targets.clear()
        self._replacements.clear()

    def _place(self, device: object) -> torch.device:
        if device is not None:
            return _memory.resolve(device)
        others = {it.device for it in self._module.parameters() if not it.is_meta}
        if len(others) > 1:
            raise InvalidArgumentError("the module is on several devices, so pass device=")
        default = others.pop() if others else torch.get_default_device()
        return _memory.resolve("cpu" if default.type == "meta" else default)

    def _materialise(
        self, tensors: dict[str, torch.Tensor], device: torch.device, floats: dict[str, str]
    ) -> None:
        """Gives meta tensors memory, which they share as they shared their meta storages."""
        for group in _by_storage(tensors):
            first = next(iter(group.values()))
            wanted = next((floats[name] for name in group if name in floats), None)
            dtypes = {name: it.dtype for name, it in group.items()}
            size = first.untyped_storage().nbytes()
            is_one_float_type = first.is_floating_point() and len(set(dtypes.values())) == 1
            if is_one_float_type and wanted in _dtypes.WIDE_FLOATS:
                dtype = _memory.torch_dtype(wanted)
                dtypes = dict.fromkeys(group, dtype)
                size = size // first.itemsize * dtype.itemsize
            storage = torch.empty(size, dtype=torch.uint8, device=device).untyped_storage()
            for name, old in group.items():
                new = torch.empty(0, dtype=dtypes[name], device=device)
                new.set_(storage, old.storage_offset(), old.shape, old.stride())
                self._replacements.setdefault(id(old), _dressed_as(old, new))


def _dressed_as(old: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    """`data`, with the class and the attributes of `old`."""
    new = torch.Tensor._make_subclass(type(old), data, old.requires_grad)
    new.__dict__.update(old.__dict__)
    return new


def _slots(module: torch.nn.Module) -> Iterator[tuple[dict[str, Any], str, torch.Tensor]]:
    """Every parameter and buffer, with the table that holds it and its name there."""
    for owner in module.modules():
        tables: list[dict[str, Any]] = [owner._parameters, owner._buffers]
        for table in tables:
            yield from ((table, name, it) for name, it in table.items() if it is not None)


def _by_storage(tensors: dict[str, torch.Tensor]) -> list[dict[str, torch.Tensor]]:
    groups = defaultdict[int, dict[str, torch.Tensor]](dict)
    for name, tensor in tensors.items():
        # Meta storages have no address to tell them apart by.
        groups[tensor.untyped_storage()._cdata][name] = tensor
    return list(groups.values())


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    """The bytes of its storage from its first element to its last."""
    start = int(tensor.storage_offset())
    steps = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    end = start + steps + 1 if tensor.numel() else start
    return start * tensor.itemsize, end * tensor.itemsize


def _outermost(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Leaves out each tensor whose bytes another gives. Of two that are the same, the later stays."""
    kept = {}
    for group in _by_storage(tensors):
        reach = 0
        spans = {name: _span(it) for name, it in reversed(group.items())}
        for name, (start, end) in sorted(spans.items(), key=lambda it: (it[1][0], -it[1][1])):
            if end > reach or start == end:
                kept[name] = group[name]
                if end - start == group[name].nbytes:
                    reach = max(reach, end)
    return kept


def _covered(
    tensors: dict[str, torch.Tensor], written: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """The tensors that are written, or that lie within those, as a tied weight does."""
    covered = dict(written)
    ids = {id(tensor) for tensor in written.values()}
    for group in _by_storage(tensors):
        runs: list[tuple[int, int]] = []
        spans = ((_span(it), it.nbytes) for name, it in group.items() if name in written)
        for start, end in sorted(span for span, size in spans if span[1] - span[0] == size):
            if runs and start <= runs[-1][1]:
                start, last = runs.pop()
                end = max(end, last)
            runs.append((start, end))
        for name, tensor in group.items():
            start, end = _span(tensor)
            if id(tensor) in ids or any(first <= start and end <= last for first, last in runs):
                covered[name] = tensor
    return covered


def _describe(report: NameReport) -> str:
    def listed(names: list[str]) -> str:
        rest = len(names) - _NAMES_SHOWN
        return ", ".join(map(repr, names[:_NAMES_SHOWN])) + (f" and {rest} more" * (rest > 0))

    sides = "the checkpoint lacks the module's", "the module lacks the checkpoint's"
    return "; ".join(f"{side} {listed(it)}" for side, it in zip(sides, report, strict=True) if it)

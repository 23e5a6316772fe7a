"""`graphed`: a function that is captured once, and replayed on whatever tensors it is given."""

import contextlib
import functools
import operator
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

import torch
from torch import is_autocast_enabled, is_grad_enabled, is_inference_mode_enabled
from torch.nn import Module

from .._errors import InvalidArgumentError
from ._graphed_arguments import Arguments, leaves
from ._graphed_build import Builder
from ._graphed_cuda import CudaEngine
from ._graphed_effects import Mutable, as_mutables
from ._graphed_engine import Engine
from ._graphed_inputs import assign, elements
from ._graphed_plan import Plan
from ._graphed_shortcut import Shortcut
from ._memory import resolve

P = ParamSpec("P")
R = TypeVar("R")

_is_training = operator.attrgetter("training")


class GraphedWarning(UserWarning):
    """A graphed function is right, but slower than it could be. The message says why."""


class _Building:
    """PyTorch has one capture at a time in a process."""

    lock = threading.Lock()
    thread: int | None = None


@contextlib.contextmanager
def _building() -> Iterator[None]:
    # Autocast would give the graph its cached copy of each weight, and free those afterwards.
    was_caching = torch.is_autocast_cache_enabled()
    with _Building.lock:
        _Building.thread = threading.get_ident()
        torch.set_autocast_cache_enabled(False)
        try:
            yield
        finally:
            torch.set_autocast_cache_enabled(was_caching)
            _Building.thread = None


def _open_engine(call: Arguments) -> Engine:
    on_gpus = (tensor.device for tensor in call.tensors if tensor.is_cuda)
    return CudaEngine(resolve(next(on_gpus, "cuda")))


class Graphed(Generic[P, R]):
    """A function that runs as a CUDA graph. `graphed` makes one, and describes it."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        mutates: Mutable | Iterable[Mutable] = (),
        clone: bool = False,
        capacity: int = 8,
    ) -> None:
        if capacity < 1:
            raise InvalidArgumentError(f"`capacity` must be 1 or more, not {capacity}")
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., Any] = function
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._mutables, self._clone, self._capacity = as_mutables(mutates), clone, capacity
        known = function, getattr(function, "__self__", None), *self._mutables
        self._modules = [it for it in known if isinstance(it, Module)]
        self._engine: Engine | None = None
        self._plans = OrderedDict[Hashable, Plan | None]()
        """The least recently used comes first. `None` stands for running eagerly."""
        self._shortcut: Shortcut | None = None
        """To the plan that was used last."""
        self._evictions = 0
        self._lock = threading.RLock()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        # Within another graphed function or a capture, the work belongs to that one's graph.
        if _Building.thread is not None and _Building.thread == threading.get_ident():
            return cast(R, self._function(*args, **kwargs))
        result: R
        with self._lock:
            engine = self._engine = self._engine or _open_engine(Arguments(args, kwargs))
            if (stream := engine.enter()) is None:
                return cast(R, self._function(*args, **kwargs))
            # These decide the function's work too.
            kind, modules = engine.device_type, self._modules
            modes = (
                is_grad_enabled(),
                is_inference_mode_enabled(),
                is_autocast_enabled(kind) and torch.get_autocast_dtype(kind),
                tuple(map(_is_training, modules)) if modules else None,
            )
            shortcut = None if kwargs else self._shortcut
            if shortcut and (addresses := shortcut.addresses(args, modes)) is not None:
                result = shortcut.plan.run_at(stream, args, addresses, self._clone)  # type: ignore[arg-type]
                return result
            result = self._call_by_key(engine, stream, modes, Arguments(args, kwargs))
            return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, it has `self` among its constants, and so graphs of its own for each."""
        return self if instance is None else MethodType(self, instance)

    def reset(self) -> None:
        """Forgets every graph. Call it after a change that the arguments do not show, such as
        moving a module or switching TF32."""
        with self._lock:
            self._plans.clear()
            self._shortcut = None

    def _call_by_key(self, engine: Engine, stream: int, modes: Hashable, given: Arguments) -> Any:
        call, pinned = given, list[int]()
        # Only a call with all its tensors on the device has a plan.
        if (key := (call.key, modes)) not in self._plans:
            call, pinned = self._move_pinned(engine, given)
            if (key := (call.key, modes)) not in self._plans:
                self._add_plan(key, engine, stream, call)
        self._plans.move_to_end(key)
        plan = self._plans[key]
        if plan is None:
            result, written = self._function(*call.args, **call.kwargs), pinned
        else:
            result = plan.run(stream, call, self._clone)
            written = [index for index in plan.written if index in pinned]
        self._shortcut = None if plan is None else Shortcut.to(plan, call, modes)
        for index in written:
            assign(given.tensors[index], call.tensors[index])
        return result

    def _move_pinned(self, engine: Engine, call: Arguments) -> tuple[Arguments, list[int]]:
        """The call with all its tensors on the device, and the indices of those that moved."""
        tensors = list(call.tensors)
        away = [index for index, it in enumerate(tensors) if it.device != engine.device]
        for index in away:
            if not (tensors[index].is_cpu and tensors[index].is_pinned()):
                raise InvalidArgumentError(
                    f"{call.name(index)} is on {tensors[index].device}, and `{self._name}` is graphed "
                    f"on {engine.device}: a tensor must be there, or in pinned memory"
                )
            moved = elements(tensors[index]).to(engine.device, non_blocking=True)
            tensors[index] = moved.expand(tensors[index].shape)
        return call.with_tensors(tensors) if away else call, away

    def _add_plan(self, key: Hashable, engine: Engine, stream: int, call: Arguments) -> None:
        notes = []
        if len(self._plans) >= self._capacity:
            self._shortcut = None
            self._plans.popitem(last=False)
            self._evictions += 1
            if self._evictions == self._capacity:
                notes.append(
                    f"it keeps capturing, because it has more than {self._capacity} sets of shapes "
                    "and constants. Raise `capacity`, or pass a number that changes as a tensor"
                )
        # If a module gets other memory, an outdated graph must not use what has been freed.
        passed = (it for _, it in leaves((call.args, call.kwargs)) if isinstance(it, Module))
        modules = [*self._modules, *passed]
        held = [it.data for m in modules for it in (*m.parameters(), *m.buffers())]
        with _building():
            builder = Builder(self._function, self._mutables, engine, stream, call)
            self._plans[key] = builder.build(owner=held)
        for note in (*notes, *builder.notes):
            warnings.warn(f"`{self._name}`: {note}", GraphedWarning, stacklevel=4)


@overload
def graphed(
    function: Callable[P, R],
    /,
    *,
    mutates: Mutable | Iterable[Mutable] = (),
    clone: bool = False,
    capacity: int = 8,
) -> Graphed[P, R]: ...


@overload
def graphed(
    *, mutates: Mutable | Iterable[Mutable] = (), clone: bool = False, capacity: int = 8
) -> Callable[[Callable[P, R]], Graphed[P, R]]: ...


def graphed(
    function: Callable[P, R] | None = None,
    /,
    *,
    mutates: Mutable | Iterable[Mutable] = (),
    clone: bool = False,
    capacity: int = 8,
) -> Graphed[P, R] | Callable[[Callable[P, R]], Graphed[P, R]]:
    """Runs a function or a module as a CUDA graph, on whatever tensors it is called with.

    The first call with each set of shapes captures the function, and checks the graph against it.
    Later calls point the graph at their own tensors and replay it on the current stream, with no
    copy. Pinned tensors are moved to the GPU first. A `GraphedWarning` tells of an input that has
    to be copied after all, or of a function that has to run eagerly.

    Args:
        function: Without it, the result is a decorator.
        mutates: The tensors, modules and generators that the function changes, besides its
            arguments and the default generators. Capturing runs the function several times, and
            leaves all these as one call would.
        clone: Whether to return copies. Otherwise a result lasts until the next call.
        capacity: How many graphs to keep. The least recently used goes first.
    """
    mutables = as_mutables(mutates)

    def wrap(function: Callable[P, R]) -> Graphed[P, R]:
        return Graphed(function, mutates=mutables, clone=clone, capacity=capacity)

    return wrap if function is None else wrap(function)

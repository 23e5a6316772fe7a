"""Making a plan: warming up, capturing on two sets of inputs, and checking on a third."""

import enum
from collections.abc import Callable, Collection, Sequence
from functools import partial
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, StateError, UnsupportedError
from ._graphed_arguments import Arguments, leaves, tensors_in
from ._graphed_effects import Agreement, Expectation, Mutable, State
from ._graphed_engine import Capture, Engine, Launch
from ._graphed_inputs import assign, inputs_of, spoil, stand_ins
from ._graphed_plan import Plan, Results, storage_bounds
from ._memory import check_plain

_RUNS_TO_FIND_NOISE = 16
_PLAIN_RESULTS = (Number, str, bytes, type(None), enum.Enum, torch.dtype, torch.device)


def _check_result(result: Any) -> None:
    for path, leaf in leaves(result, "result"):
        if not isinstance(leaf, (Tensor, *_PLAIN_RESULTS)):
            raise UnsupportedError(
                f"{path} is a {type(leaf).__name__}, and a graphed function returns only tensors "
                "and constants, or tuples, lists, dicts and dataclasses of those"
            )
        if isinstance(leaf, Tensor):
            check_plain(path, leaf)
        if isinstance(leaf, Tensor) and leaf.grad_fn is not None:
            raise StateError(
                f"{path} needs a gradient, and a replay records none: call the function under "
                "`torch.no_grad()`, or detach what it returns"
            )


def _find_stuck(candidates: Sequence[int], can_move: Callable[[list[int]], bool]) -> list[int]:
    """The inputs that cannot move, by bisection. The others have been seen to move all at once."""
    moving: list[int] = []
    stuck: list[int] = []
    pending = [candidates] if candidates else []
    while pending:
        part = pending.pop()
        if can_move([*moving, *part]):
            moving += part
        elif len(part) == 1:
            stuck += part
        else:
            pending += part[len(part) // 2 :], part[: len(part) // 2]
    return stuck


class Builder:
    """Builds the plan for one call. The function only ever runs on stand-ins for its tensors, and
    its other effects are undone after each run."""

    def __init__(
        self,
        function: Callable[..., Any],
        mutables: Sequence[Mutable],
        engine: Engine,
        stream: int,
        call: Arguments,
    ) -> None:
        if torch.is_grad_enabled() and any(it.requires_grad for it in call.tensors):
            raise StateError(
                "an argument needs a gradient, and a replay records none: call the function under "
                "`torch.no_grad()`, or detach the argument"
            )
        self._function, self._engine, self._stream, self._call = function, engine, stream, call
        passed = [
            it for _, it in leaves((call.args, call.kwargs)) if isinstance(it, torch.Generator)
        ]
        self._state = State(mutables, [torch.default_generator, engine.generator(), *passed])
        self._inputs = inputs_of(call)
        self._first, self._second = (stand_ins(call, self._inputs, turn) for turn in range(2))
        self.notes: list[str] = []
        """Why the plan is slower than it might be."""

    def build(self, owner: object) -> Plan | None:
        """`None` if no graph does what the function does. The plan keeps `owner` alive."""
        try:
            return self._build(owner)
        finally:
            self._state.restore()

    def _build(self, owner: object) -> Plan | None:
        engine = self._engine
        # A function may leave an address in memory of its own, so the graph that is kept is the
        # last to be captured, and each capture follows a warm-up on the same tensors.
        run = partial(engine.warm_up, partial(self._run, self._second))
        expected = self._expected = Expectation(run, self._second, self._call.tensors, self._state)
        second = self._capture(self._second, None)
        second.result = None
        for tensor, original in zip(self._second, self._call.tensors, strict=True):
            spoil(tensor, original, with_nan=True)
        self._reset(self._first)
        eager = engine.warm_up(partial(self._run, self._first))
        if not expected.settle(eager, self._first):
            self.notes.append(
                "it runs eagerly, because two calls on equal inputs gave different results. If it "
                "changes tensors besides its arguments, name them in `mutates=`"
            )
            return None
        first = self._capture(self._first, second)
        results = Results(first.result, self._call.with_tensors(self._first), self._inputs)
        first.result = None
        # Memory that an eager call returned as well is the function's state, and not the graph's.
        lasting = {storage_bounds(it) for it in tensors_in(eager)}
        overwritten = {storage_bounds(it) for it in results.own} - lasting
        del eager

        copies: dict[int, Tensor] = {}
        launch, reasons = self._link(first, second, (owner, copies, results, self._state.aliases))
        replay = partial(self._replay, launch, results, stand_ins(self._call, self._inputs, turn=3))
        if not expected.settle(*replay((), True)):
            self.notes.append(
                "it runs eagerly, because its graph does not do what it does. A graph has only the "
                "device's work: none of the host's, such as a CPU generator's"
            )
            return None

        def can_move(moved: Collection[int]) -> bool:
            seen = min(expected.compare(*replay(moved, with_nan)) for with_nan in (True, False))
            # Atomic sums can agree to the bit a few times by luck.
            for _ in range(_RUNS_TO_FIND_NOISE):
                if Agreement.NONE < seen < expected.needed:
                    expected.settle(*replay((), True))
            return seen >= max(expected.needed, Agreement.CLOSE)

        candidates = [number for number in range(len(self._inputs)) if number not in reasons]
        for number in _find_stuck(candidates, can_move):
            reasons[number] = "the graph also finds it by an address that is kept in memory"

        for number in reasons:
            copies |= {index: self._first[index] for index in self._inputs[number].offsets}
        for reason in dict.fromkeys(reasons.values()):
            firsts = (self._inputs[it].first for it in sorted(reasons) if reasons[it] == reason)
            names = ", ".join(map(self._call.name, firsts))
            self.notes.append(f"each call copies {names} in and out, because {reason}")
        return Plan(
            launch,
            self._inputs,
            results,
            copies=copies,
            written=expected.written,
            written_state=expected.written_state,
            overwritten=overwritten,
        )

    def _run(self, tensors: Sequence[Tensor]) -> Any:
        call = self._call.with_tensors(tensors)
        result = self._function(*call.args, **call.kwargs)
        after = Arguments(call.args, call.kwargs)
        if (after.key, after.addresses) != (call.key, call.addresses):
            raise InvalidArgumentError(
                "the function changes an argument's shape, strides or memory, or a container among "
                "its arguments, which a graph cannot repeat"
            )
        self._state.check_in_place()
        _check_result(result)
        return result

    def _capture(self, tensors: Sequence[Tensor], after: Capture | None) -> Capture:
        self._reset(tensors)
        return self._engine.capture(partial(self._run, tensors), self._state.generators, after)

    def _reset(self, tensors: Sequence[Tensor]) -> None:
        self._state.restore()
        for tensor, original in zip(tensors, self._call.tensors, strict=True):
            assign(tensor, original)

    def _link(
        self, first: Capture, second: Capture, owner: object
    ) -> tuple[Launch, dict[int, str]]:
        """The way to run the graph, and the inputs that are known not to move, with the reasons."""
        inputs = [
            (self._first[it.first].data_ptr(), self._second[it.first].data_ptr(), it.size)
            for it in self._inputs
        ]
        try:
            launch, unused = first.link(second, inputs, self._expected.draws, owner)
        except (InvalidArgumentError, UnsupportedError) as error:
            return first.launch_in_place, dict.fromkeys(range(len(inputs)), str(error))
        reason = "no kernel takes its address, so any use of it is through memory"
        return launch, dict.fromkeys(unused, reason)

    def _replay(
        self,
        launch: Launch,
        results: Results,
        third: Sequence[Tensor],
        moved: Collection[int],
        with_nan: bool,
    ) -> tuple[Any, list[Tensor]]:
        """Runs the graph with some inputs in the third set, and their earlier places spoilt."""
        tensors = list(self._first)
        for index in (index for number in moved for index in self._inputs[number].offsets):
            tensors[index] = third[index]
            spoil(self._first[index], self._call.tensors[index], with_nan)
        self._reset(tensors)
        launch(self._stream, [tensors[it.first].data_ptr() for it in self._inputs])
        return results.of(tensors, clone=False), tensors

"""Graphs on the CPU, for testing all of `graphed` but the capture itself.

A replay calls the function again, on the tensors that it was captured on. The bytes of each input
that has moved are swapped in for the run, and the results are copied into those of the capture. So,
as on a GPU, it touches only addresses, and every run has the same result tensors.
"""

import ctypes
import threading
from typing import ClassVar
from unittest import mock

import torch
from gangway.torch import _graphed
from gangway.torch._graphed_arguments import tensors_in
from gangway.torch._graphed_inputs import assign


def swap(first, second, size):
    kept = ctypes.string_at(first, size)
    ctypes.memmove(first, second, size)
    ctypes.memmove(second, kept, size)


class HostCapture:
    def __init__(self, engine, run):
        self.engine, self.run = engine, run
        self.result = run()
        self.outputs = tensors_in(self.result)

    def link(self, other, inputs, draws, owner):
        if self.engine.refusal:
            raise self.engine.refusal
        stuck = self.engine.stuck + self.engine.unused

        def launch(stream, addresses):
            pairs = enumerate(zip(inputs, addresses, strict=True))
            moves = [(a, b, size) for n, ((a, _, size), b) in pairs if a != b and n not in stuck]
            for move in moves:
                swap(*move)
            self.launch_in_place(stream, addresses)
            for move in moves:
                swap(*move)

        return launch, self.engine.unused

    def launch_in_place(self, stream, addresses):
        self.engine.launches.append(addresses)
        # A graphed function within this one is part of this graph, and must not replay its own.
        with mock.patch.object(_graphed._Building, "thread", threading.get_ident()):
            results = tensors_in(self.run())
        for output, new in zip(self.outputs, results, strict=True):
            assign(output, new)


class HostEngine:
    device, device_type = torch.device("cpu"), "cpu"
    # The inputs that the work also finds through memory, and those that it finds only so.
    stuck: ClassVar = []
    unused: ClassVar = []
    refusal = None

    def __init__(self):
        self.captures, self.launches = 0, []

    def generator(self):
        return torch.default_generator

    def enter(self):
        return 0

    def warm_up(self, run):
        return run()

    def capture(self, run, generators, after):
        self.captures += 1
        return HostCapture(self, run)

"""Capturing with PyTorch, and replaying with Gangway."""

import contextlib
import ctypes
import functools
import gc
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .. import _native
from .._errors import DeviceError, UnsupportedError
from ._graphed_engine import Launch

_RELAXED_CAPTURE = 2

# The public way makes a `Stream` object, which takes as long as the rest of a call.
_raw_stream: Callable[[int], int] = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda index: torch.cuda.current_stream(index).cuda_stream,
)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise DeviceError(f"{name} failed with status {status}")


def _remove_nodes(graph: torch.cuda.CUDAGraph) -> None:
    raw, count = ctypes.c_void_p(graph.raw_cuda_graph()), ctypes.c_size_t()
    _call("cuGraphGetNodes", raw, None, ctypes.byref(count))
    nodes = (ctypes.c_void_p * count.value)()
    if nodes:
        _call("cuGraphGetNodes", raw, nodes, ctypes.byref(count))
    for node in nodes:
        _call("cuGraphDestroyNode", ctypes.c_void_p(node))


def _end_capture(graph: torch.cuda.CUDAGraph) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        try:
            graph.capture_end()
        except RuntimeError:
            # The function ruined the capture. PyTorch then leaves its allocator and its generators
            # in their capturing state, until it has ended a capture that is sound.
            stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
            with contextlib.suppress(OSError, RuntimeError):
                _call("cuStreamBeginCapture_v2", stream, _RELAXED_CAPTURE)
                try:
                    graph.capture_end()
                finally:
                    if torch.cuda.is_current_stream_capturing():
                        _call("cuStreamEndCapture", stream, ctypes.byref(ctypes.c_void_p()))
            raise


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """A graph that the collector destroyed during a capture would ruin that."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CudaCapture:
    def __init__(self, device: _native.Device, graph: torch.cuda.CUDAGraph, result: Any) -> None:
        self._device, self.graph, self.result = device, graph, result

    def link(
        self, other: "CudaCapture", inputs: list[tuple[int, int, int]], draws: bool, owner: object
    ) -> tuple[Launch, list[int]]:
        graph = self.graph
        captures = graph.raw_cuda_graph(), other.graph.raw_cuda_graph()
        imported = _native.ImportedGraph(self._device, captures, inputs, (graph, owner))
        if not draws:
            return imported.replay, imported.unused
        # Random kernels read a seed and an offset from memory, which only PyTorch's own replay
        # refreshes. Gangway has its copy of the nodes, so what is left of that replay does just this.
        _remove_nodes(graph)
        graph.instantiate()

        def launch(stream: int, addresses: list[int]) -> None:
            graph.replay()
            imported.replay(stream, addresses)

        return launch, imported.unused

    def launch_in_place(self, stream: int, addresses: list[int]) -> None:
        self.graph.replay()


class CudaEngine:
    def __init__(self, device: torch.device) -> None:
        if not hasattr(torch.cuda.CUDAGraph, "raw_cuda_graph"):
            raise UnsupportedError("`graphed` needs PyTorch 2.8 or later")
        if torch.cuda.get_allocator_backend() == "cudaMallocAsync":
            # Freeing a result of a capture that never ran would abort the process.
            raise UnsupportedError("`graphed` cannot use PyTorch's `cudaMallocAsync` allocator")
        self.device, self.device_type, self._index = device, device.type, device.index
        # Libraries keep a workspace for each stream, and a graph has that of its capture built in.
        # So functions that run side by side must not have been captured on one stream.
        self._side = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._latest, self._latest_raw = self._side, int(self._side.cuda_stream)
        """The stream of the previous call."""
        self._native = _native.Device(f"{'hip' if torch.version.hip else 'cuda'}:{device.index}")

    def generator(self) -> torch.Generator:
        return torch.cuda.default_generators[self._index]

    def enter(self) -> int | None:
        # The default stream, whose number is 0, cannot be captured.
        if (raw := _raw_stream(self._index)) and torch.cuda.is_current_stream_capturing():
            return None
        if raw != self._latest_raw:
            current = torch.cuda.current_stream(self.device)
            current.wait_stream(self._latest)
            self._latest, self._latest_raw = current, raw
        return raw

    def warm_up(self, run: Callable[[], Any]) -> Any:
        current = torch.cuda.current_stream(self.device)
        self._side.wait_stream(current)
        try:
            with torch.cuda.device(self.device), torch.cuda.stream(self._side):
                return run()
        finally:
            current.wait_stream(self._side)

    def capture(
        self,
        run: Callable[[], Any],
        generators: Sequence[torch.Generator],
        after: CudaCapture | None,
    ) -> CudaCapture:
        def capture() -> CudaCapture:
            graph = torch.cuda.CUDAGraph(keep_graph=True)
            # PyTorch makes a generator's tensors here, and later writes them in any mode.
            with torch.inference_mode(False), torch.no_grad():
                for generator in generators:
                    if generator.device.type == "cuda" and generator is not self.generator():
                        graph.register_generator_state(generator)
                pool = after.graph.pool() if after else None
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                result = run()
            except BaseException:
                with contextlib.suppress(RuntimeError):
                    _end_capture(graph)
                raise
            _end_capture(graph)
            return CudaCapture(self._native, graph, result)

        # The allocator can give nothing back during a capture, whose memory is a pool of its own.
        torch.cuda.empty_cache()
        with _no_collection():
            captured: CudaCapture = self.warm_up(capture)
        return captured

"""The Rust half of `graphed`, on graphs that plain driver calls capture. The mock driver serves."""

import ctypes
import weakref

import gangway
import pytest
from gangway import _native

pytestmark = pytest.mark.skipif(
    not any(it.device == "cuda:0" for it in gangway.devices()), reason="there is no CUDA driver"
)

SIZE = 1024


def call(name, *words):
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*map(ctypes.c_uint64, words)) == 0, name


def make(name, *words):
    """Calls a function that writes its first parameter."""
    made = ctypes.c_uint64()
    call(name, ctypes.addressof(made), *words)
    return made.value


def captured_fill(stream, address):
    graph = ctypes.c_uint64()
    call("cuStreamBeginCapture_v2", stream, 0)
    call("cuMemsetD32Async", address + 4, 7, 1, stream)
    call("cuStreamEndCapture", stream, ctypes.addressof(graph))
    return graph.value


def test_a_replay_uses_the_addresses_that_it_is_given():
    device, owner = _native.Device("cuda:0"), type("Owner", (), {})()
    call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", 0))
    stream, start = make("cuStreamCreate", 0), make("cuMemAlloc_v2", 6 * SIZE)
    call("cuMemsetD8_v2", start, 0, 6 * SIZE)
    a, b, c, d, e, f = range(start, start + 6 * SIZE, SIZE)
    captures = captured_fill(stream, a), captured_fill(stream, b)
    graph = _native.ImportedGraph(device, captures, [(a, b, 8), (e, f, 8)], owner)
    for capture in captures:
        call("cuGraphDestroy", capture)
    owner = weakref.ref(owner)
    assert graph.unused == [1]

    graph.replay(stream, [c, e])
    graph.replay(0, [d, e])
    with pytest.raises(ValueError, match="alignment"):
        graph.replay(0, [a + 4, e])
    assert owner() is not None
    del graph
    assert owner() is None
    assert [make("cuMemcpyDtoH_v2", at, 8) >> 32 for at in (a, b, c, d)] == [0, 0, 7, 7]
    call("cuMemFree_v2", start)
    call("cuStreamDestroy_v2", stream)

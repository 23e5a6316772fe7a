"""Passes tensors between PyTorch and Gangway through DLPack. It needs an NVIDIA GPU.

Usage:
    cargo build --release --example pytorch --features dlpack
    python examples/pytorch/check.py target/release/examples/libpytorch.so
"""

import ctypes
import sys
from ctypes import c_char_p, c_int, c_size_t, c_void_p, py_object

import torch

FRESH, USED = b"dltensor_versioned", b"used_dltensor_versioned"


def python_api(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


pointer_of = python_api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
rename = python_api("PyCapsule_SetName", c_int, py_object, c_char_p)
capsule_of = python_api("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
library = ctypes.CDLL(sys.argv[1])
dlpack_stream = ctypes.CFUNCTYPE(c_size_t, c_void_p)(("dlpack_stream", library))


def call(name, x, stream):
    """Runs a function of the library on a raw stream, which PyTorch makes wait for `x`."""
    capsule = x.__dlpack__(stream=dlpack_stream(stream) if x.is_cuda else None, max_version=(1, 0))
    pointer = pointer_of(capsule, FRESH)
    rename(capsule, USED)
    result = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_void_p)((name, library))(pointer, stream)
    return torch.from_dlpack(capsule_of(result, FRESH, None)) if result else None


def double_and_add_one(x):
    return call("double_and_add_one", x, torch.cuda.current_stream().cuda_stream)


def check(name, x):
    y = double_and_add_one(x)
    assert y.is_cuda and torch.equal(y, x.cuda() * 2 + 1), name
    print(f"{name}: equal")


for stream in [torch.cuda.default_stream(), torch.cuda.Stream()]:
    with torch.cuda.stream(stream):
        for dtype in [torch.float32, torch.bfloat16, torch.float16, torch.int64]:
            x = torch.zeros(4096, 1, 4096, dtype=dtype, device="cuda")
            for _ in range(100):  # Still running when Gangway gets the tensor.
                x += 1
            check(f"{dtype}, from row 3", x[3:])
        check("its own result", double_and_add_one(x))
        check("a scalar", torch.tensor(3.0, device="cuda"))
        check("no elements", torch.zeros(2, 0, device="cuda"))
        check("on the host", torch.arange(6.0))

assert double_and_add_one(torch.zeros(2, 3, device="cuda").T) is None, (
    "a transposed tensor is refused"
)

# The default stream is 0 to PyTorch's `cuda_stream`, and 1 to a DLPack consumer.
for default in [0, 1]:
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(4096, 4096, device="cuda")
        for _ in range(100):
            x += 1
        y = call("double_and_add_one", x, default)
    assert (y == 201).all(), default
    print(f"from a side stream to the default stream as {default}: equal")

packed = torch.randint(256, (3, 5), dtype=torch.uint8, device="cuda")
y = call("repeat_rows", packed.view(torch.float4_e2m1fn_x2), 0)
assert y.dtype == torch.float4_e2m1fn_x2 and torch.equal(y.view(torch.uint8), packed.repeat(2, 1))
print("4-bit floats: equal")

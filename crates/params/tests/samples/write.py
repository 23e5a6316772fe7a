"""Writes the sample checkpoints beside this script, with the tools that users write them with.

    python write.py safetensors pytorch gguf paddle    # with paddlepaddle 3
    python write.py pdmodel                            # with paddlepaddle 2.6

Each folder gets an `expected.json`, which has the type, shape and bytes of each tensor as its own
tool holds or reads them.
"""

import argparse
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# For each file, a line of text for each tensor.
Expected = dict[str, dict[str, str]]

DTYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}


def describe(dtype: str, shape: tuple[int, ...], data: bytes) -> str:
    return f"{DTYPES[dtype]} {[int(dim) for dim in shape]} {data.hex()}"


def describe_paddle(array: NDArray[Any]) -> str:
    dtype = "bfloat16" if array.dtype == np.uint16 else array.dtype.name
    return describe(dtype, array.shape, array.tobytes())


def describe_torch(value: object) -> dict[str, str]:
    import torch

    def walk(path: list[str], value: object) -> Iterator[tuple[str, str]]:
        if isinstance(value, torch.Tensor):
            dense = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach())
            data = bytes(dense.untyped_storage().tolist())
            dtype = str(value.dtype).removeprefix("torch.")
            yield ".".join(path) or "tensor", describe(dtype, tuple(value.shape), data)
        elif isinstance(value, Mapping | list | tuple):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            for key, item in items:
                yield from walk([*path, str(key)], item)

    return dict(walk([], value))


def write_safetensors() -> Expected:
    import torch
    from huggingface_hub import save_torch_state_dict

    state = {name: torch.arange(6.0).reshape(2, 3) + ord(name) for name in "abc"}
    save_torch_state_dict(state, ".", max_shard_size=48)
    return {".": describe_torch(state)}


def write_pytorch() -> Expected:
    import torch
    from huggingface_hub import save_torch_state_dict

    torch.manual_seed(0)
    base = torch.arange(24.0).reshape(4, 6)
    tagged = torch.ones(2)
    vars(tagged)["note"] = "an attribute"
    views = {
        "base": base,
        "tied": base,
        "rows": base[1:3],
        "parameter": torch.nn.Parameter(torch.randn(2, 2)),
        "tagged": tagged,
        "scalar": base[2, 3],
        "empty": base[4:],
        "重み": torch.ones(1),
    }
    strided = {
        "transposed": base.T,
        "columns": base[:, 1:4],
        "stepped": base[1::2, ::3],
        "expanded": base[1].expand(3, 6),
        "channels_last": torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last),
    }
    types = {name: torch.arange(4).to(getattr(torch, name)) for name in DTYPES}

    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])
    model(torch.randn(4, 3)).sum().backward()
    optimizer.step()
    training = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "epoch": 3,
        "losses": [0.5, 0.25],
        "run": "first",
        "seed": 2**63,
        "others": [torch.Size([2]), torch.device("cpu"), torch.bfloat16, {1}, b"\xff"],
    }

    saved: dict[str, object] = {
        "views.pt": views,
        "strided.pt": strided,
        "types.bin": types,
        "training.pth": training,
        "bare.pt": base,
    }
    for name, value in saved.items():
        torch.save(value, name)
    torch.save(views, "protocol4.pt", pickle_protocol=4)
    torch.save(torch.arange(6).byte().view(3, 2)[1:].view(torch.float4_e2m1fn_x2), "float4.pt")
    torch.serialization.set_crc32_options(False)
    torch.save(base, "no_crc.pt")
    torch.serialization.set_crc32_options(True)
    os.mkdir("sharded")
    state = model.state_dict()
    save_torch_state_dict(state, "sharded", max_shard_size=40, safe_serialization=False)
    saved |= {"protocol4.pt": views, "no_crc.pt": base, "sharded": state}

    os.mkdir("refused")
    torch.save(torch.nn.Linear(1, 1), "refused/module.pt")
    torch.save({"w": base}, "refused/legacy.pt", _use_new_zipfile_serialization=False)
    torch.save({"w": torch.eye(2).to_sparse()}, "refused/sparse.pt")
    torch.save({"w": torch.ones(1, dtype=torch.complex128)}, "refused/complex128.pt")
    torch.save({"w": torch.ones(1, dtype=torch.complex64).conj()}, "refused/conjugate.pt")
    torch.save({"a.b": base, "a": {"b": base}}, "refused/same_name.pt")
    with (
        zipfile.ZipFile("bare.pt") as stored,
        zipfile.ZipFile("refused/deflated.pt", "w", zipfile.ZIP_DEFLATED) as deflated,
    ):
        for name in stored.namelist():
            deflated.writestr(name, stored.read(name))
    return {name: describe_torch(value) for name, value in saved.items()}


def write_gguf() -> Expected:
    import gguf

    random = np.random.default_rng(0)
    kinds = gguf.GGMLQuantizationType

    def finish(writer: gguf.GGUFWriter) -> None:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    writer = gguf.GGUFWriter("model.gguf", "llama")
    writer.add_custom_alignment(64)
    for bits in (8, 16, 32, 64):
        getattr(writer, f"add_uint{bits}")(f"u{bits}", 2**bits - 1)
        getattr(writer, f"add_int{bits}")(f"i{bits}", -(2 ** (bits - 1)))
    writer.add_float32("f32", 0.5)
    writer.add_float64("f64", 0.1)
    writer.add_bool("bool", True)
    writer.add_array("tokens", ["a", "重み", ""])
    writer.add_array("raw_tokens", [b"a", b"\xff"])
    writer.add_array("scores", [0.5, -1.0])
    writer.add_array("nested", [[1, 2], [3]])
    for dtype in ("float16", "float32", "float64", "int8", "int16", "int32", "int64"):
        writer.add_tensor(dtype, np.arange(6).astype(dtype).reshape(2, 3))
    weights = random.standard_normal((2, 64), dtype=np.float32)
    for kind in (kinds.Q8_0, kinds.Q4_0, kinds.BF16):
        writer.add_tensor(kind.name, gguf.quantize(weights, kind), raw_dtype=kind)
    finish(writer)

    # The package cannot quantise to most encodings, so each gets one block of random bytes. It
    # has an outdated size for Q8_1, which llama.cpp computes with and never stores.
    writer = gguf.GGUFWriter("encodings.gguf", "llama")
    for kind, (block_len, block_size) in gguf.GGML_QUANT_SIZES.items():
        if block_len > 1 and kind != kinds.Q8_1:
            block = random.integers(0, 256, (1, block_size), dtype=np.uint8)
            writer.add_tensor(kind.name, block, raw_dtype=kind)
    finish(writer)

    os.mkdir("split")
    writer = gguf.GGUFWriter("split/model.gguf", "llama", split_max_tensors=2)
    for number in range(5):
        writer.add_tensor(f"blk.{number}", np.full(3, number, np.float32))
    finish(writer)

    os.mkdir("refused")
    finish(gguf.GGUFWriter("refused/big_endian.gguf", "llama", endianess=gguf.GGUFEndian.BIG))

    def read(*files: str | Path) -> dict[str, str]:
        described = {}
        for tensor in (tensor for file in files for tensor in gguf.GGUFReader(file).tensors):
            data, shape = tensor.data, [int(dim) for dim in reversed(tensor.shape)]
            if tensor.tensor_type == kinds.BF16:
                text = describe("bfloat16", tuple(shape), data.tobytes())
            else:
                text = describe(data.dtype.name, data.shape, data.tobytes())
                text += f" {tensor.tensor_type.name} {shape}" if data.dtype == np.uint8 else ""
            described[tensor.name] = text
        return described

    whole = {name: read(name) for name in ("model.gguf", "encodings.gguf")}
    return whole | {"split": read(*sorted(Path("split").iterdir()))}


def export_branching_model() -> Expected:
    """Exports a model with one weight that only an `if` uses, and one that only a `while` uses."""
    import paddle

    class Branching(paddle.nn.Layer):
        def __init__(self) -> None:
            super().__init__()
            # As text, `w_10` sorts before `w_2`, and that is their order in the file.
            self.first = self.create_parameter([2, 3], paddle.ParamAttr("w_2"))
            self.second = self.create_parameter([3, 2], paddle.ParamAttr("w_10"))
            self.in_if = self.create_parameter([2, 2], paddle.ParamAttr("in_if"))
            self.in_while = self.create_parameter([2], paddle.ParamAttr("in_while"))

        def forward(self, x: paddle.Tensor, count: paddle.Tensor) -> paddle.Tensor:
            y = x @ self.first @ self.second
            if y.mean() > 0:
                y = y @ self.in_if
            step = paddle.zeros([1], "int64")
            while step < count:
                if y.mean() < 1:
                    y = y + self.in_while
                step += 1
            return y

    paddle.seed(0)
    model = Branching()
    inputs = [paddle.static.InputSpec([1, 2]), paddle.static.InputSpec([1], "int64")]
    paddle.jit.save(paddle.jit.to_static(model, inputs, full_graph=True), "model")
    Path("model.pdiparams.info").unlink(missing_ok=True)
    return {"model.pdiparams": {it.name: describe_paddle(it.numpy()) for it in model.parameters()}}


def write_paddle() -> Expected:
    import paddle

    expected = export_branching_model()
    state = paddle.nn.Sequential(paddle.nn.Linear(3, 2), paddle.nn.BatchNorm1D(2)).state_dict()
    for dtype in ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16"):
        state[dtype] = paddle.arange(4, dtype="float32").astype(dtype)
    state["scalar"] = paddle.to_tensor(1.5, "float64")
    state["large"] = paddle.arange(80, dtype="float32")
    arrays = {name: describe_paddle(tensor.numpy()) for name, tensor in state.items()}
    paddle.save(state, "state.pdparams")
    paddle.save(state, "protocol3.pdparams", protocol=3)
    nested = {"model": {"w": state["0.weight"]}, "epoch": 3, "best": np.float64(0.5)}
    paddle.save(nested | {"history": [state["0.bias"]]}, "nested.pdparams")
    fortran = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    paddle.save({"w": fortran}, "fortran.pdparams")
    os.mkdir("refused")
    paddle.save({"w": state["0.bias"]}, "refused/protocol2.pdparams", protocol=2)
    paddle.save({"w": np.ones(1, ">f4")}, "refused/big_endian.pdparams")
    return expected | {
        "state.pdparams": arrays,
        "protocol3.pdparams": arrays,
        "nested.pdparams": {"model.w": arrays["0.weight"], "history.0": arrays["0.bias"]},
        "fortran.pdparams": {"w": describe_paddle(fortran)},
    }


def write_pdmodel() -> Expected:
    expected = export_branching_model()

    # Each operation records the stack that made it, with the paths of the machine that ran this.
    from paddle.base.proto import framework_pb2

    path = Path("model.pdmodel")
    program = framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for operation in (operation for block in program.blocks for operation in block.ops):
        for attribute in operation.attrs:
            if attribute.name == "op_callstack":
                del attribute.strings[:]
    path.write_bytes(program.SerializeToString())
    return expected


WRITERS: dict[str, Callable[[], Expected]] = {
    "safetensors": write_safetensors,
    "pytorch": write_pytorch,
    "gguf": write_gguf,
    "paddle": write_paddle,
    "pdmodel": write_pdmodel,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes the sample checkpoints.")
    parser.add_argument("folders", nargs="+", choices=WRITERS)
    samples = Path(__file__).resolve().parent
    for name in parser.parse_args().folders:
        folder = samples / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        os.chdir(folder)
        text = json.dumps(WRITERS[name](), indent=1, sort_keys=True)
        Path("expected.json").write_text(text + "\n")


if __name__ == "__main__":
    main()

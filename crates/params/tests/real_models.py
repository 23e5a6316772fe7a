"""Checks that real models reach a device with the bytes that Python reads.

    cargo build --package gangway-cli
    cargo build --package gangway-params --features paddle --example paddle_sync
    python crates/params/tests/real_models.py --build target/debug --device sim

It downloads SmolLM2-135M-Instruct, and writes its other forms and a ResNet-18 to a temporary
folder. It needs torch, safetensors, huggingface_hub, gguf and paddlepaddle, and llama.cpp's
`llama-quantize` and `llama-gguf-split` on the path.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import gguf
import paddle
import torch
from huggingface_hub import save_torch_state_dict, snapshot_download
from safetensors.torch import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def compare(what: str, found: Mapping[str, object], expected: Mapping[str, object]) -> None:
    wrong = sorted(name for name in {*found, *expected} if found.get(name) != expected.get(name))
    if wrong or not expected:
        sys.exit(f"{what}: {len(wrong)} of {len(expected)} differ, such as {wrong[:3]}")
    print(f"{what}: all {len(expected)} are the same")


@dataclass
class Gangway:
    build: Path
    device: str

    def load(self, path: Path) -> dict[str, tuple[list[int], str]]:
        options = ("--device", self.device, "--checksums", "--json")
        tensors = json.loads(run(self.build / "gangway", "load", path, *options))["tensors"]
        return {tensor["name"]: (tensor["shape"], tensor["sha256"]) for tensor in tensors}

    def encodings(self, path: Path) -> dict[str, tuple[str, list[int]]]:
        tensors = json.loads(run(self.build / "gangway", "inspect", path, "--json"))["tensors"]
        return {it["name"]: (it["encoding"] or it["dtype"], it["logical_shape"]) for it in tensors}

    def sync(self, path: Path) -> dict[str, dict[str, str]]:
        selections: dict[str, dict[str, str]] = {}
        for line in run(self.build / "examples/paddle_sync", path, self.device).splitlines():
            selection, checksum, name = line.split(" ", 2)
            selections.setdefault(selection, {})[name] = checksum
        return selections


def checksums(state: Mapping[str, torch.Tensor]) -> dict[str, tuple[list[int], str]]:
    return {
        name: (list(tensor.shape), sha256(tensor.view(torch.uint8).numpy().tobytes()))
        for name, tensor in state.items()
    }


def check_pytorch(gangway: Gangway, state: dict[str, torch.Tensor], folder: Path) -> None:
    folder.mkdir()
    tied = state | {"lm_head.weight": state["model.embed_tokens.weight"]}
    save_torch_state_dict(tied, folder, max_shard_size="80MB", safe_serialization=False)
    shards = sorted(folder.glob("*.bin"))
    read = {name: it for shard in shards for name, it in torch.load(shard).items()}
    compare(f"PyTorch, {len(shards)} shards", gangway.load(folder), checksums(read))


def write_gguf(source: Path, state: Mapping[str, torch.Tensor], path: Path) -> None:
    """Writes as much of a Llama model as `llama-quantize` asks for."""
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_token_list(list(json.loads((source / "vocab.json").read_text(encoding="utf-8"))))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in state.items():
        data = (tensor.half() if tensor.ndim > 1 else tensor.float()).numpy()
        writer.add_tensor(names.get_name(name, [".weight"]) or name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def check_gguf(gangway: Gangway, unquantized: Path) -> None:
    quantized, split = unquantized.with_name("q4_k_m.gguf"), unquantized.with_name("split")
    run("llama-quantize", unquantized, quantized, "Q4_K_M")
    split.mkdir()
    run("llama-gguf-split", "--split-max-tensors", "100", quantized, split / "model")

    tensors = gguf.GGUFReader(quantized).tensors
    expected = {it.name: (list(it.data.shape), sha256(it.data.tobytes())) for it in tensors}
    kinds = {it.name: (it.tensor_type.name, it.shape.tolist()[::-1]) for it in tensors}
    label = f"GGUF in {', '.join(sorted({kind for kind, _ in kinds.values()}))}"
    compare(label, gangway.load(quantized), expected)
    compare("GGUF's encodings and logical shapes", gangway.encodings(quantized), kinds)
    compare(f"GGUF, {len(list(split.iterdir()))} parts", gangway.load(split), expected)


def check_paddle(gangway: Gangway, prefix: Path) -> None:
    model = paddle.vision.models.resnet18()
    # New normalisation layers are all alike, which would hide one that got another's bytes.
    for tensor in model.parameters():
        tensor.set_value(paddle.rand(tensor.shape))
    model.eval()
    paddle.jit.save(model, str(prefix), [paddle.static.InputSpec([None, 3, 224, 224])])
    expected = {it.name: sha256(it.numpy().tobytes()) for it in model.parameters()}
    synced = gangway.sync(prefix.with_suffix(".pdiparams"))
    for selection in ("main-block", "whole-scope", "all-blocks"):
        compare(f"ResNet-18, {selection}", synced.get(selection, {}), expected)

    state, path = model.state_dict(), prefix.with_suffix(".pdparams")
    paddle.save(state, str(path))
    held = {name: (list(it.shape), sha256(it.numpy().tobytes())) for name, it in state.items()}
    compare("ResNet-18, .pdparams", gangway.load(path), held)


def main() -> None:
    parser = argparse.ArgumentParser(description="Checks Gangway's readers on real models.")
    parser.add_argument("--build", type=Path, default=Path("target/debug"), help="cargo's output")
    parser.add_argument("--device", default="sim")
    arguments = parser.parse_args()
    gangway = Gangway(arguments.build, arguments.device)

    files = ["model.safetensors", "config.json", "vocab.json"]
    source = Path(snapshot_download(MODEL, allow_patterns=files))
    state = load_file(source / "model.safetensors")
    compare("safetensors", gangway.load(source), checksums(state))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        check_pytorch(gangway, state, scratch / "pytorch")
        write_gguf(source, state, scratch / "f16.gguf")
        check_gguf(gangway, scratch / "f16.gguf")
        check_paddle(gangway, scratch / "resnet18")


if __name__ == "__main__":
    main()

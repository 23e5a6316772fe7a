import os
import subprocess
import sys
import textwrap
from pathlib import Path

import gangway
import pytest
import torch

ROOT = Path(__file__).resolve().parents[3]

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=needs_gpu)])
def device(request):
    """Each place where PyTorch can have tensors."""
    return torch.device(request.param)


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return torch.device("cuda:0")


@pytest.fixture
def weights():
    random = torch.Generator().manual_seed(0)
    return {
        "embed.weight": torch.randn(300, 1024, generator=random),
        "layers.0.up.weight": torch.randn(8, 6, generator=random).bfloat16(),
        "layers.0.down.weight": torch.randn(6, 8, generator=random).half(),
        "steps": torch.tensor(7),
        "mask": torch.tensor([True, False, True]),
        "nothing": torch.empty(0, 3),
    }


@pytest.fixture
def checkpoint(tmp_path, weights):
    """`weights`, as safetensors' own library writes them."""
    from safetensors.torch import save_file

    save_file(weights, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """32 tensors of 2 MiB, whose elements are all their own number."""
    path = tmp_path_factory.mktemp("large") / "model.safetensors"
    tensors = {f"{n:02}": torch.full([1 << 19], n, dtype=torch.int32) for n in range(32)}
    gangway.save(tensors, path, durable=False)
    return path


@pytest.fixture
def samples():
    """Files that torch, gguf and paddlepaddle wrote."""
    return ROOT / "crates/params/tests/samples"


@pytest.fixture
def python():
    """Runs a program in a fresh interpreter, requires it to succeed, and returns what it printed."""

    def run(program, *arguments, **environment):
        command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
        env = os.environ | environment
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=120, env=env, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def assert_same(actual, expected):
    """Requires the same names, types, shapes and bytes, wherever the tensors are."""
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(*(as_bytes(it) for it in (actual[name], tensor))), name


def torch_load(path):
    """A tensor that was saved by itself gets the name that Gangway gives it."""
    stored = torch.load(path)
    return stored if isinstance(stored, dict) else {"tensor": stored}


def as_bytes(tensor):
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8)

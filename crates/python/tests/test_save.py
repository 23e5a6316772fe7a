"""`save`, as safetensors' own library reads it."""

import gangway
import numpy as np
import pytest
import torch
from conftest import assert_same, torch_load
from safetensors import safe_open
from safetensors.torch import load_file


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.safetensors"


def test_pytorch_tensors_of_any_strides_and_overlaps(path, weights, device):
    table = torch.arange(24.0, device=device).reshape(4, 6)
    tensors = {name: it.to(device) for name, it in weights.items()} | {
        "table": torch.nn.Parameter(table),
        "tied": table,
        "top": table[:3],
        "bottom": table[1:],
        "as_bytes": table.view(torch.uint8)[0, 1:],
        "transposed": table.T,
        "expanded": table[0, 0].expand(5),
        "conjugate": torch.tensor([1 + 2j], device=device).conj(),
        "on_the_host": torch.ones(2),
    }
    gangway.save(tensors, path, metadata={"step": "7"})
    assert_same(load_file(path), {name: it.resolve_conj() for name, it in tensors.items()})
    with safe_open(path, "pt") as saved:
        assert saved.metadata() == {"format": "pt", "step": "7"}


def test_views_that_partly_overlap(path, device):
    values = torch.arange(10, dtype=torch.int32, device=device)
    tensors = {"odd_start": values.view(torch.uint8)[1:9], "wide": values[1:5], "end": values[4:]}
    gangway.save(tensors, path)
    assert_same(load_file(path), tensors)


@pytest.mark.parametrize("file", ["types.bin", "float4.pt"])
def test_every_type_of_pytorch(path, samples, file):
    tensors = torch_load(samples / "pytorch" / file)
    gangway.save(tensors, path)
    assert_same(gangway.load(path, "cpu"), tensors)


def test_numpy_arrays_of_any_order(path):
    table = np.arange(6, dtype="int16").reshape(2, 3)
    table.flags.writeable = False
    arrays = {"c": table, "f": table.T, "big": table.astype(">i2"), "scalar": np.float32(2)}
    gangway.save(arrays, path)
    assert {name: it.tolist() for name, it in load_file(path).items()} == {
        name: it.tolist() for name, it in arrays.items()
    }


def test_any_tensor_with_dlpack(path, checkpoint, weights, device):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    gangway.save({name: Foreign(it.to(device)) for name, it in weights.items()}, path)
    assert_same(load_file(path), weights)
    gangway.save(gangway.load(checkpoint, "sim", framework="dlpack"), path)
    assert_same(load_file(path), weights)


def test_folders_and_shards(tmp_path, weights):
    gangway.save(weights, f"{tmp_path}/new/")
    assert_same(load_file(tmp_path / "new/model.safetensors"), weights)
    gangway.save(weights, tmp_path / "new", shard_size=1000)
    assert len(list(tmp_path.glob("new/model-*-of-00002.safetensors"))) == 2
    assert_same(gangway.load(tmp_path / "new", "cpu"), weights)


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        ([1, 2], TypeError),
        (torch.ones(2, dtype=torch.complex128), TypeError),
        (np.array(["text"]), TypeError),
        (torch.ones(2, device="meta"), ValueError),
        (torch.ones(2).to_sparse(), NotImplementedError),
    ],
)
def test_what_cannot_be_saved_is_named_and_the_old_file_stays(checkpoint, weights, bad, error):
    with pytest.raises(error, match="'bad'"):
        gangway.save({"good": torch.ones(2), "bad": bad}, checkpoint)
    assert_same(load_file(checkpoint), weights)


def test_a_missing_folder_is_the_usual_error(tmp_path, weights):
    with pytest.raises(FileNotFoundError):
        gangway.save(weights, tmp_path / "no/such.safetensors")


def test_a_module_in_place_of_its_state_dict_is_a_type_error(path):
    with pytest.raises(TypeError, match="by name.*Linear"):
        gangway.save(torch.nn.Linear(1, 1), path)

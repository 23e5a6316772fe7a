"""`load` and `iterate`."""

import ctypes
import gc
import json
import pickle
import weakref

import gangway
import numpy as np
import pytest
import torch
from conftest import as_bytes, assert_same, torch_load

MIB = 1 << 20


def by_iterating(*arguments, **keywords):
    return dict(gangway.iterate(*arguments, device_budget=256, **keywords))


@pytest.fixture(params=[gangway.load, by_iterating])
def load(request):
    return request.param


def handmade(path, dtype, shape, data):
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}})
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + data)
    return path


def test_tensors_are_plain_ones_with_the_stored_bytes(load, checkpoint, weights, device):
    loaded = load(checkpoint, device)
    assert_same(loaded, weights)
    for tensor in loaded.values():
        assert tensor.device == device and tensor.is_contiguous() and tensor._base is None
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
        assert tensor.untyped_storage().resizable()


@pytest.mark.parametrize("file", ["types.bin", "views.pt", "strided.pt", "float4.pt"])
def test_pytorch_files_load_as_torch_loads_them(load, samples, device, file):
    path = samples / "pytorch" / file
    assert_same(load(path, device), torch_load(path))


def test_folders_lists_and_other_formats_open(samples):
    shards = sorted((samples / "safetensors").glob("*.safetensors"))
    assert_same(gangway.load(shards, "cpu"), gangway.load(bytes(samples / "safetensors"), "cpu"))
    for path in ["gguf/model.gguf", "paddle/model.pdiparams", "paddle/state.pdparams"]:
        assert gangway.load(samples / path, "cpu")


def test_tied_weights_stay_tied(load, tmp_path, device):
    table = torch.arange(12.0).reshape(4, 3)
    torch.save({"embed": table, "head": table, "tail": table[2:]}, tmp_path / "model.pt")
    loaded = load(tmp_path, device)
    loaded["embed"] += 1
    assert_same(loaded, {"embed": table + 1, "head": table + 1, "tail": table[2:] + 1})
    converted = load(tmp_path, device, dtype=torch.float16)
    assert converted["embed"].data_ptr() == converted["head"].data_ptr()


@pytest.mark.parametrize(
    "select", ["layers.*", ["layers.0.up.weight", "*.do?n.*"], lambda name: "layers" in name]
)
def test_select(load, checkpoint, weights, select):
    expected = {name: it for name, it in weights.items() if "layers" in name}
    assert_same(load(checkpoint, "cpu", select=select), expected)


@pytest.mark.parametrize("rename", [{"steps": "STEPS"}, str.upper])
def test_other_keywords_see_the_new_names(checkpoint, rename):
    assert gangway.load(checkpoint, "cpu", rename=rename, select="STEPS") == {"STEPS": 7}


@pytest.mark.parametrize("dtype", [torch.float16, np.float16, np.dtype("f2"), "float16", "F16"])
def test_only_floats_are_converted(checkpoint, weights, device, dtype):
    expected = {name: it.half() if it.is_floating_point() else it for name, it in weights.items()}
    assert_same(gangway.load(checkpoint, device, dtype=dtype), expected)


@pytest.mark.parametrize(
    "shard",
    [
        {"*.down.*": -1, "layers.*": 0},
        {"layers.0.up.weight": 0, "layers.0.down.weight": 1}.get,
    ],
)
def test_shard(load, checkpoint, weights, device, shard):
    weights["layers.0.up.weight"] = weights["layers.0.up.weight"][4:]
    weights["layers.0.down.weight"] = weights["layers.0.down.weight"][:, 4:]
    assert_same(load(checkpoint, device, shard=shard, rank=1, world_size=2), weights)


@pytest.mark.parametrize("place", ["cpu", "sim"])
def test_progress_rises_to_the_total(load, large, place):
    reports = []
    load(large, place, framework="dlpack", progress=lambda *report: reports.append(report))
    assert reports == sorted(set(reports)) and reports[-1] == (64 * MIB, 64 * MIB)


def test_the_bar_goes_to_standard_error(checkpoint, capsys):
    gangway.load(checkpoint, "cpu", progress=True)
    out, err = capsys.readouterr()
    assert out == "" and err.endswith(f"100% [{'#' * 30}] of 1.2 MB\n")


def test_numpy(load, checkpoint, weights):
    arrays = load(checkpoint, "cpu", framework="numpy", dtype="float32")
    assert all(it.flags.writeable and it.flags.aligned for it in arrays.values())
    expected = {name: it.float() if it.is_floating_point() else it for name, it in weights.items()}
    assert_same({name: torch.from_numpy(it) for name, it in arrays.items()}, expected)


@pytest.mark.parametrize("place", ["cpu", "sim"])
def test_dlpack_tensors_describe_themselves(load, checkpoint, weights, place):
    loaded = load(checkpoint, place, framework="dlpack")
    assert {name: it.tobytes() for name, it in loaded.items()} == {
        name: as_bytes(it).numpy().tobytes() for name, it in weights.items()
    }
    up = loaded["layers.0.up.weight"]
    assert (up.shape, up.dtype, up.nbytes, up.device[:3]) == ((8, 6), "BF16", 96, place)
    assert up.__dlpack_device__() == ({"cpu": 1, "sim": 12}[place], 0)


def test_dlpack_consumers_share_memory_and_keep_it(load, checkpoint, weights, device):
    loaded = load(checkpoint, str(device), framework="dlpack")
    first, second = ({name: torch.from_dlpack(it) for name, it in loaded.items()} for _ in "ab")
    loaded["steps"].__dlpack__()  # A capsule that no one takes.
    del loaded
    gc.collect()
    assert_same(first, weights)
    first["steps"] += 1
    assert second["steps"] == 8


def test_a_dlpack_tensor_is_not_moved_or_copied(checkpoint):
    steps = gangway.load(checkpoint, "cpu", framework="dlpack")["steps"]
    assert np.from_dlpack(steps) == 7
    for request in [{"copy": True}, {"dl_device": (2, 0)}]:
        with pytest.raises(BufferError):
            steps.__dlpack__(**request)


@pytest.mark.parametrize(
    ("framework", "dtype", "shape", "size"),
    [
        ("numpy", "BF16", [2], 4),
        ("numpy", "F8_E4M3", [2], 2),
        ("torch", "F6_E2M3", [4], 3),
        ("torch", "F4", [2, 3], 3),
    ],
)
def test_a_type_that_the_framework_lacks_is_named(load, tmp_path, framework, dtype, shape, size):
    path = handmade(tmp_path / "model.safetensors", dtype, shape, bytes(size))
    with pytest.raises(TypeError, match=f"'x' is {dtype}.*lacks"):
        load(path, "cpu", framework=framework)
    assert load(path, "cpu", framework="dlpack")["x"].dtype == dtype


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"path": "/no/such/model"}, FileNotFoundError, "/no/such/model"),
        ({"path": __file__}, gangway.CheckpointError, "test_load.py"),
        ({"device": "cuda:99"}, gangway.DeviceError, "cuda:99"),
        ({"device": "tpu", "framework": "dlpack"}, gangway.DeviceError, "tpu"),
        ({"device": "sim"}, ValueError, "dlpack"),
        ({"device": "meta"}, NotImplementedError, "meta"),
        ({"device": "cuda:0", "framework": "numpy"}, ValueError, "device='cpu'"),
        ({"framework": "jax"}, ValueError, "jax"),
        ({"select": "layer"}, KeyError, "^.*no tensor's name matches `layer`"),
        ({"rename": {"step": "x"}}, KeyError, "step"),
        ({"rename": lambda _: "x"}, ValueError, "both"),
        ({"dtype": torch.int8}, TypeError, "I8"),
        ({"dtype": "float128"}, TypeError, "float128"),
        ({"shard": {"mask": 0}, "rank": 0, "world_size": 2}, ValueError, "mask"),
        ({"shard": {"mask": -2}, "rank": 0, "world_size": 1}, ValueError, "dimension -2"),
        ({"shard": {"mask": 0}, "rank": 3, "world_size": 3}, ValueError, "rank 3 of 3"),
        ({"shard": {"mask": 0}}, ValueError, "world_size="),
        ({"rank": 0, "world_size": 2}, ValueError, "shard="),
        ({"threads": 0}, ValueError, "threads="),
        ({"process_group": "world"}, ValueError, "process_group="),
    ],
)
@pytest.mark.parametrize("call", [gangway.load, gangway.iterate])
def test_bad_input_raises_at_the_call(call, checkpoint, keywords, error, message):
    with pytest.raises(error, match=message) as raised:
        call(**{"path": checkpoint, "device": "cpu"} | keywords)
    assert isinstance(raised.value, gangway.Error)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.kind) == (raised.type, str(raised.value), raised.value.kind)


def test_a_misspelt_keyword_is_refused(checkpoint):
    with pytest.raises(TypeError, match="'dtpye'"):
        gangway.load(checkpoint, "cpu", dtpye="float16")


def test_an_empty_selection_loads_nothing(load, checkpoint):
    for place in ["cpu", "sim"]:
        assert (
            load(checkpoint, place, framework="dlpack", select=lambda _: False, progress=True) == {}
        )


def test_yielded_tensors_own_their_memory(large, device):
    kept = list(gangway.iterate(large, device, device_budget=4 * MIB))
    assert [(int(name), it.unique().item()) for name, it in kept] == [(n, n) for n in range(32)]


def test_an_iterator_lets_go_of_what_it_yielded(large, device):
    earlier = []
    for _, tensor in gangway.iterate(large, device, device_budget=8 * MIB):
        assert [it() for it in earlier] == [None] * len(earlier)
        earlier.append(weakref.ref(tensor.untyped_storage()))


def test_devices_lists_what_can_be_opened():
    simulator = next(it for it in gangway.devices() if it.device == "sim:0")
    assert simulator.kind == "simulator" and simulator.memory > 0


class Adopting(gangway._frameworks.Framework):
    """A framework with an allocator of its own on the mock driver's GPU, as PyTorch has on a real one."""

    def __init__(self, room):
        self.device, self.cuda = gangway._native.Device("cuda:0"), ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        assert self.cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert self.cuda.cuCtxSetCurrent(context) == 0
        self.live, self.peak, self.room = weakref.WeakSet(), 0, room

    def check(self, name, shape, dtype):
        pass

    def allocate(self, size):
        if len(self.live) == self.room:
            raise MemoryError
        block = type("Block", (ctypes.c_uint64,), {"__hash__": object.__hash__})()
        assert self.cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(size)) == 0
        weakref.finalize(block, self.cuda.cuMemFree_v2, ctypes.c_uint64(block.value))
        self.live.add(block)
        self.peak = max(self.peak, len(self.live))
        return self.device.adopt(0, block.value, size, True, block), block

    def tensor(self, block, offset, shape, dtype):
        last = ctypes.c_int32()
        address = ctypes.c_uint64(block.value + 4 * (shape[0] - 1))
        assert self.cuda.cuMemcpyDtoH_v2(ctypes.byref(last), address, ctypes.c_size_t(4)) == 0
        return last.value


@pytest.mark.skipif(
    not any(it.device == "cuda:0" for it in gangway.devices()), reason="there is no CUDA driver"
)
@pytest.mark.parametrize(("budget", "room", "peak"), [(None, 32, 32), (6, 32, 3), (6, 2, 2)])
def test_adopted_device_memory_is_bounded_and_given_back(large, budget, room, peak):
    framework = Adopting(room)
    with gangway._load.Load({}) as loading:
        loaded = loading.stream(loading.open(large), framework, budget and budget * MIB)
        assert [value for _, value in loaded] == list(range(32))
    assert (framework.peak, len(framework.live), framework.device.reserved) == (peak, 0, 0)


def test_a_shard_pattern_can_name_tensors_that_were_not_selected(load, checkpoint, weights):
    options = {"select": "*.up.*", "rank": 1, "world_size": 2}
    loaded = load(checkpoint, "cpu", shard={"embed.*": 5, "*.up.*": 0}, **options)
    assert_same(loaded, {"layers.0.up.weight": weights["layers.0.up.weight"][4:]})
    with pytest.raises(gangway.MissingNameError):
        load(checkpoint, "cpu", shard={"embd.*": 0}, **options)


@pytest.mark.parametrize(
    "wrong", [{"device_budget": 2e9}, {"host_budget": "1GB"}, {"threads": 2.0}, {"shard": 0}]
)
def test_a_keyword_of_the_wrong_type_is_named(checkpoint, wrong):
    options = {"shard": {"embed.*": 0}, "rank": 0, "world_size": 2} | wrong
    with pytest.raises(TypeError, match=f"^{next(iter(wrong))}="):
        gangway.iterate(checkpoint, "cpu", **options)

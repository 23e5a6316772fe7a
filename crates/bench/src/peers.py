"""Times the Python peers for gangway-bench, on the CUDA device whose ordinal is the argument.

A request is a line of JSON, [verb, side], and so is its reply. A side is a generator that sets
itself up, yields once, and then yields the seconds of each round. It checks its first result.
"""

import contextlib
import gc
import json
import os
import sys
import tempfile
import time
from pathlib import Path

# Libraries print, so the replies get standard output to themselves.
REPLIES = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)
DEVICE = f"cuda:{sys.argv[1]}"

with contextlib.suppress(ImportError):  # Each request then says that it is missing.
    import torch


def timed(work):
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = work()
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def expect(is_right, what):
    if not is_right:
        raise ValueError(f"wrong result: {what}")


def empty_caches():
    gc.collect(1)
    torch.cuda.empty_cache()
    getattr(torch._C, "_host_emptyCache", lambda: None)()


def copy(size, is_upload):
    data = torch.randint(0, 256, (size,), dtype=torch.uint8, device=DEVICE)
    source = data.cpu() if is_upload else data
    target = torch.zeros(size, dtype=torch.uint8, device=DEVICE if is_upload else "cpu")
    yield 0
    seconds, _ = timed(lambda: target.copy_(source))
    expect(torch.equal(target.to(DEVICE), data), "the copy differs")
    while True:
        yield seconds
        seconds, _ = timed(lambda: target.copy_(source))


def pin(size):
    held = []  # So that the cache has nothing to offer.
    yield 0
    while True:
        seconds, tensor = timed(lambda: torch.empty(size, dtype=torch.uint8, pin_memory=True))
        expect(tensor.is_pinned(), "the tensor is not pinned")
        held.append(tensor)
        yield seconds


def with_safetensors(files, backend=None):
    from safetensors.torch import load_file

    options = {"backend": backend} if backend else {}
    return {k: v for file in files for k, v in load_file(file, device=DEVICE, **options).items()}


def with_prefetch(files):
    from safetensors import safe_open

    if not hasattr(safe_open, "prefetch"):
        raise ModuleNotFoundError("safetensors 0.9")
    opened = [safe_open(file, framework="pt", device=DEVICE, backend="pread") for file in files]
    loaders = [file.prefetch(threads=4) for file in opened]
    return {name: tensor for loader in loaders for name, tensor in loader}


def with_instanttensor(files, *backends):
    from instanttensor import Backend, safe_open

    backend = [Backend[name] for name in backends]
    with safe_open(files, framework="pt", device=DEVICE, backend=backend) as opened:
        return dict(opened.tensors())


def with_fastsafetensors(files):
    from fastsafetensors import SafeTensorsFileLoader

    # By default a whole file is one block, which one thread reads through 1 MiB.
    loader = SafeTensorsFileLoader(None, DEVICE, nogds=True, max_threads=16, bbuf_size_kb=64 << 10)
    loader.add_filenames({0: files})
    buffers = loader.copy_files_to_device(max_copy_block_size=64 << 20)
    tensors = {name: buffers.get_tensor(name) for name in loader.get_keys()}
    buffers.close()  # The tensors share the ownership of their memory.
    loader.close()
    return tensors


def with_runai(files):
    from runai_model_streamer import SafetensorsStreamer

    with SafetensorsStreamer() as streamer:
        streamer.stream_files(files, device=DEVICE)
        return {name: tensor.to(DEVICE) for name, tensor in streamer.get_tensors()}


LOADERS = {
    "safetensors": with_safetensors,
    "prefetch": with_prefetch,
    "instanttensor": with_instanttensor,
    "fastsafetensors": with_fastsafetensors,
    "runai": with_runai,
}


def check_weights(tensors, folder):
    checksums = json.loads(Path(folder, "checksums.json").read_text())
    expect(tensors.keys() == checksums.keys(), "the names differ")
    # Of very many tensors, a thousand are checked.
    for name, tensor in list(tensors.items())[:: len(tensors) // 1000 + 1]:
        expect(tensor.is_cuda, f"{name} is not on the device")
        words = tensor.flatten().clone().view(torch.int64)
        weights = torch.arange(1, 2 * len(words), 2, device=DEVICE)
        expect((words * weights).sum().item() % 2**64 == checksums[name], name)


def load(peer, folder, tiny):
    name, *settings = peer.split()

    def one_round(folder, is_checked):
        files = sorted(map(str, Path(folder).glob("*.safetensors")))
        seconds, tensors = timed(lambda: LOADERS[name](files, *settings))
        if is_checked:
            check_weights(tensors, folder)
        del tensors
        empty_caches()
        return seconds

    # A slow peer gets one round, which must not pay for its imports.
    yield one_round(tiny, False)
    yield one_round(folder, True)
    while True:
        yield one_round(folder, False)


def share(name, tensor, shape):
    """Rank 3 of 8, as in loading/plans.rs."""
    if "_proj" not in name:
        return tensor[:]
    dim = int("o_proj" in name or "down_proj" in name)
    cut = slice(3 * shape[dim] // 8, 4 * shape[dim] // 8)
    return tensor[:, cut] if dim else tensor[cut]


def slices(way, folder, tiny):
    from safetensors import safe_open

    def load_shares(files):
        tensors = {}
        for file in files:
            with safe_open(file, "pt", device=DEVICE if way == "device" else "cpu") as opened:
                for name in opened.keys():  # noqa: SIM118 (an open file is not iterable)
                    stored = opened.get_slice(name)
                    tensors[name] = share(name, stored, stored.get_shape()).contiguous().to(DEVICE)
        return tensors

    def one_round(folder, is_checked):
        files = sorted(map(str, Path(folder).glob("*.safetensors")))
        seconds, tensors = timed(lambda: load_shares(files))
        if is_checked:
            for name, whole in with_safetensors(files[:1]).items():
                pair = share(name, whole, whole.shape), tensors[name]
                expect(torch.equal(*(it.view(torch.int16) for it in pair)), name)
        del tensors
        empty_caches()
        return seconds

    yield one_round(tiny, False)
    yield one_round(folder, True)
    while True:
        yield one_round(folder, False)


def save(way, folder, **_):
    from safetensors.torch import save_file

    tensors = with_safetensors(sorted(map(str, Path(folder).glob("*.safetensors"))))

    def write(path):
        save_file(tensors, path)
        if way == "synced":
            with open(path, "rb") as file:
                os.fsync(file.fileno())

    def one_round(is_checked):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            path = os.path.join(scratch, "model.safetensors")
            seconds, _ = timed(lambda: write(path))
            if is_checked:
                check_weights(with_safetensors([path]), folder)
        return seconds

    yield 0
    yield one_round(True)
    while True:
        yield one_round(False)


def offload(folder, **_):
    tensors = with_safetensors(sorted(map(str, Path(folder).glob("*.safetensors"))))
    names = list(tensors)
    model = torch.nn.ParameterList(
        torch.nn.Parameter(tensors.pop(name), requires_grad=False) for name in names
    )

    def one_round():
        seconds, _ = timed(lambda: model.to("cpu"))
        expect(not any(weight.is_cuda for weight in model), "a weight stayed on the device")
        model.to(DEVICE)
        return seconds

    yield 0
    seconds = one_round()
    check_weights({name: weight.data for name, weight in zip(names, model)}, folder)
    while True:
        yield seconds
        seconds = one_round()


def start(peer, size=None, **folders):
    import torch

    torch.cuda.set_device(DEVICE)
    if peer == "offload":
        rounds = offload(**folders)
    elif peer.startswith(("slices ", "save ")):
        name, way = peer.split()
        rounds = (slices if name == "slices" else save)(way, **folders)
    elif folders:
        rounds = load(peer, **folders)
    else:
        rounds = pin(size) if peer == "pin" else copy(size, peer == "upload")
    next(rounds)
    return rounds


def serve():
    sides = {}
    for line in sys.stdin:
        verb, side = json.loads(line)
        key, reply = side["peer"], {"seconds": 0}
        try:
            if verb == "close":
                if sides.pop(key, None):
                    empty_caches()
            elif verb == "prepare" or key not in sides:  # Another peer may have crashed Python.
                sides[key] = start(**side)
            if verb == "run":
                reply = {"seconds": next(sides[key])}
        except ModuleNotFoundError as error:
            reply = {"missing": error.name or str(error)}
        except Exception as error:  # noqa: BLE001 (any failure of a peer is its row's result)
            reply = {"failed": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=REPLIES)


serve()

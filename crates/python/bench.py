"""Times the package beside its peers on a GPU, each round of each side in a process of its own.

    python crates/python/bench.py /on/a/disk [--rounds 3] [--only load]

The folder gets a Llama of 7 GB, which stays there for the next run. It needs PyTorch, transformers
with accelerate, InstantTensor and safetensors 0.9. A side that fails is named and left out.

A process first does its imports and has PyTorch start CUDA. The clock then runs from the call until
the device is idle, for a first call and for a second one after the caches were emptied. Processes
start together, and wait for their turn. The driver's cache has Gangway's own kernels by then. A
machine's very first load also compiles those.
"""

import argparse
import functools
import gc
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

GPU = "cuda:0"
# Gangway's side is first in each row, and the row's target is against the best of the others.
ROWS = {
    "load": (
        1.15,
        ["gangway", "prefetch 4", "prefetch 8", "instant MMAP", "instant URING_BUFFERED"],
    ),
    "from_pretrained": (3, ["gangway", "transformers"]),
    "sync": (5, ["gangway", "to"]),
}


def files_of(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*.safetensors")))


def checksums(tensors: Mapping[str, Any]) -> dict[str, int]:
    import torch

    def checksum(tensor: Any) -> int:
        words = tensor.detach().flatten().clone().view(torch.int64)
        return (words * torch.arange(1, 2 * len(words), 2, device=GPU)).sum().item()

    return {name: checksum(tensor) for name, tensor in tensors.items()}


def make_checkpoint(folder: Path) -> None:
    import gangway
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    shape = {"intermediate_size": 14336, "num_hidden_layers": 16, "num_key_value_heads": 8}
    with torch.device(GPU):
        config = LlamaConfig(hidden_size=4096, vocab_size=1024, **shape)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    gangway.save(model.state_dict(), folder, shard_size=1_800_000_000)
    model.config.save_pretrained(folder)
    (folder / "checksums.json").write_text(json.dumps(checksums(model.state_dict())))


def loader(side: str, folder: Path) -> Callable[[], Any]:
    name, _, setting = side.partition(" ")
    if name == "gangway":
        import gangway

        return lambda: gangway.load(folder, GPU)
    if name == "prefetch":
        from safetensors import safe_open

        def prefetch() -> Any:
            opened = [safe_open(it, "pt", device=GPU, backend="pread") for it in files_of(folder)]
            started = [file.prefetch(threads=int(setting)) for file in opened]
            return {name: tensor for file in started for name, tensor in file}

        return prefetch

    import instanttensor

    def instant() -> Any:
        backend = instanttensor.Backend[setting]
        with instanttensor.safe_open(files_of(folder), "pt", GPU, backend=backend) as opened:
            return dict(opened.tensors())

    return instant


def pretrained(side: str, folder: Path) -> Callable[[], Any]:
    import gangway.torch
    from transformers import LlamaForCausalLM, logging

    logging.disable_progress_bar()
    if side == "gangway":
        return lambda: gangway.torch.from_pretrained(LlamaForCausalLM, folder, device=GPU)
    return lambda: LlamaForCausalLM.from_pretrained(folder, device_map=GPU)


def on_the_host(folder: Path) -> Any:
    """The checkpoint's tensors in PyTorch's own pageable memory, as a module's parameters."""
    import torch
    from safetensors.torch import load_file

    model = torch.nn.Module()
    for file in files_of(folder):
        for name, tensor in load_file(file).items():
            model.register_parameter(name.replace(".", "/"), torch.nn.Parameter(tensor.clone()))
    return model


def watch_gangway(spent: Counter[str]) -> None:
    """Adds up the seconds that the calling thread spends in each step of a load."""
    from gangway._load import Load
    from gangway.torch import _sync
    from gangway.torch._memory import Torch

    def watch(owner: object, method: str, step: str) -> None:
        original = getattr(owner, method)

        @functools.wraps(original)
        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            try:
                return original(*arguments)
            finally:
                spent[step] += time.perf_counter() - start

        setattr(owner, method, timed)

    watch(Torch, "__init__", "opening the context")
    watch(Load, "open", "reading headers")
    watch(Load, "stream", "starting")
    watch(Torch, "allocate", "of which allocating, while loading")
    watch(Load, "__exit__", "ending")
    watch(_sync, "_copy", "all of copying")
    watch(_sync, "_commit", "swapping the copies in")


def run_side(row: str, side: str, folder: Path) -> None:
    """One process's work. It says when it is ready, and starts when it gets a line."""
    import torch

    # Libraries print, so the replies get standard output to themselves.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    spent = Counter[str]()
    if side == "gangway":
        import gangway.torch

        watch_gangway(spent)
    work = None if row == "sync" else {"load": loader}.get(row, pretrained)(side, folder)
    torch.zeros(1, device=GPU)
    print("ready", file=replies)
    input()

    calls = []
    for _ in range(1 if row == "sync" else 2):
        if row == "sync":
            move = gangway.torch.sync_parameters if side == "gangway" else torch.nn.Module.to
            work = functools.partial(move, on_the_host(folder), GPU)
        gc.collect()
        torch.cuda.empty_cache()
        spent.clear()
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = work()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        for thread in threading.enumerate():
            if thread.name == "gangway-free":
                thread.join()
                spent["until the host's memory is freed too"] = time.perf_counter() - start
        calls.append({"seconds": seconds, "steps": dict(spent)})

        tensors = result if row == "load" else result.state_dict()
        found = checksums({name.replace("/", "."): it for name, it in tensors.items()})
        if found != json.loads((folder / "checksums.json").read_text()):
            raise ValueError("the tensors differ from the checkpoint's")
        del result, tensors
    print(json.dumps(calls), file=replies)
    os._exit(0)


def measure(folder: Path, rows: list[str], rounds: int) -> dict[tuple[str, str], list[Any]]:
    """The calls of each round of each side."""

    def start(*arguments: str) -> subprocess.Popen[str]:
        command = [sys.executable, __file__, str(folder), "--side", *arguments]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    sides = [(row, side) for row in rows for side in ROWS[row][1]]
    maker = None if (folder / "checksums.json").exists() else start("make", "")
    processes = [(side, start(*side)) for side in sides * rounds]
    if maker and maker.wait() != 0:
        sys.exit("the checkpoint could not be made")
    for file in files_of(folder):
        subprocess.run(["cat", file], stdout=subprocess.DEVNULL, check=True)
    for _, process in processes:
        process.stdout.readline()

    results: dict[tuple[str, str], list[Any]] = {side: [] for side in sides}
    for side, process in processes:
        reply, _ = process.communicate("\n")
        print(*side, reply.strip() or "failed", file=sys.stderr, flush=True)
        results[side] += [json.loads(reply)] if reply else []
    return results


def report(results: dict[tuple[str, str], list[Any]], rows: list[str], size: int) -> None:
    def milliseconds(seconds: list[float]) -> str:
        low, middle, high = (1e3 * f(seconds) for f in (min, statistics.median, max))
        return f"{middle:.0f} ms ({low:.0f} to {high:.0f})"

    for row in rows:
        target, sides = ROWS[row]
        medians = {}
        print(f"\n{row}, {size / 1e9:.2f} GB")
        for side in sides:
            if not (rounds := results[row, side]):
                print(f"  {side}: failed")
                continue
            first, *again = ([it["seconds"] for it in call] for call in zip(*rounds, strict=True))
            medians[side] = statistics.median(first)
            later = "".join(f"; a second call {milliseconds(it)}" for it in again)
            print(f"  {side}: {milliseconds(first)}, {size / medians[side] / 1e9:.1f} GB/s{later}")
            for step in rounds[0][0]["steps"]:
                print(f"      {step}: {milliseconds([it[0]['steps'][step] for it in rounds])}")
        if (own := medians.pop("gangway", None)) and medians:
            print(f"  {min(medians.values()) / own:.2f}x the best peer; the target is {target}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.side:
        results = measure(options.folder, options.only, options.rounds)
        report(results, options.only, sum(map(os.path.getsize, files_of(options.folder))))
    elif options.side[0] == "make":
        make_checkpoint(options.folder)
    else:
        run_side(*options.side, options.folder)


if __name__ == "__main__":
    main()

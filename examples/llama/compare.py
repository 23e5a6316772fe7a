#!/usr/bin/env python3
"""Checks that `llama` picks the tokens that transformers does in float32, and times both.

For speed, transformers runs in bf16 with a static cache, and replays each step as one CUDA graph.

Usage:
    compare.py target/release/llama MODEL_DIR --device sim opencl --prompt "Once upon a time"
    compare.py target/release/llama NEW_DIR --random --device cuda --speed 256
"""

import argparse
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import transformers

MODES = {"graphed": [], "eager": ["--eager"]}


def write_random_model(folder: Path) -> None:
    """Writes a model of SmolLM2-135M's shape, stored as that is."""
    folder.mkdir(parents=True)
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        rms_norm_eps=1e-5,
        rope_theta=100000.0,
        tie_word_embeddings=True,
        initializer_range=1 / 24,
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)


@torch.no_grad()
def expected_tokens(model: torch.nn.Module, prompt: list[int], count: int) -> list[int]:
    """Decodes greedily in the plainest way."""
    made, cache, ids = [], None, torch.tensor([prompt], device=model.device)
    while len(made) < count:
        output = model(ids, past_key_values=cache, use_cache=True)
        ids, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
        made.append(ids.item())
    return made


class StaticDecoder:
    """transformers with all of a step's state at fixed addresses, so that a graph can replay it."""

    def __init__(self, model: torch.nn.Module, capacity: int) -> None:
        # PyTorch's attention would otherwise pad the mask in every layer.
        capacity += -capacity % 16
        self.model = model
        self.cache = transformers.StaticCache(config=model.config, max_cache_len=capacity)
        self.positions = torch.arange(capacity, device=model.device).view(1, 1, 1, -1)
        self.token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
        self.position = torch.zeros_like(self.token)
        self.step = self.eager_step

    @torch.no_grad()
    def eager_step(self) -> None:
        # A mask of booleans would be converted in every layer.
        mask = torch.where(self.positions <= self.position, 0.0, -torch.inf).to(self.model.dtype)
        output = self.model(
            self.token, position_ids=self.position, attention_mask=mask, past_key_values=self.cache
        )
        self.token.copy_(output.logits.argmax(-1))
        self.position += 1

    def capture(self) -> None:
        """Makes each later step one replay. The cache is allocated by then, by a first `decode`."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.eager_step()
        self.step = graph.replay

    def download(self) -> Callable[[], int]:
        """Starts to copy the token to the host, and gives a function that waits for it."""
        if not self.token.is_cuda:
            return self.token.clone().item
        copy, done = self.token.to("cpu", non_blocking=True), torch.cuda.Event()
        done.record()

        def wait() -> int:
            done.synchronize()
            return copy.item()

        return wait

    def decode(self, prompt: list[int], count: int) -> tuple[list[int], float]:
        """Gives the greedy tokens, and the tokens a second after the first.

        As in `llama`, the host reads each token, and queues the next step before it waits.
        """
        self.cache.reset()
        self.position.zero_()
        for token in prompt:
            self.token.fill_(token)
            self.step()
        made = []
        while len(made) < count:
            wait = self.download()
            if len(made) + 1 < count:
                self.step()
            made.append(wait())
            if len(made) == 1:
                start = time.perf_counter()
        return made, (count - 1) / (time.perf_counter() - start)


def run_llama(
    args: argparse.Namespace, device: str, prompt: list[int], count: int, flags: list[str]
) -> tuple[list[int], float | None, str]:
    """Gives the same as `StaticDecoder.decode`, and the line that names the device."""
    command = [args.llama, args.model, "--device", device, "--tokens", str(count), *flags]
    command += ["--ids", ",".join(map(str, prompt))]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    speed = re.search(r"([\d.]+) tokens a second", output)
    loaded, *_, ids = output.splitlines()
    return [int(id) for id in ids.split(",")], speed and float(speed[1]), loaded


def compare_speeds(args: argparse.Namespace, prompt: list[int], gpu: bool) -> None:
    """Prints each side's median rate for the same prompt and the same number of tokens."""

    def report(name: str, run: Callable[[list[int], int], tuple]) -> float:
        speeds = [run(prompt, args.speed)[1] for _ in range(args.runs)]
        median, spread = statistics.median(speeds), f"{min(speeds):.1f} to {max(speeds):.1f}"
        print(f"{name}: {median:.1f} tokens a second ({spread})", flush=True)
        return median

    ours = {}
    for device in args.device:
        for mode in args.mode:
            name = f"{device} {mode}"
            ours[name] = report(name, partial(run_llama, args, device, flags=MODES[mode]))

    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16)
    peer = StaticDecoder(model.to("cuda" if gpu else "cpu"), len(prompt) + args.speed - 1)
    eager, _ = peer.decode(prompt, min(args.speed, 8))
    if gpu:
        peer.capture()
    # A graph that did not advance its cache would be timed on another job.
    again, _ = peer.decode(prompt, len(eager))
    if again != eager:
        sys.exit(f"transformers gave {eager} at first, and {again} when it was run again")
    how = "one CUDA graph" if gpu else "on the CPU with no graph"
    theirs = report(f"transformers bf16, static cache, {how}", peer.decode)
    for name, speed in ours.items():
        print(f"{name} is {speed / theirs:.2f}x transformers")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("llama", type=Path, help="the program")
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("--random", action="store_true", help="first write a random model there")
    parser.add_argument("--device", nargs="+", default=["auto"], help="Gangway's devices")
    parser.add_argument("--mode", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--prompt", help="a text, in place of the ids 1 to 8")
    parser.add_argument("--tokens", type=int, default=32, help="how many tokens to compare")
    parser.add_argument("--speed", type=int, metavar="N", help="also time N tokens")
    parser.add_argument("--runs", type=int, default=3, help="how often to time them")
    args = parser.parse_args()
    if args.tokens < 1 or args.runs < 1 or (args.speed is not None and args.speed < 2):
        parser.error("--tokens and --runs must be at least 1, and --speed at least 2")
    args.llama = args.llama.resolve()

    transformers.logging.disable_progress_bar()
    if args.random:
        write_random_model(args.model)
    prompt = list(range(1, 9))
    if args.prompt:
        prompt = transformers.AutoTokenizer.from_pretrained(args.model)(args.prompt).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    gpu = torch.cuda.is_available()
    expected = expected_tokens(model.to("cuda" if gpu else "cpu"), prompt, args.tokens)
    print(f"transformers {transformers.__version__} on {model.device}: {expected}", flush=True)

    differs = False
    for device in args.device:
        for mode in args.mode:
            made, _, loaded = run_llama(args, device, prompt, args.tokens, MODES[mode])
            differs |= made != expected
            verdict = f"all {len(made)} equal" if made == expected else f"DIFFERENT: {made}"
            print(f"{device} {mode}: {verdict} ({loaded})", flush=True)

    if args.speed:
        compare_speeds(args, prompt, gpu)
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())

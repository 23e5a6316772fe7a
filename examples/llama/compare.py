#!/usr/bin/env python3
"""Checks that `llama` picks the tokens that transformers does in float32, and times both.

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
from functools import partial
from pathlib import Path

import torch
import transformers

MODES = {"graphed": [], "serial": ["--serial"], "eager": ["--eager"]}


def write_random_model(folder):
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


@torch.inference_mode()
def decode(model, prompt, count):
    """Gives the greedy tokens, and the tokens a second after the first, as `llama` counts them."""
    made, cache, ids = [], None, torch.tensor([prompt], device=model.device)
    while len(made) < count:
        output = model(ids, past_key_values=cache, use_cache=True)
        ids, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
        made.append(ids.item())
        if len(made) == 1:
            start = time.perf_counter()
    return made, (count - 1) / (time.perf_counter() - start)


def run_llama(args, device, prompt, count, flags):
    """Gives the same as `decode`, and the line that names the device."""
    command = [args.llama, args.model, "--device", device, "--tokens", str(count), *flags]
    command += ["--ids", ",".join(map(str, prompt))]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    speed = re.search(r"([\d.]+) tokens a second", output)
    loaded, *_, ids = output.splitlines()
    return [int(id) for id in ids.split(",")], speed and float(speed[1]), loaded


def main():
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
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    expected, _ = decode(model, prompt, args.tokens)
    print(f"transformers {transformers.__version__} on {model.device}: {expected}", flush=True)

    differs = False
    for device in args.device:
        for mode in args.mode:
            made, _, loaded = run_llama(args, device, prompt, args.tokens, MODES[mode])
            differs |= made != expected
            verdict = f"all {len(made)} equal" if made == expected else f"DIFFERENT: {made}"
            print(f"{device} {mode}: {verdict} ({loaded})", flush=True)

    def report(name, run):
        speeds = [run(prompt, args.speed)[1] for _ in range(args.runs)]
        spread = f"{min(speeds):.1f} to {max(speeds):.1f}"
        print(f"{name}: {statistics.median(speeds):.1f} tokens a second ({spread})", flush=True)

    if args.speed:
        for device in args.device:
            for mode in args.mode:
                report(f"{device} {mode}", partial(run_llama, args, device, flags=MODES[mode]))
        report("transformers float32", partial(decode, model))
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())

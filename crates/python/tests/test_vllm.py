"""The plug-in in the real vLLM, which CI does not install. On a CPU, set `VLLM_TARGET_DEVICE=cpu`."""

import importlib.util
import os
from unittest import mock

import pytest
from conftest import assert_same
from test_ranks import processes

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="vLLM is missing")

SHAPE = {"vocab_size": 128, "hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2}


def configure(*arguments):
    from vllm.engine.arg_utils import EngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    common = ["--skip-tokenizer-init", "--enforce-eager", "--max-model-len", "64"]
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    parsed = parser.parse_args([*common, *map(str, arguments)])
    # On a CPU vLLM insists on a special Triton for its kernels, none of which runs here.
    with mock.patch("vllm.triton_utils.HAS_TRITON", True):
        return EngineArgs.from_cli_args(parsed).create_engine_config()


def load_both_ways(rank, count, folder, settings):
    """Has vLLM build its model and load it, by its own loader and then by Gangway's."""
    import torch
    from vllm import distributed
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.utils.torch_utils import set_default_torch_dtype

    os.environ["VLLM_HOST_IP"] = "127.0.0.1"
    states = []
    for format_ in [["auto"], ["gangway", "--model-loader-extra-config", settings]]:
        config = configure("--model", folder, "-tp", count, "--load-format", *format_)
        with set_current_vllm_config(config), set_default_torch_dtype(config.model_config.dtype):
            if not states:
                distributed.init_distributed_environment(count, rank, "env://", rank, "gloo")
                distributed.initialize_model_parallel(count)
            loader = get_model_loader(config.load_config)
            model = loader.create_model(config, config.model_config)
            for parameter in model.parameters():
                parameter.data.fill_(torch.nan)
            loader.load_weights(model, config.model_config)
            states.append(dict(model.named_parameters()))
    assert_same(*states)
    assert not any(it.isnan().any() for it in states[1].values())
    return type(loader).__name__


@pytest.mark.parametrize(
    ("count", "settings"), [(1, '{"device_budget": 40000}'), (2, '{"share": true, "timeout": 60}')]
)
def test_vllms_model_gets_the_weights_that_its_own_loader_gives(tmp_path, count, settings):
    from transformers import LlamaConfig, LlamaForCausalLM

    model = LlamaForCausalLM(LlamaConfig(**SHAPE, **HEADS)).bfloat16()
    model.save_pretrained(tmp_path / "model", max_shard_size=100_000)
    with processes(count, "gloo", tmp_path) as run:
        loaders = run(load_both_ways, count, tmp_path / "model", settings)
    assert loaders == ["GangwayModelLoader"] * count

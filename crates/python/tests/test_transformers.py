"""`gangway.torch.from_pretrained`, beside transformers' own."""

import json
import os
import shutil
from functools import partial

import gangway.torch
import pytest
import torch
import transformers as hf
from conftest import assert_same

SMALL = {"vocab_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16}
DECODER = SMALL | {"intermediate_size": 24, "num_key_value_heads": 2}


def assert_loads_alike(cls, path, device, **keywords):
    placement = {"device_map": device} if device.type == "cuda" else {}
    torch.manual_seed(0)
    expected = cls.from_pretrained(path, **placement, **keywords)
    torch.manual_seed(0)
    model = gangway.torch.from_pretrained(cls, path, device=device, **keywords)

    assert (type(model), model.training) == (type(expected), False)
    assert model.config.to_dict() == expected.config.to_dict()
    assert model.name_or_path == str(expected.name_or_path)
    if model.can_generate():
        assert model.generation_config == expected.generation_config
    # These list a tied weight once.
    assert_same(dict(model.named_parameters()), dict(expected.named_parameters()))
    assert_same(dict(model.named_buffers()), dict(expected.named_buffers()))
    assert {it.device for it in (*model.parameters(), *model.buffers())} == {device}
    tokens = torch.arange(1, 9, device=device)[None]
    inputs = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    assert torch.equal(model(tokens, **inputs)[0], expected(tokens, **inputs)[0])
    return model


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER, tie_word_embeddings=True)).bfloat16()
    model.generation_config.update(do_sample=True, temperature=0.5)
    folder = tmp_path_factory.mktemp("llama")
    model.save_pretrained(folder, max_shard_size=4000)
    return folder


@pytest.mark.parametrize(
    ("cls", "keywords"),
    [
        (hf.AutoModelForCausalLM, {}),
        (hf.AutoModelForCausalLM, {"dtype": "float32", "rms_norm_eps": 0.1}),
        (hf.LlamaForCausalLM, {"dtype": torch.float16, "attn_implementation": "eager"}),
        (hf.LlamaForCausalLM, {"dtype": "auto", "use_cache": False}),
        (hf.AutoModel, {}),
    ],
)
def test_a_sharded_model_with_tied_weights(llama, device, cls, keywords):
    model = assert_loads_alike(cls, llama, device, **keywords)
    assert model.config._attn_implementation == keywords.get("attn_implementation", "sdpa")


def test_experts_that_transformers_joins_as_they_load(tmp_path, device):
    hf.MixtralForCausalLM(hf.MixtralConfig(**DECODER, num_local_experts=12)).save_pretrained(
        tmp_path
    )
    stored = gangway.load(tmp_path, "cpu")
    model = assert_loads_alike(hf.AutoModelForCausalLM, tmp_path, device)
    assert len(model.state_dict()) < len(stored)


def test_old_names_in_a_pytorch_file_with_no_type_in_the_config(tmp_path, device):
    model = hf.BertForMaskedLM(hf.BertConfig(**SMALL, intermediate_size=24)).half()
    torch.nn.init.normal_(model.bert.embeddings.LayerNorm.weight)
    model.config.save_pretrained(tmp_path)
    old = {
        k.replace("LayerNorm.weight", "LayerNorm.gamma"): v for k, v in model.state_dict().items()
    }
    torch.save(old, tmp_path / "pytorch_model.bin")
    assert assert_loads_alike(hf.BertForMaskedLM, tmp_path, device).dtype == torch.float16


def test_weights_that_stay_in_f32_are_not_rounded_on_the_way(tmp_path, device):
    config = hf.T5Config(vocab_size=64, d_model=16, d_ff=24, d_kv=8, num_layers=1, num_heads=2)
    hf.T5ForConditionalGeneration(config).save_pretrained(tmp_path)
    (tmp_path / "generation_config.json").unlink()
    model = assert_loads_alike(hf.AutoModelForSeq2SeqLM, tmp_path, device, dtype=torch.float16)
    assert {it.dtype for it in model.parameters()} == {torch.float16, torch.float32}


def test_a_new_head_is_reported_and_placed(llama, device):
    model, info = gangway.torch.from_pretrained(
        hf.AutoModelForSequenceClassification,
        llama,
        device=device,
        num_labels=3,
        output_loading_info=True,
    )
    assert set(info["missing_keys"]) == {"score.weight"}
    assert (model.score.weight.shape, model.score.weight.device) == ((3, 16), device)


def test_a_model_whose_code_is_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(hf.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    auto_map = {"AutoModelForCausalLM": "own.OwnModel"}
    hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER, auto_map=auto_map)).save_pretrained(tmp_path)
    code = "from transformers import LlamaForCausalLM\nclass OwnModel(LlamaForCausalLM): pass"
    (tmp_path / "own.py").write_text(code)
    for trust, name in [(False, "LlamaForCausalLM"), (True, "OwnModel")]:
        model = gangway.torch.from_pretrained(
            hf.AutoModelForCausalLM, tmp_path, device="cpu", trust_remote_code=trust
        )
        assert type(model).__name__ == name


def test_a_models_folder_in_the_hugging_face_cache(llama, tmp_path):
    folder = tmp_path / "models--owner--llama"
    shutil.copytree(llama, folder / "blobs")
    (folder / "snapshots/0123").mkdir(parents=True)
    for blob in (folder / "blobs").iterdir():
        (folder / "snapshots/0123" / blob.name).symlink_to(f"../../blobs/{blob.name}")
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text("0123")
    model = gangway.torch.from_pretrained(hf.AutoModelForCausalLM, folder, device="cpu")
    assert model.generation_config.temperature == 0.5
    with pytest.raises(gangway.UnsupportedError, match="revision"):
        gangway.torch.from_pretrained(hf.AutoModel, folder, device="cpu", revision="older")


def test_a_config_of_the_callers(llama):
    config = hf.AutoConfig.from_pretrained(llama, num_hidden_layers=1)
    assert_loads_alike(hf.AutoModelForCausalLM, llama, torch.device("cpu"), config=config)


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"device_map": "auto"}, NotImplementedError),
        ({"tp_size": 2}, NotImplementedError),
        ({"subfolder": "none"}, FileNotFoundError),
        ({"progress": lambda *_: 1 / 0}, ZeroDivisionError),
        ({"hidden_size": 32}, RuntimeError),
    ],
)
def test_failures_keep_their_type(llama, device, keywords, error):
    with pytest.raises(error):
        gangway.torch.from_pretrained(hf.AutoModelForCausalLM, llama, device=device, **keywords)


def test_smollm2_has_transformers_own_logits(device):
    folder = os.environ.get("GANGWAY_SMOLLM2")
    if not folder:
        pytest.skip("GANGWAY_SMOLLM2 does not name a folder with SmolLM2-135M-Instruct")
    model = assert_loads_alike(hf.AutoModelForCausalLM, folder, device)
    assert model.lm_head.weight is model.model.embed_tokens.weight


@pytest.fixture
def two_sets_of_weights(tmp_path):
    """A model's folder, and other weights for that model."""
    config = hf.LlamaConfig(**DECODER)
    hf.LlamaForCausalLM(config).save_pretrained(tmp_path)
    return tmp_path, hf.LlamaForCausalLM(config)


def test_the_file_that_the_config_names_is_loaded(two_sets_of_weights, device):
    folder, other = two_sets_of_weights
    gangway.save(other.state_dict(), folder / "other.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["transformers_weights"] = "other.safetensors"
    (folder / "config.json").write_text(json.dumps(config))
    model = assert_loads_alike(hf.AutoModelForCausalLM, folder, device)
    assert_same(model.state_dict(), other.state_dict())


def test_the_config_cannot_name_a_file_outside_its_folder(two_sets_of_weights):
    folder, other = two_sets_of_weights
    other.save_pretrained(folder / "inner")
    other.config.transformers_weights = "../model.safetensors"
    with pytest.raises(gangway.CheckpointError, match="outside"):
        gangway.torch.from_pretrained(
            type(other), folder / "inner", device="cpu", config=other.config
        )


def test_a_config_class_can_name_more_files(two_sets_of_weights, monkeypatch):
    folder, other = two_sets_of_weights
    monkeypatch.setattr(hf.LlamaConfig, "extra_files", ("head.safetensors", "none"), raising=False)
    state = other.state_dict()
    gangway.save({"lm_head.weight": state.pop("lm_head.weight")}, folder / "head.safetensors")
    gangway.save(state, folder / "model.safetensors")
    model = gangway.torch.from_pretrained(hf.AutoModelForCausalLM, folder, device="cpu")
    assert_same(model.state_dict(), other.state_dict())


def test_a_format_that_was_ruled_out_is_not_loaded(two_sets_of_weights):
    folder, other = two_sets_of_weights
    torch.save(other.state_dict(), folder / "pytorch_model.bin")
    load = partial(gangway.torch.from_pretrained, hf.AutoModelForCausalLM, device="cpu")
    with pytest.raises(gangway.UnsupportedError, match="use_safetensors=False"):
        load(folder, use_safetensors=False)
    model = load(folder / "pytorch_model.bin", use_safetensors=False)
    assert_same(model.state_dict(), other.state_dict())
    (folder / "model.safetensors").unlink()
    with pytest.raises(gangway.UnsupportedError, match="use_safetensors=True"):
        load(folder, use_safetensors=True)


def test_an_adapter_is_not_left_out_in_silence(two_sets_of_weights):
    folder, _ = two_sets_of_weights
    (folder / "adapter_config.json").write_text("{}")
    load = partial(gangway.torch.from_pretrained, hf.AutoModelForCausalLM, device="cpu")
    with pytest.raises(gangway.UnsupportedError, match="adapter"):
        load(folder)
    assert isinstance(load(folder / "model.safetensors"), hf.LlamaForCausalLM)


def test_shards_in_a_subfolder_of_the_index(llama, tmp_path):
    shutil.copytree(llama, tmp_path, dirs_exist_ok=True)
    (tmp_path / "shards").mkdir()
    for shard in list(tmp_path.glob("*.safetensors")):
        shard.rename(tmp_path / "shards" / shard.name)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(index.read_text().replace('"model-0', '"shards/model-0'))
    assert_loads_alike(hf.AutoModelForCausalLM, tmp_path, torch.device("cpu"))

"""`gangway.torch.from_pretrained`, beside transformers' own."""

import os
import shutil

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
    shutil.copytree(llama, folder / "snapshots/0123")
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text("0123")
    model = gangway.torch.from_pretrained(hf.AutoModelForCausalLM, folder, device="cpu")
    assert model.generation_config.temperature == 0.5


def test_a_config_of_the_callers(llama):
    config = hf.AutoConfig.from_pretrained(llama, num_hidden_layers=1)
    assert_loads_alike(hf.AutoModelForCausalLM, llama, torch.device("cpu"), config=config)


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"device_map": "auto"}, NotImplementedError),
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

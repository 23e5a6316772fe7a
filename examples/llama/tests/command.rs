//! What the program prints and refuses, and what the decoder asks of the device.

mod support;

use gangway::sim::{Options, Simulator};
use gangway::{Context, DType, ErrorKind, Result};
use gangway_llama::{Decoder, Mode, Model, Token};
use rstest::rstest;
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;
use support::{Format, Tiny};
use tempfile::TempDir;

/// The standard output of a run that succeeds, or the standard error of one that fails.
fn llama(model: impl AsRef<Path>, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_llama"));
    command.arg(model.as_ref()).args(["--device", "sim"]).args(arguments.split_whitespace());
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    assert!(matches!(output.status.code(), Some(0..=2)), "{}", text(output.stderr));
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn assert_refused(tiny: &Tiny, arguments: &str, cause: &str) {
    let error = llama(tiny.save(), arguments).unwrap_err();
    assert!(error.contains(cause), "{error}");
}

/// Saves a model with a tokenizer that spells token 7 as `w7`.
fn with_tokenizer(tiny: &Tiny) -> TempDir {
    let words: Value = (0..37).map(|id| (format!("w{id}"), id)).collect();
    let model = json!({"type": "WordLevel", "vocab": words, "unk_token": "w0"});
    let tokenizer = json!({"model": model, "pre_tokenizer": {"type": "Whitespace"}});
    let folder = tiny.save();
    std::fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    folder
}

#[rstest]
fn the_last_line_has_the_new_ids(#[values("", "--eager")] mode: &str) {
    let mut tiny = Tiny::small();
    let ids = tiny.continuation(&[1, 2, 3], 8);
    tiny.config["eos_token_id"] = json!(ids[0]);
    let output = llama(tiny.save(), &format!("--ids 1,2,3 --tokens 8 {mode}")).unwrap();
    let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
    assert_eq!(output.lines().last(), Some(&*ids.join(",")));
    assert!(output.contains("loaded in") && output.contains("a second over 7 steps"), "{output}");
}

#[rstest]
fn a_text_ends_where_the_model_says(#[values("config.json", "generation_config.json")] file: &str) {
    let mut tiny = Tiny::small();
    let ids = tiny.continuation(&[5], 8);
    let first_line = |folder: &TempDir| {
        llama(folder, "--prompt w5 --tokens 8").unwrap().lines().next().unwrap().to_owned()
    };
    let spell = |ids: &[u32]| ids.iter().fold("w5".to_owned(), |text, id| format!("{text} w{id}"));
    let folder = with_tokenizer(&tiny);
    assert_eq!(first_line(&folder), spell(&ids));

    let end = ids.iter().position(|&id| id == ids[3]).unwrap();
    tiny.config["eos_token_id"] = json!([99, ids[end]]);
    std::fs::write(folder.path().join(file), tiny.config.to_string()).unwrap();
    assert_eq!(first_line(&folder), spell(&ids[..=end]));
}

#[test]
fn a_gguf_file_names_its_end_token_and_finds_a_tokenizer_beside_it() {
    let mut tiny = Tiny { format: Format::Gguf, ..Tiny::small() };
    let end = tiny.continuation(&[5], 1)[0];
    tiny.config["gguf"] = json!({"tokenizer.ggml.eos_token_id": end});
    let folder = with_tokenizer(&tiny);
    let output = llama(folder.path().join("model.gguf"), "--prompt w5").unwrap();
    assert_eq!(output.lines().next(), Some(&*format!("w5 w{end}")));
}

#[test]
fn an_empty_prompt_is_refused() {
    let error = llama(with_tokenizer(&Tiny::small()), "--prompt=").unwrap_err();
    assert!(error.contains("no tokens"), "{error}");
}

#[rstest]
#[case("--ids 1,37", "token 37 is not in a vocabulary of 37")]
#[case(
    "--ids 1,2 --tokens 2048",
    "a length of 2049 is not from 1 to the model's longest, which is 2048"
)]
#[case("--ids 1 --tokens 0", "--tokens")]
#[case("--ids 1,,2", "--ids")]
#[case("--ids 1 --prompt a", "cannot be used with")]
#[case("", "required")]
#[case("--prompt a", "tokenizer.json")]
fn bad_arguments_are_refused(#[case] arguments: &str, #[case] cause: &str) {
    assert_refused(&Tiny::small(), arguments, cause);
}

#[rstest]
#[case("model_type", json!("gpt2"), "`model_type` is \"gpt2\"")]
#[case("hidden_act", json!("gelu"), "`hidden_act`")]
#[case("attention_bias", json!(true), "`attention_bias`")]
#[case("fuse_attention_qkv", json!(true), "`fuse_attention_qkv`")]
#[case("mlp_bias", json!(true), "`mlp_bias`")]
#[case("quantization_config", json!({"bits": 4}), "`quantization_config`")]
#[case("rope_scaling", json!({"type": "yarn"}), "`rope_type` is \"yarn\"")]
#[case("rope_parameters", json!({"rope_type": "llama3"}), "`factor`")]
#[case("rms_norm_eps", json!(-1), "`rms_norm_eps`")]
#[case("hidden_size", json!(20), "`hidden_size` is 20")]
#[case("head_dim", json!(264), "`head_dim` is 264")]
#[case("num_attention_heads", json!(0), "`num_attention_heads`")]
#[case("num_key_value_heads", json!(3), "`num_key_value_heads` is 3")]
#[case("vocab_size", Value::Null, "`vocab_size`")]
#[case("vocab_size", json!(38), "`model.embed_tokens.weight` is [37, 16], not [38, 16]")]
#[case("num_hidden_layers", json!(u32::MAX), "model.layers.2.input_layernorm.weight")]
fn a_bad_configuration_is_refused(#[case] key: &str, #[case] value: Value, #[case] cause: &str) {
    let mut tiny = Tiny::small();
    tiny.config[key] = value;
    assert_refused(&tiny, "--ids 1", cause);
}

#[rstest]
#[case("general.architecture", json!("qwen2"), "`general.architecture` is \"qwen2\"")]
#[case("llama.expert_count", json!(8), "`llama.expert_count` is 8")]
#[case("llama.rope.scaling.type", json!("yarn"), "`llama.rope.scaling.type` is \"yarn\"")]
#[case("llama.rope.dimension_count", json!(12), "`llama.rope.dimension_count` is 12")]
#[case("llama.attention.head_count_kv", json!(3), "`llama.attention.head_count_kv` is 3")]
#[case("llama.block_count", Value::Null, "`llama.block_count`")]
#[case("llama.block_count", json!(3), "blk.2.attn_norm.weight")]
#[case("llama.feed_forward_length", json!(32), "`blk.0.ffn_gate.weight` is [24, 16], not [32, 16]")]
fn bad_gguf_metadata_is_refused(#[case] key: &str, #[case] value: Value, #[case] cause: &str) {
    let mut tiny = Tiny { format: Format::Gguf, ..Tiny::small() };
    tiny.config["gguf"][key] = value;
    assert_refused(&tiny, "--ids 1", cause);
}

#[test]
fn a_quantised_gguf_file_is_refused() {
    let mut tiny = Tiny { format: Format::QuantisedGguf, ..Tiny::small() };
    tiny.weights.insert("lm_head.weight".into(), (vec![37, 32], vec![0.0; 37 * 32]));
    assert_refused(&tiny, "--ids 1", "\"output.weight\" is quantised as Q8_0");
}

#[test]
fn a_bias_that_no_configuration_mentions_is_refused() {
    let mut tiny = Tiny::small();
    tiny.weights.insert("lm_head.bias".into(), (vec![37], vec![0.0; 37]));
    assert_refused(&tiny, "--ids 1", "the bias \"lm_head.bias\"");
}

#[rstest]
fn every_format_gives_the_same_logits(
    #[values(Format::Safetensors, Format::PyTorch, Format::Gguf, Format::Paddle)] format: Format,
    #[values(DType::F32, DType::F16, DType::BF16)] dtype: DType,
    #[values(false, true)] tied: bool,
) -> Result<()> {
    let mut tiny = Tiny { format, dtype, ..Tiny::small() };
    if tied {
        tiny.config["tie_word_embeddings"] = json!(true);
        tiny.weights.remove("lm_head.weight");
    }
    tiny.check(&gangway::open("sim")?)
}

#[test]
fn weights_of_another_type_are_refused() {
    let mut tiny = Tiny::small();
    tiny.dtype = DType::F64;
    assert_refused(&tiny, "--ids 1", "F64 weights");
}

#[test]
fn a_sequence_is_one_capture_and_stops_at_its_capacity() -> Result<()> {
    let ctx = gangway::open("sim")?;
    let model = Model::load(Tiny::small().save().path(), &ctx)?;
    let mut decoder = Decoder::new(&model, 5, Mode::Graphed)?;
    (0..5).try_for_each(|id| decoder.feed(Token(id)).map(drop))?;
    assert_eq!(decoder.feed(Token(0)).unwrap_err().kind(), ErrorKind::OutOfRange);
    let graphs = ctx.stats().graphs;
    assert_eq!((graphs.captures, graphs.replays), (1, 5));
    Ok(())
}

#[rstest]
fn the_cache_takes_memory_as_the_sequence_grows(
    #[values(Mode::Graphed, Mode::Eager)] mode: Mode,
) -> Result<()> {
    let (ctx, mut tiny) = (gangway::open("sim")?, Tiny::small());
    tiny.config["max_position_embeddings"] = json!(1 << 20);
    let model = Model::load(tiny.save().path(), &ctx)?;
    let live = || ctx.stats().device.live.get();
    // The two layers' whole caches would take 768 MiB.
    let mut decoder = Decoder::new(&model, 1 << 20, mode)?;
    let before = live();
    assert!(before < 1 << 26, "{before}");
    let made = decoder.generate(&[Token(1)], 3)?.map(|token| Ok(token?.0));
    assert_eq!(made.collect::<Result<Vec<_>>>()?, tiny.continuation(&[1], 3));
    assert_eq!((live() - before) / ctx.info().limits.page_size.get(), 2);
    Ok(())
}

#[test]
fn a_step_is_queued_before_the_last_one_has_run() -> Result<()> {
    let (sim, tiny) = (Simulator::new(Options::new())?, Tiny::small());
    let ctx = Context::new(sim.backend())?;
    let model = Model::load(tiny.save().path(), &ctx)?;
    let mut decoder = Decoder::new(&model, 5, Mode::Graphed)?;
    let replays = || ctx.stats().graphs.replays;

    let hold = sim.hold(decoder.stream().handle())?;
    let generation = decoder.generate(&[Token(1), Token(2)], 4)?;
    assert_eq!(replays(), 3);
    drop(hold);
    let seen = generation.map(|token| Ok((token?.0, replays()))).collect::<Result<Vec<_>>>()?;
    // No step follows the last token, for which the sequence has no room.
    assert_eq!(seen, Vec::from_iter(tiny.continuation(&[1, 2], 4).into_iter().zip([3, 4, 5, 5])));
    Ok(())
}

#[test]
fn stopping_early_takes_back_the_step_that_ran_ahead() -> Result<()> {
    let (ctx, tiny) = (gangway::open("sim")?, Tiny::small());
    let model = Model::load(tiny.save().path(), &ctx)?;
    let mut decoder = Decoder::new(&model, 6, Mode::Graphed)?;
    assert_eq!(decoder.generate(&[Token(1)], 7).unwrap_err().kind(), ErrorKind::OutOfRange);
    let taken = decoder.generate(&[Token(1)], 6)?.take(2).collect::<Result<Vec<_>>>()?;
    assert!(decoder.logits().is_none());
    let rest = decoder.generate(&[Token(9)], 4)?.map(|token| Ok(token?.0));
    assert_eq!(rest.collect::<Result<Vec<_>>>()?, tiny.continuation(&[1, taken[0].0, 9], 4));
    Ok(())
}

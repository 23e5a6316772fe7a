//! Requires all-MiniLM-L6-v2 to give the same embeddings from Gangway's builder as from candle's.
//!
//! Its argument is the model's folder, with `config.json`, `tokenizer.json` and `model.safetensors`.

use candle_core::{Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config, DTYPE};
use std::path::PathBuf;
use std::{env, fs};
use tokenizers::Tokenizer;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The first two mean the same.
const SENTENCES: [&str; 3] =
    ["The ship is leaving the harbour.", "A boat sails out of port.", "Interest rates rose again."];

fn main() -> Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or("usage: minilm FOLDER")?);
    let config: Config = serde_json::from_slice(&fs::read(folder.join("config.json"))?)?;
    let mut tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))?;
    tokenizer.with_padding(None);

    let ours = gangway_candle::load(&folder, DTYPE, &Device::Cpu)?;
    let files = [folder.join("model.safetensors")];
    // SAFETY: nothing changes the file while this runs.
    let theirs = unsafe { VarBuilder::from_mmaped_safetensors(&files, DTYPE, &Device::Cpu) }?;
    let (ours, theirs) = (BertModel::load(ours, &config)?, BertModel::load(theirs, &config)?);

    let mut embeddings = Vec::new();
    for sentence in SENTENCES {
        let tokens = tokenizer.encode(sentence, true)?;
        let embedding = embed(&ours, tokens.get_ids())?;
        if embedding != embed(&theirs, tokens.get_ids())? {
            return Err(format!("the embeddings of {sentence:?} differ").into());
        }
        embeddings.push(embedding);
    }
    let cosine = |other: &[f32]| embeddings[0].iter().zip(other).map(|(a, b)| a * b).sum::<f32>();
    let (alike, unlike) = (cosine(&embeddings[1]), cosine(&embeddings[2]));
    println!(
        "The embeddings are equal. Similarity: {alike:.3} for a paraphrase, {unlike:.3} for another topic."
    );
    if alike <= unlike {
        return Err("the paraphrase is not the nearer sentence".into());
    }
    Ok(())
}

/// The mean of the tokens' last states, scaled to length 1.
fn embed(model: &BertModel, tokens: &[u32]) -> Result<Vec<f32>> {
    let tokens = Tensor::new(tokens, &model.device)?.unsqueeze(0)?;
    let mean = model.forward(&tokens, &tokens.zeros_like()?, None)?.squeeze(0)?.mean(0)?;
    Ok(mean.broadcast_div(&mean.sqr()?.sum_all()?.sqrt()?)?.to_vec1()?)
}

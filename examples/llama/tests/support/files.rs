//! Writes a tiny model as each tool would. It shares no code with the example.

use super::{Tiny, reference};
use gangway::{DType, bf16, f16};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use std::f64::consts::TAU;
use std::io::Write;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Safetensors,
    /// Two shards and an index.
    PyTorch,
    /// Entries of `config["gguf"]` replace those of the metadata, and a null removes one.
    Gguf,
    /// The same, with the output matrix marked as `Q8_0`.
    QuantisedGguf,
    /// PaddleNLP's `model_state.pdparams`.
    Paddle,
}

impl Tiny {
    /// Writes a folder with the model in its `format`.
    pub(crate) fn save(&self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, bytes| std::fs::write(folder.path().join(name), bytes).unwrap();
        match self.format {
            Format::Safetensors => write("model.safetensors", self.safetensors()),
            Format::Paddle => write("model_state.pdparams", self.pdparams()),
            Format::Gguf | Format::QuantisedGguf => {
                write("model.gguf", self.gguf());
                return folder;
            }
            Format::PyTorch => {
                let mut index = json!({});
                for shard in 0..2 {
                    // Every other tensor, so that each join crosses the files.
                    let names: Vec<_> = self.weights.keys().skip(shard).step_by(2).collect();
                    let file = format!("pytorch_model-0000{}-of-00002.bin", shard + 1);
                    names.iter().for_each(|name| index["weight_map"][name] = json!(file));
                    write(&file, self.torch_archive(&names));
                }
                write("pytorch_model.bin.index.json", index.to_string().into());
            }
        }
        write("config.json", self.config.to_string().into());
        folder
    }

    fn safetensors(&self) -> Vec<u8> {
        let dtype = by_type(self.dtype, [Dtype::F32, Dtype::F16, Dtype::BF16, Dtype::F64]);
        let data: Vec<_> = self.weights.values().map(|(_, x)| encode(x, self.dtype)).collect();
        let views = self.weights.iter().zip(&data).map(|((name, (dims, _)), data)| {
            (name, TensorView::new(dtype, dims.clone(), data).unwrap())
        });
        safetensors::serialize(views, None).unwrap()
    }

    fn torch_archive(&self, names: &[&String]) -> Vec<u8> {
        let storage = by_type(self.dtype, ["Float", "Half", "BFloat16", "Double"]);
        let (mut pickle, mut records) = (b"\x80\x02}".to_vec(), Vec::new());
        for (key, name) in names.iter().enumerate() {
            let (dims, values) = &self.weights[*name];
            let strides: Vec<_> = dims[1..].iter().copied().chain([1]).collect();
            let parts: [&[u8]; _] = [
                &text(name),
                b"ctorch._utils\n_rebuild_tensor_v2\n((",
                &text("storage"),
                &format!("ctorch\n{storage}Storage\n").into_bytes(),
                &text(&key.to_string()),
                &text("cpu"),
                &integer(values.len()),
                b"tQK\0",
                &tuple(dims),
                &tuple(&strides),
                b"\x89ccollections\nOrderedDict\n)RtRs",
            ];
            pickle.extend(parts.concat());
            records.push((format!("model/data/{key}"), encode(values, self.dtype)));
        }
        pickle.push(b'.');
        records.insert(0, ("model/data.pkl".into(), pickle));

        let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
        for (name, bytes) in &records {
            let (mut entry, options) = archive.new_file(name.as_str()).start().unwrap();
            let mut data = options.wrap(&mut entry);
            data.write_all(bytes).unwrap();
            let checksum = data.finish().unwrap().1;
            entry.finish(checksum).unwrap();
        }
        archive.finish().unwrap()
    }

    /// A pickled dictionary of NumPy arrays, in which a linear layer is `[inputs, outputs]`.
    fn pdparams(&self) -> Vec<u8> {
        let mut pickle = b"\x80\x04}".to_vec();
        for (name, (mut dims, mut values)) in self.weights.clone() {
            if let [rows, columns] = dims[..]
                && !name.contains("embed_tokens")
            {
                values = (0..values.len()).map(|i| values[i % rows * columns + i / rows]).collect();
                dims.reverse();
            }
            let data = encode(&values, self.dtype);
            let parts: [&[u8]; _] = [
                &text(&name.replace("model.", "llama.")),
                b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\nK\0\x85C\x01btR(K\x01",
                &tuple(&dims),
                b"cnumpy\ndtype\n(",
                &text(by_type(self.dtype, ["f4", "f2", "u2", "f8"])),
                b"\x89\x88tR(K\x03",
                &text("<"),
                b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb\x89B",
                &(data.len() as u32).to_le_bytes(),
                &data,
                b"tbs",
            ];
            pickle.extend(parts.concat());
        }
        pickle.push(b'.');
        pickle
    }

    fn gguf(&self) -> Vec<u8> {
        let string = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
        let (metadata, tensors) = (self.gguf_metadata(), self.gguf_tensors());
        let counts = [tensors.len(), metadata.len()].map(|count| (count as u64).to_le_bytes());
        let (mut file, mut data) =
            ([*b"GGUF\x03\0\0\0", counts[0], counts[1]].concat(), Vec::new());
        for (key, value) in &metadata {
            let (kind, bytes): (u32, _) = match (value.as_str(), value.as_u64()) {
                (Some(text), _) => (8, string(text)),
                (_, Some(number)) => (4, (number as u32).to_le_bytes().into()),
                _ => (6, (value.as_f64().unwrap() as f32).to_le_bytes().into()),
            };
            file.extend([string(key), kind.to_le_bytes().into(), bytes].concat());
        }
        for (name, dims, values) in tensors {
            // Vectors are always F32.
            let dtype = if dims.len() == 1 { DType::F32 } else { self.dtype };
            let is_quantised = self.format == Format::QuantisedGguf && name == "output.weight";
            let kind: u32 = if is_quantised { 8 } else { by_type(dtype, [0, 1, 30, 28]) };
            file.extend(string(&name));
            file.extend((dims.len() as u32).to_le_bytes());
            file.extend(dims.iter().rev().flat_map(|&dim| (dim as u64).to_le_bytes()));
            file.extend(kind.to_le_bytes());
            file.extend((data.len() as u64).to_le_bytes());
            data.extend(match is_quantised {
                true => vec![0; values.len() / 32 * 34],
                false => encode(&values, dtype),
            });
            data.resize(data.len().next_multiple_of(32), 0);
        }
        file.resize(file.len().next_multiple_of(32), 0);
        [file, data].concat()
    }

    fn gguf_metadata(&self) -> serde_json::Map<String, Value> {
        let (heads, kv_heads, head_dim) = self.heads();
        let metadata = json!({
            "general.architecture": "llama",
            "llama.block_count": self.size("num_hidden_layers"),
            "llama.context_length": 2048,
            "llama.embedding_length": self.size("hidden_size"),
            "llama.feed_forward_length": self.size("intermediate_size"),
            "llama.attention.head_count": heads,
            "llama.attention.head_count_kv": kv_heads,
            "llama.attention.key_length": head_dim,
            "llama.attention.value_length": head_dim,
            "llama.attention.layer_norm_rms_epsilon": 1e-6,
            "llama.rope.dimension_count": head_dim,
            "llama.rope.freq_base": self.theta(),
        });
        let mut metadata = metadata.as_object().unwrap().clone();
        metadata.extend(self.config["gguf"].as_object().cloned().unwrap_or_default());
        metadata.retain(|_, value| !value.is_null());
        metadata
    }

    fn gguf_tensors(&self) -> Vec<(String, Vec<usize>, Vec<f32>)> {
        let (head_dim, pairs) = (self.heads().2, self.heads().2 / 2);
        let divisor = |pair| {
            let exponent = pair as f64 / pairs as f64;
            (reference::wavelength(self, exponent) / TAU / self.theta().powf(exponent)) as f32
        };
        let divisors = (0..pairs).map(divisor).collect();
        let mut tensors = vec![("rope_freqs.weight".to_owned(), vec![pairs], divisors)];
        for (name, (dims, mut values)) in self.weights.clone() {
            let path: Vec<_> = name.split('.').collect();
            let own = match path[path.len() - 2] {
                "embed_tokens" => "token_embd",
                "norm" => "output_norm",
                "lm_head" => "output",
                "input_layernorm" => "attn_norm",
                "post_attention_layernorm" => "ffn_norm",
                "q_proj" => "attn_q",
                "k_proj" => "attn_k",
                "v_proj" => "attn_v",
                "o_proj" => "attn_output",
                "gate_proj" => "ffn_gate",
                "up_proj" => "ffn_up",
                "down_proj" => "ffn_down",
                other => panic!("{other} has no name in GGUF"),
            };
            if matches!(own, "attn_q" | "attn_k") {
                // The rows of a head's two halves take turns.
                let rows: Vec<_> = values.chunks(dims[1]).collect();
                let source = |row| row / head_dim * head_dim + row % head_dim / 2 + row % 2 * pairs;
                values =
                    (0..rows.len()).flat_map(|row: usize| rows[source(row)]).copied().collect();
            }
            let block = if path[1] == "layers" { format!("blk.{}.", path[2]) } else { "".into() };
            tensors.push((format!("{block}{own}.weight"), dims, values));
        }
        tensors
    }

    fn theta(&self) -> f64 {
        self.config["rope_parameters"]["rope_theta"].as_f64().unwrap()
    }
}

fn by_type<T: Copy>(dtype: DType, choices: [T; 4]) -> T {
    let types = [DType::F32, DType::F16, DType::BF16, DType::F64];
    choices[types.iter().position(|&it| it == dtype).unwrap()]
}

fn encode(values: &[f32], dtype: DType) -> Vec<u8> {
    let encode = |&x: &f32| -> Vec<u8> {
        match dtype {
            DType::BF16 => bf16::from_f32(x).to_le_bytes().into(),
            DType::F16 => f16::from_f32(x).to_le_bytes().into(),
            DType::F32 => x.to_le_bytes().into(),
            _ => f64::from(x).to_le_bytes().into(),
        }
    };
    values.iter().flat_map(encode).collect()
}

/// A string in a pickle.
fn text(text: &str) -> Vec<u8> {
    [b"X", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()
}

fn integer(number: usize) -> Vec<u8> {
    [b"J", &(number as i32).to_le_bytes()[..]].concat()
}

fn tuple(numbers: &[usize]) -> Vec<u8> {
    b"(".iter().copied().chain(numbers.iter().flat_map(|&it| integer(it))).chain(*b"t").collect()
}

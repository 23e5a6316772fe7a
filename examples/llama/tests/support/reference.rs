//! Llama in plain `f64`, over a whole sequence at once. It shares no code with the example.

use super::Tiny;
use std::f64::consts::TAU;

type Rows = Vec<Vec<f64>>;

/// The logits at every position.
pub(super) fn logits(tiny: &Tiny, tokens: &[u32]) -> Rows {
    let weight = |name: &str| -> Rows {
        let (dims, values) = &tiny.weights[&format!("{name}.weight")];
        let rows = values.chunks(dims[dims.len() - 1]);
        rows.map(|row| row.iter().map(|&x| x.into()).collect()).collect()
    };
    let linear = |name: &str, xs: &Rows| -> Rows {
        let matrix = weight(name);
        xs.iter().map(|x| matrix.iter().map(|row| dot(row, x)).collect()).collect()
    };
    let norm = |name: &str, xs: &Rows| -> Rows {
        let (gain, epsilon) = (weight(name), tiny.config["rms_norm_eps"].as_f64().unwrap_or(1e-6));
        let one = |x: &Vec<f64>| {
            let root = (dot(x, x) / x.len() as f64 + epsilon).sqrt();
            x.iter().zip(&gain[0]).map(|(x, gain)| x * gain / root).collect()
        };
        xs.iter().map(one).collect()
    };

    let embedding = weight("model.embed_tokens");
    let mut x: Rows = tokens.iter().map(|&token| embedding[token as usize].clone()).collect();
    for layer in 0..tiny.size("num_hidden_layers") {
        let name = |part: &str| format!("model.layers.{layer}.{part}");
        let normed = norm(&name("input_layernorm"), &x);
        let [q, k, v] =
            ["q", "k", "v"].map(|p| linear(&name(&format!("self_attn.{p}_proj")), &normed));
        let attended = attention(tiny, &rotated(tiny, q), &rotated(tiny, k), &v);
        x = zip(&x, &linear(&name("self_attn.o_proj"), &attended), |a, b| a + b);

        let normed = norm(&name("post_attention_layernorm"), &x);
        let [gate, up] = ["mlp.gate_proj", "mlp.up_proj"].map(|part| linear(&name(part), &normed));
        let gated = zip(&gate, &up, |gate, up| up * gate * (1.0 + (gate / 2.0).tanh()) / 2.0);
        x = zip(&x, &linear(&name("mlp.down_proj"), &gated), |a, b| a + b);
    }
    let tied = tiny.config["tie_word_embeddings"] == true;
    linear(if tied { "model.embed_tokens" } else { "lm_head" }, &norm("model.norm", &x))
}

fn attention(tiny: &Tiny, q: &Rows, k: &Rows, v: &Rows) -> Rows {
    let (heads, kv_heads, dim) = tiny.heads();
    let mut out = vec![vec![0.0; heads * dim]; q.len()];
    for (at, out) in out.iter_mut().enumerate() {
        for (head, (out, q)) in out.chunks_mut(dim).zip(q[at].chunks(dim)).enumerate() {
            let kv = head * kv_heads / heads * dim;
            let odds = |k: &Vec<f64>| (dot(q, &k[kv..]) / (dim as f64).sqrt()).exp();
            let odds: Vec<_> = k[..=at].iter().map(odds).collect();
            let total: f64 = odds.iter().sum();
            for (odds, v) in odds.iter().zip(v) {
                out.iter_mut().zip(&v[kv..]).for_each(|(out, v)| *out += odds / total * v);
            }
        }
    }
    out
}

/// Takes a head's two halves as real and imaginary parts, and turns each number.
fn rotated(tiny: &Tiny, mut xs: Rows) -> Rows {
    let dim = tiny.heads().2;
    for (at, x) in xs.iter_mut().enumerate() {
        for head in x.chunks_mut(dim) {
            let (reals, imaginaries) = head.split_at_mut(dim / 2);
            for (pair, (re, im)) in reals.iter_mut().zip(imaginaries).enumerate() {
                let turn = TAU * at as f64 / wavelength(tiny, 2.0 * pair as f64 / dim as f64);
                let (radius, angle) = (re.hypot(*im), im.atan2(*re) + turn);
                (*re, *im) = (radius * angle.cos(), radius * angle.sin());
            }
        }
    }
    xs
}

pub(super) fn wavelength(tiny: &Tiny, exponent: f64) -> f64 {
    let Some(scaling) = tiny.config.get("rope_parameters") else {
        return TAU * tiny.config["rope_theta"].as_f64().unwrap_or(1e4).powf(exponent);
    };
    let number = |key: &str| scaling[key].as_f64().unwrap();
    let (low, high, factor) =
        (number("low_freq_factor"), number("high_freq_factor"), number("factor"));
    let plain = TAU * number("rope_theta").powf(exponent);
    match number("original_max_position_embeddings") / plain {
        turns if turns > high => plain,
        turns if turns < low => plain * factor,
        turns => plain * (high - low) / ((high - turns) / factor + turns - low),
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn zip(a: &Rows, b: &Rows, combine: impl Fn(f64, f64) -> f64) -> Rows {
    let row = |(a, b): (&Vec<_>, &Vec<_>)| a.iter().zip(b).map(|(&a, &b)| combine(a, b)).collect();
    a.iter().zip(b).map(row).collect()
}

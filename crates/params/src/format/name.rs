//! What a file format is called.

use std::fmt;

/// Names a [`Format`](crate::Format). Two are equal if their text is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FormatName(&'static str);

impl FormatName {
    /// `safetensors`.
    pub const SAFETENSORS: Self = Self("safetensors");
    /// `pytorch`: what `torch.save` writes.
    pub const PYTORCH: Self = Self("pytorch");
    /// `gguf`: the format of llama.cpp.
    pub const GGUF: Self = Self("gguf");
    /// `pdiparams`: the parameters of a Paddle inference model.
    pub const PDIPARAMS: Self = Self("pdiparams");
    /// `pdparams`: what `paddle.save` writes.
    pub const PDPARAMS: Self = Self("pdparams");

    /// The name of a format of your own.
    pub const fn new(name: &'static str) -> Self {
        Self(name)
    }

    /// Its text.
    pub const fn as_str(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for FormatName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}

//! One way in to each parser, and what must hold for any bytes. The seeded test beside this file
//! and the fuzzer in `fuzz/` share it.

use gangway_core::{ErrorKind, Result};
use gangway_params::{
    Checkpoint, CheckpointError, PaddleModel, Source, StoredTensor, Variable, async_trait,
};
use std::fs;
use std::io::Write;
use std::path::Path;

pub(crate) struct Target {
    pub(crate) name: &'static str,
    /// The samples that mutation starts from.
    samples: &'static [&'static str],
    open: fn(&Path, &[u8]) -> Result<Vec<StoredTensor>>,
}

const PYTORCH: &[&str] =
    &["pytorch/views.pt", "pytorch/strided.pt", "pytorch/types.bin", "pytorch/protocol4.pt"];

pub(crate) const TARGETS: [Target; 9] = [
    Target {
        name: "safetensors",
        samples: &["safetensors/model-00001-of-00002.safetensors"],
        open: |_, bytes| open_file(bytes),
    },
    Target {
        name: "index",
        samples: &["safetensors/model.safetensors.index.json"],
        open: open_index,
    },
    Target {
        name: "gguf",
        samples: &["gguf/model.gguf", "gguf/split/model-00001-of-00003.gguf"],
        open: |_, bytes| open_file(bytes),
    },
    Target {
        name: "pytorch-zip",
        samples: &["pytorch/bare.pt", "pytorch/no_crc.pt", "pytorch/views.pt"],
        open: |_, bytes| open_file(bytes),
    },
    // In a whole archive, the checksum would stop nearly every mutated pickle.
    Target { name: "pytorch-pickle", samples: PYTORCH, open: |_, it| open_file(&archive_of(it)) },
    Target {
        name: "pdparams",
        samples: &["paddle/state.pdparams", "paddle/nested.pdparams", "paddle/fortran.pdparams"],
        open: |_, bytes| open_file(bytes),
    },
    Target {
        name: "pdiparams",
        samples: &["pdmodel/model.pdiparams"],
        open: |samples, bytes| open_model(&fs::read(samples.join("pdmodel/model.pdmodel"))?, bytes),
    },
    Target {
        name: "pir",
        samples: &["paddle/model.json"],
        open: |samples, bytes| {
            open_model(bytes, &fs::read(samples.join("paddle/model.pdiparams"))?)
        },
    },
    Target {
        name: "pdmodel",
        samples: &["pdmodel/model.pdmodel"],
        open: |samples, it| open_model(it, &fs::read(samples.join("pdmodel/model.pdiparams"))?),
    },
];

impl Target {
    pub(crate) fn seeds(&self, samples: &Path) -> Vec<Vec<u8>> {
        let files = self.samples.iter().map(|name| fs::read(samples.join(name)).unwrap());
        files.map(|file| if self.samples == PYTORCH { pickle_of(&file) } else { file }).collect()
    }

    /// Panics unless `bytes` get a typed error that is safe to print, or open to tensors that can
    /// be read. Returns whether they opened.
    pub(crate) fn check(&self, samples: &Path, bytes: &[u8]) -> bool {
        let tensors = match (self.open)(samples, bytes) {
            Ok(tensors) => tensors,
            Err(error) => {
                // An index can name a shard that the file system refuses to look for.
                let is_typed = error.detail::<CheckpointError>().is_some()
                    || (self.name == "index" && error.kind() == ErrorKind::Io);
                assert!(is_typed, "{error:?}");
                assert!(!error.to_string().contains(char::is_control), "{error:?}");
                return false;
            }
        };
        // A few bytes can be expanded to any size.
        for tensor in tensors.iter().filter(|tensor| tensor.size().get() <= 1 << 16).take(64) {
            assert_eq!(tensor.to_host().unwrap().size(), tensor.size());
            assert_eq!(tensor.logical_shape().dims().len(), tensor.shape().dims().len());
        }
        true
    }
}

/// It panics on a read that is not within its size.
pub(crate) struct InMemory(pub(crate) Vec<u8>);

#[async_trait]
impl Source for InMemory {
    fn name(&self) -> &str {
        "memory"
    }

    async fn size(&self) -> Result<u64> {
        Ok(self.0.len() as u64)
    }

    async fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self.0[offset as usize..][..into.len()]);
        Ok(())
    }
}

fn tensors_of(checkpoint: Checkpoint) -> Vec<StoredTensor> {
    assert!(checkpoint.metadata().len() <= checkpoint.typed_metadata().len());
    std::hint::black_box(checkpoint.size());
    checkpoint.into_iter().map(|(_, tensor)| tensor).collect()
}

fn open_file(bytes: &[u8]) -> Result<Vec<StoredTensor>> {
    pollster::block_on(Checkpoint::from_source(InMemory(bytes.to_vec()))).map(tensors_of)
}

fn open_index(samples: &Path, bytes: &[u8]) -> Result<Vec<StoredTensor>> {
    let folder = tempfile::tempdir()?;
    for shard in ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"] {
        fs::copy(samples.join("safetensors").join(shard), folder.path().join(shard))?;
    }
    fs::write(folder.path().join("model.safetensors.index.json"), bytes)?;
    Checkpoint::open(&folder).map(tensors_of)
}

fn open_model(program: &[u8], parameters: &[u8]) -> Result<Vec<StoredTensor>> {
    let [program, parameters] = [program, parameters].map(|bytes| InMemory(bytes.to_vec()));
    let model = pollster::block_on(PaddleModel::from_sources(program, parameters))?;
    let stored = model.scope.iter().map(|(name, variable)| match variable {
        Variable::Stored(tensor) => tensor.clone(),
        _ => panic!("{name} is not a stored tensor"),
    });
    Ok(stored.collect())
}

fn pickle_of(archive: &[u8]) -> Vec<u8> {
    let archive = rawzip::ZipArchive::from_slice(archive).unwrap();
    let first = archive.entries().next().unwrap().unwrap();
    assert!(first.file_path().as_ref().ends_with(b"/data.pkl"));
    archive.get_entry(first.wayfinder()).unwrap().data().to_vec()
}

/// A PyTorch archive of `pickle`, with storages of 96 bytes under the keys 0 to 19.
pub(crate) fn archive_of(pickle: &[u8]) -> Vec<u8> {
    let storages = (0..20).map(|key| (format!("archive/data/{key}"), &[7; 96][..]));
    zip_of([("archive/data.pkl".to_owned(), pickle)].into_iter().chain(storages))
}

pub(crate) fn zip_of<'a>(records: impl IntoIterator<Item = (String, &'a [u8])>) -> Vec<u8> {
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    for (name, contents) in records {
        let (mut record, config) = archive.new_file(name.as_str()).start().unwrap();
        let mut writer = config.wrap(&mut record);
        writer.write_all(contents).unwrap();
        let (_, descriptor) = writer.finish().unwrap();
        record.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}

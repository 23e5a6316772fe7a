//! The random checkpoint in other formats. Writing them here takes seconds, and needs no Python.

use super::plans;
use gangway::{Checkpoint, Error, Result, StoredTensor};
use gangway_workloads::{RandomCheckpoint, Setup, Workload};
use rawzip::extra_fields::ExtraFieldId;
use rawzip::{Header, ZipArchiveWriter};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::{fmt, thread};

type Named<'a> = (&'a String, &'a StoredTensor);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Format {
    /// As many shards as the safetensors have, and their index.
    PyTorch,
    /// One file.
    Gguf,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if let Self::Gguf = self { "GGUF" } else { "PyTorch's files" })
    }
}

impl Format {
    pub(super) fn workload<'a>(
        self,
        setup: &'a Setup,
        model: &'a RandomCheckpoint,
    ) -> Result<Workload<'a>> {
        let folder = self.copy_of(model)?;
        for entry in fs::read_dir(&folder)? {
            gangway_workloads::cache_file(&File::open(entry?.path())?)?;
        }
        Ok(plans::load(setup, move || Checkpoint::open(&folder), |loaded| model.check(loaded)))
    }

    /// Writes the copy beside `model`, unless it is there, and returns its folder.
    fn copy_of(self, model: &RandomCheckpoint) -> Result<PathBuf> {
        let folder = model.folder().with_extension(format!("{self:?}").to_lowercase() + "-copy");
        if !folder.exists() {
            let (original, partial) =
                (Checkpoint::open(model.folder())?, folder.with_extension("partial"));
            _ = fs::remove_dir_all(&partial);
            fs::create_dir(&partial)?;
            match self {
                Self::PyTorch => write_pytorch(&original, &partial),
                Self::Gguf => write_gguf(&original, &partial.join("model.gguf")),
            }?;
            fs::rename(partial, &folder)?;
        }
        Ok(folder)
    }
}

fn write_gguf(model: &Checkpoint, path: &Path) -> Result<()> {
    const ALIGNMENT: usize = 32;
    const BF16: u32 = 30;
    let wide = |number: usize| (number as u64).to_le_bytes();
    let mut header = [&b"GGUF"[..], &3_u32.to_le_bytes(), &wide(model.len()), &wide(0)].concat();
    let mut offset = 0;
    for (name, tensor) in model {
        let dims = tensor.shape().dims();
        header.extend(
            [&wide(name.len()), name.as_bytes(), &(dims.len() as u32).to_le_bytes()].concat(),
        );
        header.extend(dims.iter().rev().flat_map(|&dim| wide(dim)));
        header.extend(BF16.to_le_bytes().into_iter().chain(wide(offset)));
        offset += tensor.size().get().next_multiple_of(ALIGNMENT);
    }
    let mut file = File::create(path)?;
    let mut write = |bytes: &[u8]| {
        file.write_all(bytes)?;
        file.write_all(&[0; ALIGNMENT][..bytes.len().wrapping_neg() % ALIGNMENT])
    };
    write(&header)?;
    model.iter().try_for_each(|(_, tensor)| Ok(write(&tensor.to_host()?.read_bytes()?)?))
}

fn write_pytorch(model: &Checkpoint, folder: &Path) -> Result<()> {
    let mut shards = BTreeMap::<_, Vec<Named<'_>>>::new();
    model.iter().for_each(|named| shards.entry(named.1.path()).or_default().push(named));
    let (count, mut homes) = (shards.len(), BTreeMap::new());
    thread::scope(|scope| {
        let start = |(number, tensors): (usize, Vec<_>)| {
            let file = format!("pytorch_model-{number:05}-of-{count:05}.bin");
            homes.extend(tensors.iter().map(|&(name, _): &Named<'_>| (name.clone(), file.clone())));
            scope.spawn(move || write_archive(&tensors, &folder.join(file)))
        };
        let threads: Vec<_> = (1..).zip(shards.into_values()).map(start).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("writing does not panic"))
    })?;
    let index = serde_json::json!({ "weight_map": homes }).to_string();
    Ok(fs::write(folder.join("pytorch_model.bin.index.json"), index)?)
}

/// What `torch.save` makes of a dictionary: its pickle, and a record for each storage.
fn write_archive(tensors: &[Named<'_>], path: &Path) -> Result<()> {
    const ALIGNMENT: u64 = 64;
    /// A record's header without its name, and the header of the field that pads it.
    const HEADERS: u64 = 30 + 4;
    let failed = |error| Error::from(io::Error::other(error));
    let mut archive = ZipArchiveWriter::new(BufWriter::new(File::create(path)?));
    let mut add = |name: &str, bytes: &[u8]| -> Result<()> {
        let name = format!("archive/{name}");
        let unpadded = archive.stream_offset() + HEADERS + name.len() as u64;
        let padding = vec![b'Z'; (unpadded.wrapping_neg() % ALIGNMENT) as usize];
        let record = archive.new_file(name.as_str());
        let record = record.extra_field(ExtraFieldId::new(0x4246), &padding, Header::LOCAL);
        let (mut record, config) = record.and_then(|it| it.start()).map_err(failed)?;
        let mut writer = config.wrap(&mut record);
        writer.write_all(bytes)?;
        let (_, descriptor) = writer.finish().map_err(failed)?;
        record.finish(descriptor).map(drop).map_err(failed)
    };
    add("data.pkl", &pickle(tensors))?;
    add("byteorder", b"little")?;
    for (key, (_, tensor)) in tensors.iter().enumerate() {
        add(&format!("data/{key}"), &tensor.to_host()?.read_bytes()?)?;
    }
    add("version", b"3\n")?;
    Ok(archive.finish().map_err(failed)?.flush()?)
}

fn pickle(tensors: &[Named<'_>]) -> Vec<u8> {
    let text = |it: &str| [b"X", &(it.len() as u32).to_le_bytes()[..], it.as_bytes()].concat();
    let number = |it: usize| [b"J", &(it as u32).to_le_bytes()[..]].concat();
    let tuple = |items: Vec<Vec<u8>>| [b"(", &items.concat()[..], b"t"].concat();
    let entry = |(key, &(name, tensor)): (usize, &Named<'_>)| {
        let dims = tensor.shape().dims();
        let after = |dim: usize| number(dims[dim..].iter().product());
        let kind = b"ctorch\nBFloat16Storage\n".to_vec();
        let storage =
            tuple(vec![text("storage"), kind, text(&key.to_string()), text("cpu"), after(0)]);
        let arguments = tuple(vec![
            [&storage[..], b"Q"].concat(),
            number(0),
            tuple(dims.iter().copied().map(number).collect()),
            tuple((1..=dims.len()).map(after).collect()),
            // It needs no gradient, and has no hooks.
            b"\x89ccollections\nOrderedDict\n)R".to_vec(),
        ]);
        [&text(name)[..], b"ctorch._utils\n_rebuild_tensor_v2\n", &arguments, b"R"].concat()
    };
    [&b"\x80\x02}("[..], &Vec::from_iter(tensors.iter().enumerate().flat_map(entry)), b"u."]
        .concat()
}

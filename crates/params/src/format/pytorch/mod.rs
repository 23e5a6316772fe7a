//! What `torch.save` writes: a zip archive of the pickle `data.pkl`, and `data/KEY` for each storage.

mod archive;
mod tensors;

use super::{pickle, signature, unsupported};
use crate::{CheckpointFile, Defect, Format, FormatName, Header};
use archive::{Archive, Record};
use async_trait::async_trait;
use gangway_core::Result;
use std::ops::Range;
use tensors::Storages;

const ZIP: &[u8; 4] = b"PK\x03\x04";

pub(super) struct PyTorch;

#[async_trait]
impl Format for PyTorch {
    fn name(&self) -> FormatName {
        FormatName::PYTORCH
    }

    fn recognizes(&self, prefix: &[u8]) -> bool {
        prefix.starts_with(ZIP) || signature::is_legacy_pytorch(prefix)
    }

    async fn read(&self, file: &CheckpointFile<'_>) -> Result<Header> {
        if file.read_array(0).await? != *ZIP {
            let what = "it is a pickle in PyTorch's format from before version 1.6";
            let remedy = "load it in PyTorch and save it again with `torch.save`";
            return Err(file.refuse(unsupported(what, remedy)));
        }
        let (mut archive, records) = Archive::open(file).await?;
        let find = |name: &str| records.iter().find(|record| record.name == name.as_bytes());
        if find("constants.pkl").is_some() {
            let remedy = "save the module's `state_dict()` with `torch.save`";
            return Err(file.refuse(unsupported("it is a TorchScript archive", remedy)));
        }
        let Some(pickle) = find("data.pkl") else {
            let remedy = "if a checkpoint is packed inside it, unpack that";
            return Err(file.refuse(unsupported("it is a zip archive with no `data.pkl`", remedy)));
        };
        let pickle_bytes = archive.locate(pickle).await?;
        check_crc(file, pickle, pickle_bytes.clone()).await?;
        if let Some(record) = find("byteorder")
            && file.read(archive.locate(record).await?).await? == b"big"
        {
            let remedy = "load it in PyTorch on a little-endian machine, and save it again";
            return Err(file.refuse(unsupported("its tensors are big-endian", remedy)));
        }

        let (keys, data): (Vec<_>, Vec<_>) = records
            .iter()
            .filter_map(|record| Some((record.name.strip_prefix(b"data/")?, record)))
            .unzip();
        let storages = Storages(keys.into_iter().zip(archive.locate_all(&data).await?).collect());
        pickle::read(file, pickle_bytes, &storages).await
    }
}

/// PyTorch can be told to compute no checksums, and then writes 0.
async fn check_crc(file: &CheckpointFile<'_>, record: &Record, bytes: Range<u64>) -> Result<()> {
    if record.crc != 0 && rawzip::crc32(&file.read(bytes).await?) != record.crc {
        return Err(file.refuse(Defect::BadHeader("`data.pkl` fails its checksum".into())));
    }
    Ok(())
}

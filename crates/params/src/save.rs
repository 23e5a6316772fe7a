//! Writing tensors as safetensors.

mod commit;
mod layout;
mod output;

use crate::Printable;
use crate::printable::quoted;
use crate::transfer::{distinct, with_trim};
use commit::{Folder, Names};
use gangway_core::{ByteSize, Error, ErrorKind, Origin, Result};
use gangway_runtime::internal::{Extract, SourceIndex, Staging};
use gangway_runtime::{Place, Tensor};
use layout::{Layout, Named};
use output::Output;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

/// How far a save's bytes have got when it returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// They are on the disk. After any crash, either the old or the new checkpoint is whole.
    #[default]
    Disk,
    /// They are with the operating system. That is as safe if the process dies or the disk fills,
    /// but a crash of the machine soon afterwards can lose both checkpoints.
    PageCache,
}

/// Writes tensors in any place as safetensors. The old checkpoint stays whole until the new one is.
///
/// ```
/// use gangway::Saver;
/// use gangway::{ByteSize, Checkpoint};
///
/// # let (ctx, folder) = (gangway::open("sim")?, tempfile::tempdir()?);
/// let weight = ctx.stream()?.upload([2], &[1.0_f32, 2.0])?;
/// let saver = Saver::new().metadata("step", "2000");
/// saver.save_sharded([("fc.weight", &weight)], &folder, ByteSize::gib(2))?;
/// assert_eq!(Checkpoint::open(&folder)?.metadata()["step"], "2000");
/// # Ok::<(), gangway::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Saver {
    staging: Staging,
    metadata: BTreeMap<String, String>,
    durability: Durability,
}

impl Default for Saver {
    fn default() -> Self {
        // transformers refuses a file that does not name the framework whose layout it has.
        let metadata = BTreeMap::from([("format".into(), "pt".into())]);
        Self { staging: Staging::DEFAULT, metadata, durability: Durability::default() }
    }
}

impl Saver {
    /// A saver with a staging budget of 128 MiB, whose only metadata is `format`, with the value `pt`.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most host memory that data passes through.
    #[must_use]
    pub fn budget(self, budget: ByteSize) -> Self {
        Self { staging: Staging { budget, ..self.staging }, ..self }
    }

    /// The most writes under way at once. The default is one for each core, up to 16.
    #[must_use]
    pub fn threads(self, threads: NonZeroUsize) -> Self {
        Self { staging: Staging { threads: Some(threads), ..self.staging }, ..self }
    }

    /// Sets an entry of the free text in each file's header.
    #[must_use]
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Whether a save waits for the disk, as it does by default.
    #[must_use]
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// Writes one file at `path`, whose folder exists.
    ///
    /// `tensors` is a `&Parameters` or any map of tensors. It sees their values after the work that
    /// is queued. Tensors that share storage are each written in full.
    pub fn save<'t>(
        &self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'t Tensor)>,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        self.with_layouts(tensors, path.as_ref(), None, |path, layouts| {
            let output = commit::stage_file(path, layouts[0].size, self.durability)?;
            self.write(layouts, std::slice::from_ref(&output))?;
            commit::replace_file(output, path, self.durability)
        })
    }

    /// Like [`save`](Self::save), as `model.safetensors` in `folder`, which is made if need be.
    /// The index and shards of an earlier save are removed, and other files stay.
    pub fn save_folder<'t>(
        &self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'t Tensor)>,
        folder: impl AsRef<Path>,
    ) -> Result<()> {
        self.with_layouts(tensors, folder.as_ref(), None, |folder, layouts| {
            self.write_folder(folder, layouts, Names::Single)
        })
    }

    /// Like [`save_folder`](Self::save_folder), as numbered shards and their index. A shard takes
    /// tensors in the order given, up to `shard_size` of data. A larger tensor has one to itself.
    pub fn save_sharded<'t>(
        &self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'t Tensor)>,
        folder: impl AsRef<Path>,
        shard_size: ByteSize,
    ) -> Result<()> {
        self.with_layouts(tensors, folder.as_ref(), Some(shard_size), |folder, layouts| {
            self.write_folder(folder, layouts, Names::Numbered)
        })
    }

    fn with_layouts<'t>(
        &self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'t Tensor)>,
        path: &Path,
        shard_size: Option<ByteSize>,
        save: impl FnOnce(&Path, &[Layout<'_>]) -> Result<()>,
    ) -> Result<()> {
        let tensors: Vec<_> = tensors.into_iter().collect();
        let tensors: Vec<Named<'_>> =
            tensors.iter().map(|(name, it)| (name.as_ref(), *it)).collect();
        let saved = match layout::of(&tensors, shard_size.unwrap_or(ByteSize::MAX), &self.metadata)
        {
            _ if path.as_os_str().is_empty() => {
                Err(Error::new(ErrorKind::InvalidArgument, "the path is empty"))
            }
            layouts => layouts.and_then(|layouts| {
                let contexts = tensors.iter().filter_map(|(_, tensor)| tensor.context());
                with_trim(contexts, || save(path, &layouts))
            }),
        };
        saved.map_err(|error| error.context(format_args!("saving {}", Printable(path.display()))))
    }

    fn write_folder(&self, path: &Path, layouts: &[Layout<'_>], names: Names) -> Result<()> {
        let folder = Folder::open(path, self.durability)?;
        let outputs = folder.stage(layouts)?;
        self.write(layouts, &outputs)?;
        folder.commit(layouts, outputs, names)?.run()
    }

    /// Writes each layout to its output.
    fn write(&self, layouts: &[Layout<'_>], outputs: &[Output]) -> Result<()> {
        let (mut on_devices, mut on_host) = (Vec::new(), Vec::new());
        for (index, (layout, output)) in layouts.iter().zip(outputs).enumerate() {
            output.write_at(0, &layout.header)?;
            for &((name, tensor), offset) in &layout.tensors {
                match tensor.place() {
                    _ if tensor.is_empty() => {}
                    Place::Device => {
                        on_devices.push(Extract { tensor, to: (SourceIndex(index), offset) })
                    }
                    _ => {
                        let guard = tensor.read_bytes().map_err(|it| it.context(quoted(name)))?;
                        on_host.push((output, offset, guard));
                    }
                }
            }
        }
        for ctx in distinct(on_devices.iter().filter_map(|it| it.tensor.context())) {
            let here = on_devices.iter().filter(|it| it.tensor.context() == Some(&ctx));
            let write = |SourceIndex(index), offset, bytes: &[u8]| {
                Output::write_at(&outputs[index], offset, bytes)
            };
            self.staging.download(
                &ctx,
                &here.copied().collect::<Vec<_>>(),
                write,
                Origin::caller(),
            )?;
        }
        on_host
            .into_iter()
            .try_for_each(|(output, offset, bytes)| output.write_at(offset, &bytes))?;
        outputs.iter().try_for_each(Output::sync)
    }
}

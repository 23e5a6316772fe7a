//! Writing tensors as safetensors.

mod commit;
mod layout;
mod output;

use crate::Printable;
use crate::deadlock::Needs;
use crate::loader::OnProgress;
use crate::printable::quoted;
use crate::transfer::{Meter, distinct, nothing_done, with_trim};
use commit::{Folder, Names};
use gangway_core::{ByteSize, Error, ErrorKind, Origin, Result};
use gangway_runtime::internal::{Extract, SourceIndex, Staging};
use gangway_runtime::{Place, Progress, Tensor};
use layout::{Layout, Named};
use output::Output;
use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::Path;

/// A host tensor is written so much at a time, so that a save can be cancelled inside a large one.
const HOST_WRITE: usize = 8 << 20;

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
/// let mut saver = Saver::new().metadata("step", "2000");
/// saver.save_sharded([("fc.weight", &weight)], &folder, ByteSize::gib(2))?;
/// assert_eq!(Checkpoint::open(&folder)?.metadata()["step"], "2000");
/// # Ok::<(), gangway::Error>(())
/// ```
pub struct Saver<'a> {
    staging: Staging,
    metadata: BTreeMap<String, String>,
    durability: Durability,
    progress: Option<Box<OnProgress<'a>>>,
}

impl Default for Saver<'_> {
    #[inline]
    fn default() -> Self {
        // transformers refuses a file that does not name the framework whose layout it has.
        let metadata = BTreeMap::from([("format".into(), "pt".into())]);
        // A file is slower than the link, and threads that write beside each other contend for it.
        let staging = Staging { may_share_slots: false, ..Staging::DEFAULT };
        Self { staging, metadata, durability: Durability::default(), progress: None }
    }
}

impl<'a> Saver<'a> {
    /// A saver with a staging budget of 128 MiB, whose only metadata is `format`, with the value `pt`.
    #[inline]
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

    /// Calls `progress` after each write, from one saving thread at a time, and once more just
    /// before the new files take the place of the old. If it breaks, the save fails with
    /// [`Cancelled`](ErrorKind::Cancelled), and leaves the old files as they were.
    ///
    /// It can read the tensors that are being saved. A write of one that is being downloaded fails
    /// with [`InUse`](ErrorKind::InUse).
    #[must_use]
    pub fn progress(self, progress: impl FnMut(Progress) -> ControlFlow<()> + Send + 'a) -> Self {
        Self { progress: Some(Box::new(progress)), ..self }
    }

    /// Writes one file at `path`, whose folder exists.
    ///
    /// `tensors` is a `&Parameters` or any map of tensors. It sees their values after the work that
    /// is queued. Tensors that share storage are each written in full.
    pub fn save<'t>(
        &mut self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'t Tensor)>,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        self.save_named(tensors, path.as_ref(), Files::One)
    }

    /// Like [`save`](Self::save), as `model.safetensors` in `folder`, which is made if need be.
    /// The index and shards of an earlier save are removed, and other files stay.
    pub fn save_folder<'t>(
        &mut self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'t Tensor)>,
        folder: impl AsRef<Path>,
    ) -> Result<()> {
        self.save_named(tensors, folder.as_ref(), Files::OneInFolder)
    }

    /// Like [`save_folder`](Self::save_folder), as numbered shards and their index. A shard takes
    /// tensors in the order given, up to `shard_size` of data. A larger tensor has one to itself.
    pub fn save_sharded<'t>(
        &mut self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'t Tensor)>,
        folder: impl AsRef<Path>,
        shard_size: ByteSize,
    ) -> Result<()> {
        self.save_named(tensors, folder.as_ref(), Files::Shards(shard_size))
    }

    fn save_named<'t>(
        &mut self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'t Tensor)>,
        path: &Path,
        files: Files,
    ) -> Result<()> {
        let tensors = Vec::from_iter(tensors);
        let tensors = Vec::from_iter(tensors.iter().map(|(name, it)| (name.as_ref(), *it)));
        let saved = self.save_files(&tensors, path, files);
        saved.map_err(|error| error.context(format_args!("saving {}", Printable(path.display()))))
    }

    #[inline]
    fn save_files(&mut self, tensors: &[Named<'_>], path: &Path, files: Files) -> Result<()> {
        if path.as_os_str().is_empty() {
            return Err(Error::new(ErrorKind::InvalidArgument, "the path is empty"));
        }
        let (shard_size, names) = match files {
            Files::One => (ByteSize::MAX, None),
            Files::OneInFolder => (ByteSize::MAX, Some(Names::Single)),
            Files::Shards(size) => (size, Some(Names::Numbered)),
        };
        let layouts = layout::of(tensors, shard_size, &self.metadata)?;
        with_trim(tensors.iter().filter_map(|(_, tensor)| tensor.context()), || {
            let Some(names) = names else {
                let output = commit::stage_file(path, layouts[0].size, self.durability)?;
                self.write(&layouts, std::slice::from_ref(&output))?;
                return commit::replace_file(output, path, self.durability);
            };
            let folder = Folder::open(path, self.durability)?;
            let outputs = folder.stage(&layouts)?;
            self.write(&layouts, &outputs)?;
            folder.commit(&layouts, outputs, names)?.run()
        })
    }

    /// Writes each layout to its output.
    #[inline]
    fn write(&mut self, layouts: &[Layout<'_>], outputs: &[Output]) -> Result<()> {
        let sizes = layouts.iter().flat_map(|it| &it.tensors).map(|((_, it), _)| it.size());
        let has_callback = self.progress.is_some();
        let meter = Meter::new(nothing_done(sizes.sum())?, self.progress.as_deref_mut(), None);
        let report =
            |len| Error::catch_panic("a save's callback", || meter.add(ByteSize::new(len)));
        let write = |SourceIndex(index), offset, bytes: &[u8]| {
            Output::write_at(&outputs[index], offset, bytes).and_then(|()| report(bytes.len()))
        };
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
                        on_host.push((SourceIndex(index), offset, guard));
                    }
                }
            }
        }
        for ctx in distinct(on_devices.iter().filter_map(|it| it.tensor.context())) {
            let here = on_devices.iter().filter(|it| it.tensor.context() == Some(&ctx));
            let (here, needs) = (Vec::from_iter(here.copied()), Needs::of_save());
            let check = has_callback.then(|| needs.clone().wait_check());
            let write = |file, offset, bytes: &[u8]| {
                needs.add_this_thread();
                write(file, offset, bytes)
            };
            self.staging.download(&ctx, &here, write, check, Origin::caller())?;
        }
        for (file, offset, bytes) in on_host {
            for (index, part) in bytes.chunks(HOST_WRITE).enumerate() {
                write(file, offset + (index * HOST_WRITE) as u64, part)?;
            }
        }
        outputs.iter().try_for_each(Output::sync)?;
        // Waiting for the disk can be most of a save, and the caller may have given up meanwhile.
        report(0)
    }
}

/// What a save writes.
#[derive(Clone, Copy)]
enum Files {
    One,
    OneInFolder,
    Shards(ByteSize),
}

impl fmt::Debug for Saver<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { staging: Staging { budget, threads, .. }, metadata, durability, .. } = self;
        let mut fields = f.debug_struct("Saver");
        fields.field("budget", budget).field("threads", threads).field("metadata", metadata);
        fields.field("durability", durability).finish_non_exhaustive()
    }
}

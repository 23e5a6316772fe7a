//! Small models to load, and a device whose calls are counted.

use crate::case::{Outcome, Stop};
use crate::cases::support::refused;
use crate::fixture::Fixture;
use crate::rig::{expect_bytes, noise};
use gangway_core::fault::FaultInjector;
use gangway_core::{ByteSize, DType, Error, ErrorKind, Result};
use gangway_params::{Checkpoint, Parameters, Source, async_trait};
use gangway_runtime::{Context, Place, Shape, Tensor};
use parking_lot::Mutex;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

/// A context, and the controls of the backend under it.
pub(super) struct Watched {
    pub(super) ctx: Context,
    pub(super) faults: FaultInjector,
    /// The memory that the context keeps until it closes: on a backend without fills, the table
    /// that it copies from instead.
    pinned_at_open: ByteSize,
}

impl Watched {
    pub(super) fn open(fx: &Fixture) -> Result<Self> {
        let (backend, faults) = FaultInjector::wrap(fx.backend()?);
        let ctx = Context::new(backend)?;
        Ok(Self { ctx, pinned_at_open: faults.live().pinned_bytes, faults })
    }

    pub(super) fn uploaded(&self) -> usize {
        self.ctx.stats().copied.host_to_device.get()
    }

    /// The backend's device and pinned bytes, cached ones included.
    pub(super) fn held(&self) -> ByteSize {
        self.faults.live().device_bytes + self.pinned()
    }

    /// The pinned bytes taken since the context was opened.
    pub(super) fn pinned(&self) -> ByteSize {
        self.faults.live().pinned_bytes - self.pinned_at_open
    }
}

/// What a tensor should be.
#[derive(Clone)]
pub(super) struct Weight {
    pub(super) name: String,
    pub(super) dtype: DType,
    pub(super) shape: Shape,
    pub(super) bytes: Vec<u8>,
}

impl Weight {
    /// Its bytes depend on its name.
    pub(super) fn new(name: impl Into<String>, dtype: DType, shape: impl Into<Shape>) -> Self {
        let (name, shape) = (name.into(), shape.into());
        let seed =
            name.bytes().fold(0_usize, |seed, byte| seed.wrapping_mul(257) ^ usize::from(byte));
        let bytes = noise(seed, shape.size(dtype).expect("a case's shape has a size").get());
        Self { name, dtype, shape, bytes }
    }

    /// 24 bytes.
    pub(super) fn small(name: &str) -> Self {
        Self::new(name, DType::F32, [2, 3])
    }

    /// The same, with every byte different.
    pub(super) fn retrained(&self) -> Self {
        Self { bytes: self.bytes.iter().map(|byte| !byte).collect(), ..self.clone() }
    }

    pub(super) fn on_host(&self) -> Result<Tensor> {
        Tensor::from_bytes(&self.shape, self.dtype, &self.bytes)
    }

    /// Fails unless `tensor` is this weight, on the device of `ctx`.
    #[track_caller]
    pub(super) fn expect_on(&self, ctx: &Context, tensor: &Tensor) -> Outcome {
        let Self { name, dtype, shape, bytes } = self;
        assert_eq!((tensor.place(), tensor.context()), (Place::Device, Some(ctx)), "{name:?}");
        assert_eq!((tensor.dtype(), tensor.shape()), (*dtype, shape), "{name:?}");
        expect_bytes(format_args!("{name:?}"), &tensor.to_bytes()?, bytes)
    }
}

/// `count` weights of `size` bytes.
pub(super) fn layers(count: usize, size: usize) -> Vec<Weight> {
    (0..count).map(|layer| Weight::new(format!("layer.{layer}"), DType::U8, [size])).collect()
}

/// Fails unless `loaded` is exactly `weights`.
#[track_caller]
pub(super) fn expect_loaded(ctx: &Context, loaded: &Parameters, weights: &[Weight]) -> Outcome {
    assert_eq!(loaded.len(), weights.len(), "the number of tensors");
    weights.iter().try_for_each(|weight| weight.expect_on(ctx, loaded.get(&weight.name)?))
}

/// The error, which is of this kind and mentions `text`.
#[track_caller]
pub(super) fn refusal<T: Debug>(
    result: Result<T>,
    kind: ErrorKind,
    text: &str,
) -> Result<Error, Stop> {
    let error = refused(result, kind)?;
    assert!(error.to_string().contains(text), "expected an error with {text:?}, saw {error:?}");
    Ok(error)
}

/// A safetensors file with the data in the order given, from an odd offset.
pub(super) fn file_of(weights: &[Weight]) -> Vec<u8> {
    let mut data = Vec::new();
    let entries = weights.iter().map(|Weight { name, dtype, shape, bytes }| {
        let offsets = [data.len(), data.len() + bytes.len()];
        data.extend_from_slice(bytes);
        (name, serde_json::json!({"dtype": dtype.name(), "shape": shape.dims(), "data_offsets": offsets}))
    });
    let mut header = serde_json::Value::from_iter(entries).to_string().into_bytes();
    header.resize(header.len() | 1, b' ');
    [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat()
}

/// An open checkpoint of `weights`, whose file has been unlinked.
pub(super) fn checkpoint_of(weights: &[Weight]) -> Result<Checkpoint> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, file_of(weights))?;
    Checkpoint::open(&file)
}

/// A checkpoint of named vectors, in memory.
pub(crate) fn checkpoint_of_ints(vectors: &[(&str, &[i32])]) -> Result<Checkpoint> {
    let weight = |&(name, values): &(&str, &[i32])| Weight {
        name: name.into(),
        dtype: DType::I32,
        shape: [values.len()].into(),
        bytes: bytemuck::cast_slice(values).to_vec(),
    };
    Ok(Store::open(&vectors.iter().map(weight).collect::<Vec<_>>())?.0)
}

type Hook = dyn Fn(usize) -> Result<()> + Send + Sync;

/// A source that notes the reads of its data.
pub(super) struct Store {
    file: Vec<u8>,
    data_start: usize,
    /// Counted from the start of the data. `None` while the header is being read.
    reads: Mutex<Option<Vec<Range<usize>>>>,
    before_read: Box<Hook>,
    /// While it is set, no read ends.
    pub(super) is_stalled: AtomicBool,
}

impl Store {
    pub(super) fn open(weights: &[Weight]) -> Result<(Checkpoint, Arc<Self>)> {
        Self::open_with(weights, |_| Ok(()))
    }

    /// `before_read` is given the number of earlier reads of data.
    pub(super) fn open_with(
        weights: &[Weight],
        before_read: impl Fn(usize) -> Result<()> + Send + Sync + 'static,
    ) -> Result<(Checkpoint, Arc<Self>)> {
        let file = file_of(weights);
        let data_start =
            file.len() - weights.iter().map(|weight| weight.bytes.len()).sum::<usize>();
        let store = Arc::new(Self {
            file,
            data_start,
            reads: Mutex::default(),
            before_read: Box::new(before_read),
            is_stalled: AtomicBool::new(false),
        });
        let checkpoint = pollster::block_on(Checkpoint::from_source(store.clone()))?;
        *store.reads.lock() = Some(Vec::new());
        Ok((checkpoint, store))
    }

    /// In the order of their offsets.
    pub(super) fn reads(&self) -> Vec<Range<usize>> {
        let mut reads = self.reads.lock().clone().unwrap_or_default();
        reads.sort_by_key(|read| read.start);
        reads
    }

    pub(super) fn bytes_read(&self) -> usize {
        self.reads().iter().map(Range::len).sum()
    }
}

#[async_trait]
impl Source for Store {
    fn name(&self) -> &str {
        "store://model"
    }

    async fn size(&self) -> Result<u64> {
        Ok(self.file.len() as u64)
    }

    async fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let earlier = self.reads.lock().as_mut().map(|reads| {
            // A shared load's samples can be of the header.
            let start = (offset as usize).saturating_sub(self.data_start);
            reads.push(start..start + into.len());
            reads.len() - 1
        });
        earlier.map_or(Ok(()), &self.before_read)?;
        std::future::poll_fn(|task| {
            if !self.is_stalled.load(Ordering::Acquire) {
                return Poll::Ready(());
            }
            task.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        into.copy_from_slice(&self.file[offset as usize..][..into.len()]);
        Ok(())
    }
}

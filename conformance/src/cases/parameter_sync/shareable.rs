//! A whole load that other contexts import.

use super::model::{Watched, Weight, checkpoint_of, expect_loaded, refusal};
use crate::case::Outcome;
use crate::fixture::Fixture;
use gangway_core::{Access, ByteSize, DType, ErrorKind, Result};
use gangway_params::{Checkpoint, Loader, Parameters};

pub(super) fn load_is_imported_whole(fx: &Fixture) -> Outcome {
    let (maker, user) = (Watched::open(fx)?, Watched::open(fx)?);
    let embedding = Weight::new("embedding", DType::F32, [8, 4]);
    let stored =
        [Weight::new("odd", DType::U8, [3]), embedding, Weight::new("none", DType::F16, [0, 2])];
    let model = |stored: &[Weight; 3]| -> Result<_> {
        let (file, whole) = (checkpoint_of(stored)?, &stored[1]);
        let tied = file.get("embedding")?.clone();
        let more = [("rows".into(), tied.rows(2..5)?), ("tied".into(), tied)];
        let checkpoint = file.iter().map(|(name, it)| (name.clone(), it.clone())).chain(more);
        let rows =
            Weight { bytes: whole.bytes[32..80].into(), ..Weight::new("rows", DType::F32, [3, 4]) };
        let all = [stored, &[rows, Weight { name: "tied".into(), ..whole.clone() }][..]].concat();
        Ok((Checkpoint::from_iter(checkpoint), all))
    };
    let (checkpoint, weights) = model(&stored)?;
    let loaded = Loader::new().shareable().load(&checkpoint, &maker.ctx)?;
    let live = maker.faults.live();
    assert_eq!((live.shared_allocations, live.device_allocations, live.reservations), (1, 0, 0));

    let handle = loaded.export_shared()?;
    // SAFETY: the maker writes only in the refresh, and neither side has work left around that.
    let (imported, as_one) = unsafe {
        (
            Parameters::import_shared(&user.ctx, &handle, Access::Read)?,
            user.ctx.import_shared(&handle, Access::Read),
        )
    };
    refusal(as_one, ErrorKind::InvalidArgument, "5 tensors")?;
    expect_loaded(&user.ctx, &imported, &weights)?;
    for (name, is_tied) in [("tied", true), ("rows", true), ("odd", false)] {
        assert_eq!(
            imported.get(name)?.shares_storage(imported.get("embedding")?),
            is_tied,
            "{name}"
        );
    }
    assert_eq!((user.uploaded(), user.faults.live().device_bytes), (0, ByteSize::ZERO));

    let (retrained, weights) = model(&stored.map(|it| it.retrained()))?;
    refusal(Loader::new().refresh(&retrained, &imported), ErrorKind::ReadOnly, "read-only")?;
    Loader::new().refresh(&retrained, &loaded)?;
    expect_loaded(&user.ctx, &imported, &weights)?;

    let plain = checkpoint.load(&maker.ctx)?;
    refusal(plain.export_shared(), ErrorKind::WrongPlace, "\"embedding\"")?;
    let other = maker.ctx.empty_shareable([1], DType::U8)?;
    let mixed = Parameters::from_iter(loaded.into_iter().chain([("other".into(), other)]));
    refusal(mixed.export_shared(), ErrorKind::WrongPlace, "two allocations")?;
    refusal(Parameters::default().export_shared(), ErrorKind::InvalidArgument, "no tensor")?;
    let loader = || Loader::new().shareable();
    refusal(
        loader().load_pinned(&checkpoint, &maker.ctx),
        ErrorKind::InvalidArgument,
        "shareable",
    )?;
    let stream = loader().iterate(&checkpoint, &maker.ctx, ByteSize::mib(1));
    refusal(stream, ErrorKind::InvalidArgument, "shareable").map(drop)
}

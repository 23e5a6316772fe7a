//! Shareable tensors, their handles and their imports. A second context stands for the other process.

use super::shareable_memory::other_files;
use super::support::{
    copy_of, delay, filled, holds, holds_no_memory, holds_only, in_each_pool, refused, replays_to,
    with_stream,
};
use super::{Case, Fixture, Outcome};
use gangway_core::Capability::ShareableMemory;
use gangway_core::ErrorKind::*;
use gangway_core::fault::FaultInjector;
use gangway_core::{Access, ByteSize, DType, Result};
use gangway_runtime::{Context, MemoryKind, SharedHandle, Stream, Tensor};
use std::os::fd::AsFd;

#[rustfmt::skip]
pub(crate) const CASES: &[Case] = &[
    Case::new("export_follows_queued_writes", "An import has the type, shape and values that queued work gave a tensor or a view, copies none of them, and outlives its maker.", export_follows_queued_writes).needs(&[ShareableMemory]),
    Case::new("read_only_unless_asked", "Every way to write an import is refused, unless it was imported as writable, and then its maker sees the write.", read_only_unless_asked).needs(&[ShareableMemory]),
    Case::new("only_shareable_tensors_are_exported", "Exporting a pooled, growable, host or imported tensor is `WrongPlace`, and shared memory joins no sleep group.", only_shareable_tensors_are_exported).needs(&[ShareableMemory]),
    Case::new("one_storage_in_a_context", "A context that has the memory already gets views of the same storage, which are ordered with it, or an error if the access differs.", one_storage_in_a_context).needs(&[ShareableMemory]),
    Case::new("parts_must_belong_together", "A description with another allocation's descriptor, of any size, or with another file, is refused and leaves nothing mapped.", parts_must_belong_together).needs(&[ShareableMemory]),
    Case::new("counted_and_capped", "In each pool, shareable memory is counted, keeps to the cap, takes the pool's cache if it must, and goes back with its last tensor.", counted_and_capped).needs(&[ShareableMemory]),
    Case::new("graphs_and_copies", "An import is read by graphs, replacements and copies to another context, and a capture refuses to share or import.", graphs_and_copies).needs(&[ShareableMemory]),
    Case::new("refused_without_the_capability", "A backend with no shareable memory refuses to make any with `Unsupported`.", refused_without_the_capability),
];

/// A shareable vector of these values.
pub(super) fn shareable(stream: &Stream, values: &[i32]) -> Result<Tensor> {
    let tensor = stream.context().empty_shareable([values.len()], DType::I32)?;
    stream.upload_into(&tensor, values).map(|()| tensor)
}

#[track_caller]
fn import(ctx: &Context, handle: &SharedHandle, access: Access) -> Result<Tensor> {
    // SAFETY: each case waits for one context's work before another uses the memory in conflict.
    unsafe { ctx.import_shared(handle, access) }
}

fn export_follows_queued_writes(fx: &Fixture) -> Outcome {
    let ((maker, s), (user, _)) = (fx.open()?, fx.open()?);
    let (x, empty) = (shareable(&s, &[0; 6])?.reshape([3, 2])?, shareable(&s, &[])?);
    delay(&s)?;
    s.upload_into(&x, &[1, 2, 3, 4, 5, 6])?;
    let whole = import(&user, &x.export_shared()?, Access::Read)?;
    assert_eq!((whole.dtype(), whole.shape()), (DType::I32, x.shape()));
    holds(&whole, &[1, 2, 3, 4, 5, 6])?;
    let [rows, nothing] = [x.rows(1..)?, empty].map(|it| it.export_shared());
    drop((maker, s, x, whole));
    holds(&import(&user, &rows?, Access::Read)?, &[3, 4, 5, 6])?;
    holds(&import(&user, &nothing?, Access::Read)?, &[])?;
    let stats = user.stats();
    assert_eq!((stats.device.peak_reserved, stats.copied.host_to_device), Default::default());
    Ok(())
}

fn read_only_unless_asked(fx: &Fixture) -> Outcome {
    let ((_, maker), (user, s)) = (fx.open()?, fx.open()?);
    let x = shareable(&maker, &[1, 2])?;
    let handle = x.export_shared()?;
    // SAFETY: nothing writes the tensor while this import lives.
    let read_only = unsafe { user.import_shared(&handle, Access::Read) }?;
    refused(s.zero(&read_only.rows(1..)?), ReadOnly)?;
    refused(s.upload_into(&read_only, &[0, 0]), ReadOnly)?;
    for source in [filled(&s, 2, 0)?, filled(&maker, 2, 0)?, Tensor::from_vec([2], vec![0, 0])?] {
        refused(s.copy(&read_only, &source), ReadOnly)?;
    }
    refused(s.lend(&read_only, Access::ReadWrite), ReadOnly)?;
    refused(s.graph().capture(|s| s.zero(&read_only)), ReadOnly)?;
    holds(&read_only, &[1, 2])?;
    drop(read_only);

    let writable = import(&user, &handle, Access::ReadWrite)?;
    delay(&s)?;
    s.fill(&writable, 7)?;
    // The drop waits for the fill.
    drop(writable);
    holds_only(&x, 7)
}

fn only_shareable_tensors_are_exported(fx: &Fixture) -> Outcome {
    let ((ctx, s), (user, _)) = (fx.open()?, fx.open()?);
    let x = shareable(&s, &[1, 2])?;
    let imported = import(&user, &x.export_shared()?, Access::ReadWrite)?;
    let growable = ctx.growable([2], DType::I32)?.tensor().clone();
    let on_host = [ctx.pinned_from([1], &[1])?, Tensor::zeros([1], DType::I32)?];
    for other in [filled(&s, 2, 0)?, growable, imported.clone()].into_iter().chain(on_host) {
        assert!(x.is_shareable() && !other.is_shareable(), "{other:?} is shareable");
        refused(other.export_shared(), WrongPlace)?;
    }
    refused(ctx.memory_group("weights")?.add([&x]), InUse)?;
    refused(user.memory_group("weights")?.add([&imported]), InUse)?;
    holds(&imported, &[1, 2])
}

fn one_storage_in_a_context(fx: &Fixture) -> Outcome {
    let ((maker, s), (user, _)) = (fx.open()?, fx.open()?);
    let made = maker.empty_shareable_many(&[([2].into(), DType::I32), ([3].into(), DType::I32)])?;
    s.fill(&made[0], 1).and(s.fill(&made[1], 2))?;
    let (first, second) = (made[0].export_shared()?, made[1].export_shared()?);
    refused(import(&maker, &first, Access::Read), InUse)?;
    let again = import(&maker, &first, Access::ReadWrite)?;
    delay(&s)?;
    s.fill(&made[0], 3)?;
    holds_only(&again, 3)?;

    let [a, b, twin] = [&first, &second, &first].map(|it| import(&user, it, Access::Read));
    let (a, b, twin) = (a?, b?, twin?);
    assert!(a.shares_storage(&twin) && !a.shares_storage(&b), "which imports share a storage");
    refused(import(&user, &second, Access::ReadWrite), InUse)?;
    drop((a, twin));
    holds_only(&import(&user, &first, Access::Read)?, 3).and(holds_only(&b, 2))
}

fn parts_must_belong_together(fx: &Fixture) -> Outcome {
    let ((maker, s), (backend, faults)) = (fx.open()?, FaultInjector::wrap(fx.backend()?));
    let (user, page) = (Context::new(backend)?, fx.info().limits.page_size.get());
    let export = |len: usize| {
        let tensor = maker.empty_shareable([len], DType::U8)?;
        s.zero(&tensor).and_then(|()| tensor.export_shared())
    };
    let handle = export(page)?;
    let [smaller, as_large, larger] =
        [1, page, 2 * page].map(|len| Ok(export(len)?.into_parts().0));
    let others: [Result<_>; 3] = [smaller, as_large, larger];
    for descriptor in others.into_iter().chain(other_files(handle.size().get())?.map(Ok)) {
        let mixed = SharedHandle::new(descriptor?, handle.description())?;
        refused(import(&user, &mixed, Access::Read), InvalidArgument)?;
        assert_eq!(faults.live().shared_allocations, 0, "the mappings after a refusal");
    }
    let right = SharedHandle::new(handle.as_fd().try_clone_to_owned()?, handle.description())?;
    assert_eq!(import(&user, &right, Access::Read)?.rows(..2)?.to_bytes()?, [0, 0]);
    Ok(())
}

fn counted_and_capped(fx: &Fixture) -> Outcome {
    let page = fx.info().limits.page_size;
    let pages = |count: usize| ByteSize::new(count * page.get());
    in_each_pool(fx, |ctx, _, faults| {
        ctx.set_cap(MemoryKind::Device, pages(3))?;
        drop(ctx.empty([pages(2).get()], DType::U8)?);
        let mut made =
            ctx.empty_shareable_many(&[([page.get()].into(), DType::U8), ([1].into(), DType::U8)])?;
        made.remove(0);
        let stats = ctx.stats().device;
        assert_eq!((stats.live, faults.live().device_bytes), (pages(2), stats.reserved));
        assert_eq!(Vec::from_iter(ctx.live_blocks().iter().map(|it| it.size)), [pages(2)]);
        refused(ctx.empty_shareable([page.get()], DType::U8), OutOfMemory)?;
        refused(ctx.empty([pages(2).get()], DType::U8), OutOfMemory)?;
        ctx.set_cap(MemoryKind::Device, None)?;
        refused(ctx.empty_shareable([fx.info().total_memory.get()], DType::U8), OutOfMemory)?;
        refused(
            ctx.empty_shareable_many(&vec![([isize::MAX as usize].into(), DType::U8); 3]),
            SizeOverflow,
        )?;
        drop(made);
        assert_eq!(faults.live().shared_allocations, 0, "the allocations after the last drop");
        Ok(())
    })
}

fn graphs_and_copies(fx: &Fixture) -> Outcome {
    let ((_, maker), (user, s)) = (fx.open()?, fx.open()?);
    let (handle, own) = (shareable(&maker, &[1, 2])?.export_shared()?, shareable(&s, &[3, 4])?);
    let imported = import(&user, &handle, Access::Read)?;
    holds(&maker.to_device(&imported)?, &[1, 2])?;
    let (mut graph, out) = s.graph().replaceable().capture(|s| copy_of(s, &own))?;
    replays_to(&mut graph, &out, &[3, 4])?;
    refused(graph.replace(&[(&out, &imported)]), ReadOnly)?;
    graph.replace(&[(&own, &imported)])?;
    drop(imported);
    replays_to(&mut graph, &out, &[1, 2])?;

    refused(s.graph().capture(|_| user.empty_shareable([1], DType::U8)), Capturing)?;
    refused(s.graph().capture(|_| own.export_shared().map(drop)), Capturing)?;
    refused(s.graph().capture(|_| import(&user, &handle, Access::Read)), Capturing)?;
    drop((graph, out, own));
    holds_no_memory(&user)
}

fn refused_without_the_capability(fx: &Fixture) -> Outcome {
    let (ctx, s) = with_stream(Context::new(fx.backend()?.without(ShareableMemory))?)?;
    refused(ctx.empty_shareable([1], DType::U8), Unsupported)?;
    refused(filled(&s, 1, 0)?.export_shared(), WrongPlace).map(drop)
}

//! Descriptions of shared memory that are damaged or do not fit, and imports that meet drops.

use crate::held_streams::waits_for;
use crate::{pause, simulated};
use gangway::params::Encoding;
use gangway::{Access, DType, ErrorKind, Parameters, Result, SharedHandle, Tensor};
use rstest::rstest;
use serde_json::{Value, json};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::thread;

/// A handle of `a` and `b`, which hold 1, 2 and 3, 4.
fn exported() -> Result<SharedHandle> {
    let (_, ctx, stream) = simulated()?;
    let made = ctx.empty_shareable_many(&[([2].into(), DType::I32), ([2].into(), DType::I32)])?;
    stream.upload_into(&made[0], &[1, 2]).and(stream.upload_into(&made[1], &[3, 4]))?;
    Parameters::from_iter(["a", "b"].into_iter().zip(made)).export_shared()
}

fn with_text(handle: &SharedHandle, text: impl AsRef<[u8]>) -> Result<SharedHandle> {
    SharedHandle::new(handle.as_fd().try_clone_to_owned()?, text)
}

fn json_of(handle: &SharedHandle) -> Value {
    serde_json::from_str(handle.description().splitn(4, ' ').last().unwrap()).unwrap()
}

/// The handle with one value changed, and a checksum that is right for that.
fn edited(handle: &SharedHandle, pointer: &str, value: Value) -> Result<SharedHandle> {
    let mut json = json_of(handle);
    match json.pointer_mut(pointer) {
        Some(old) => *old = value,
        None => {
            let (parent, key) = pointer.rsplit_once('/').unwrap();
            json.pointer_mut(parent).unwrap()[key] = value;
        }
    }
    let sum = xxhash_rust::xxh3::xxh3_64(json.to_string().as_bytes());
    with_text(handle, format!("gangway-shared 1 {sum:016x} {json}"))
}

fn import(ctx: &gangway::Context, handle: &SharedHandle) -> Result<Parameters> {
    // SAFETY: nothing writes the tensors after their export.
    unsafe { Parameters::import_shared(ctx, handle, Access::Read) }
}

#[test]
fn every_flipped_bit_and_every_truncation_is_refused() -> Result<()> {
    let handle = exported()?;
    let text = handle.description().as_bytes();
    for at in 0..text.len() {
        assert_eq!(with_text(&handle, &text[..at]).unwrap_err().kind(), ErrorKind::InvalidArgument);
        for bit in 0..8 {
            let mut damaged = text.to_vec();
            damaged[at] ^= 1 << bit;
            let is_version = at == "gangway-shared ".len() && damaged[at].is_ascii_digit();
            let kind = if is_version { ErrorKind::Unsupported } else { ErrorKind::InvalidArgument };
            assert_eq!(
                with_text(&handle, damaged).unwrap_err().kind(),
                kind,
                "bit {bit} of byte {at}"
            );
        }
    }
    let too_long = vec![b' '; SharedHandle::MAX_DESCRIPTION.get() + 1];
    assert_eq!(with_text(&handle, too_long).unwrap_err().kind(), ErrorKind::LimitExceeded);
    Ok(())
}

#[rstest]
#[case::overflowing_shape("/tensors/0/shape", json!([usize::MAX, 2]), ErrorKind::InvalidArgument)]
#[case::past_its_block("/tensors/0/shape", json!([3]), ErrorKind::InvalidArgument)]
#[case::overflowing_offset("/tensors/0/offset", json!(usize::MAX), ErrorKind::InvalidArgument)]
#[case::negative_offset("/tensors/0/offset", json!(-1), ErrorKind::InvalidArgument)]
#[case::no_such_block("/tensors/0/block", json!(usize::MAX), ErrorKind::InvalidArgument)]
#[case::no_such_type("/tensors/0/dtype", json!("I33"), ErrorKind::InvalidArgument)]
#[case::repeated_name("/tensors/1/name", json!("a"), ErrorKind::InvalidArgument)]
#[case::empty_encoding("/tensors/0/encoding", json!(["Q", 0, 1]), ErrorKind::InvalidArgument)]
#[case::overlapping_blocks("/blocks/1/start", json!(0), ErrorKind::InvalidArgument)]
#[case::misaligned_block("/blocks/1/start", json!(255), ErrorKind::InvalidArgument)]
#[case::block_over_the_stamp("/blocks/1/end", json!(2 << 20), ErrorKind::InvalidArgument)]
#[case::no_size("/size", json!(0), ErrorKind::InvalidArgument)]
#[case::part_of_a_page("/size", json!(4096), ErrorKind::InvalidArgument)]
#[case::too_large("/size", json!(4 << 20), ErrorKind::InvalidArgument)]
#[case::over_the_device("/size", json!(1_u64 << 62), ErrorKind::InvalidArgument)]
#[case::another_id("/id", json!(vec![0; 16]), ErrorKind::InvalidArgument)]
#[case::another_backend("/backend", json!("cuda"), ErrorKind::WrongPlace)]
#[case::another_device("/uuid/15", json!(1), ErrorKind::WrongPlace)]
#[case::no_device("/uuid", json!(null), ErrorKind::WrongPlace)]
fn a_description_that_does_not_fit_is_refused(
    #[case] pointer: &str,
    #[case] value: Value,
    #[case] kind: ErrorKind,
) -> Result<()> {
    let (handle, (sim, ctx, stream)) = (exported()?, simulated()?);
    let error = edited(&handle, pointer, value).and_then(|it| import(&ctx, &it)).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert_eq!(import(&ctx, &handle)?.get("b")?.to_vec::<i32>()?, [3, 4]);
    drop((ctx, stream));
    sim.finish()
}

#[test]
fn two_descriptions_cannot_cut_the_same_bytes_differently() -> Result<()> {
    let (handle, (_, ctx, _)) = (exported()?, simulated()?);
    let _first = import(&ctx, &handle)?;
    let longer = edited(&handle, "/blocks/0/end", json!(16))?;
    assert_eq!(import(&ctx, &longer).unwrap_err().kind(), ErrorKind::Overlap);
    Ok(())
}

#[test]
fn an_encoding_survives_and_an_unknown_key_is_ignored() -> Result<()> {
    let (handle, (_, ctx, _)) = (exported()?, simulated()?);
    let handle = edited(&handle, "/tensors/0/encoding", json!(["Q4_0", 32, 18]))?;
    let imported = import(&ctx, &edited(&handle, "/later", json!(true))?)?;
    let expected = Encoding::new("Q4_0", 32.try_into().unwrap(), gangway::ByteSize::new(18));
    assert_eq!((imported.encoding("a"), imported.encoding("b")), (Some(&expected), None));
    Ok(())
}

#[test]
fn a_handle_names_its_device() -> Result<()> {
    let (handle, [same, other]) = (exported()?, ["sim:0", "sim:1"].map(gangway::open));
    assert_eq!(handle.device_uuid(), same?.info().uuid);
    assert_eq!(import(&other?, &handle).unwrap_err().kind(), ErrorKind::WrongPlace);
    Ok(())
}

#[test]
fn a_tensor_that_is_lent_for_writing_is_not_exported() -> Result<()> {
    let (_, ctx, stream) = simulated()?;
    let x: Tensor = ctx.empty_shareable([2], DType::I32)?;
    let loan = stream.lend(&x, Access::ReadWrite)?;
    assert_eq!(x.export_shared().unwrap_err().kind(), ErrorKind::InUse);
    drop(loan);
    x.export_shared().map(drop)
}

#[rstest]
fn a_description_can_end_with_a_line_break(#[values("\n", "\r\n")] end: &str) -> Result<()> {
    let (_, ctx, stream) = simulated()?;
    let (name, x) = ("two\r\nlines\n", ctx.empty_shareable([1], DType::I32)?);
    stream.fill(&x, 7)?;
    let handle = Parameters::from_iter([(name, x)]).export_shared()?;
    assert_eq!(handle.description().lines().count(), 1);
    let received = with_text(&handle, format!("{}{end}", handle.description()))?;
    assert_eq!(received.description(), handle.description());
    assert_eq!(import(&ctx, &received)?.get(name)?.to_vec::<i32>()?, [7]);
    Ok(())
}

#[test]
fn memory_with_the_id_of_a_smaller_import_is_refused() -> Result<()> {
    let (small, (_, maker, _), (_, ctx, _)) = (exported()?, simulated()?, simulated()?);
    let _first = import(&ctx, &small)?;
    let layouts = [small.size().get(), 8].map(|len| ([len].into(), DType::U8));
    let large = maker.empty_shareable_many(&layouts)?[1].export_shared()?;
    let id = json_of(&small)["id"].take();
    let stamp: [u8; 16] = serde_json::from_value(id.clone()).unwrap();
    let file = File::from(large.as_fd().try_clone_to_owned()?);
    file.write_all_at(&stamp, (large.size().get() - stamp.len()) as u64)?;
    let error = import(&ctx, &edited(&large, "/id", id)?).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
    Ok(())
}

#[test]
fn an_import_follows_the_work_of_a_tensor_that_another_thread_is_dropping() -> Result<()> {
    let (handle, (sim, ctx, stream)) = (exported()?, simulated()?);
    // SAFETY: the maker is gone, so only this context uses the memory.
    let import = || unsafe { Parameters::import_shared(&ctx, &handle, Access::ReadWrite) };
    let (first, hold) = (import()?, sim.hold(stream.handle())?);
    stream.fill(first.get("a")?, 9)?;
    thread::scope(|scope| {
        scope.spawn(|| drop(first));
        pause();
        let seen = waits_for(|| drop(hold), || import()?.get("a")?.to_vec::<i32>());
        seen.map(|seen| assert_eq!(seen, [9, 9]))
    })?;
    drop((ctx, stream));
    sim.finish()
}

#[test]
fn threads_import_write_and_drop_the_same_memory() -> Result<()> {
    let (handle, (sim, ctx, stream)) = (exported()?, simulated()?);
    // SAFETY: the maker is gone, so only this context uses the memory.
    let import = || unsafe { Parameters::import_shared(&ctx, &handle, Access::ReadWrite) };
    // This keeps the mapping, so that the simulator sees every access in one history.
    let kept = import()?.get("b")?.clone();
    let add = || {
        let stream = ctx.stream()?;
        (0..50).try_for_each(|_| stream.add_assign(import()?.get("a")?, 1))
    };
    thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(add)).into_iter().try_for_each(|it| it.join().unwrap())
    })?;
    assert_eq!(import()?.get("a")?.to_vec::<i32>()?, [201, 202]);
    drop((kept, ctx, stream));
    sim.finish()
}
